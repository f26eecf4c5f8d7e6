"""Keeping users' text as text. A method, task or option may have any name, and an error any message."""

import re

# What Markdown reads as markup, an entity or mathematics; and the ":" or "." that would make an address a link.
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&$~#]|:(?=//)|(?<=www)\.")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    r"""With each character that would steer a terminal or reorder a line spelled out, as ``\x1b``."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def for_markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", one_line(text))


def for_spreadsheet(text: str) -> str:
    """With a leading ``'`` where a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
