"""Keeping users' text as text: in a terminal, Markdown, a spreadsheet and LaTeX.

A method, task or option may have any name, and an error any message.
"""

import re
import unicodedata

# What Markdown reads as markup, an entity or mathematics; and the ":" or "." that would make an address a link.
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&$~#]|:(?=//)|(?<=www)\.")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_LATEX_TEXT = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # At the start of a row, these would be read as an argument of the line break before them.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "“": "``",
    "”": "''",
    "–": "--",
    "…": r"\ldots{}",
    "†": r"\dag{}",
}
_LATEX_MATHEMATICS = {
    **{sign: sign for sign in "<>|"},
    **{sign: f"^{{{digit}}}" for sign, digit in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-", strict=True)},
    **{sign: f"_{{{digit}}}" for sign, digit in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)},
    "−": "-",
    "±": r"\pm",
    "×": r"\times",
    "·": r"\cdot",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "≠": r"\neq",
    "∝": r"\propto",
    "√": r"\surd",
    "⊥": r"\perp",
    "∞": r"\infty",
    "∇": r"\nabla",
    "‖": r"\|",
    "←": r"\leftarrow",
    "→": r"\rightarrow",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "✓": r"\surd",
    "✗": r"\times",
    "°": r"^{\circ}",
    "λ": r"\lambda",  # Unicode spells it "lamda".
    "Λ": r"\Lambda",
}
_GREEK_BY_NAME = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
_SYMBOL_CATEGORIES = ("Sm", "So")
_MINUS = re.compile(r"(?:^|(?<=[ (=]))-(?=\d|∞)")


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


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1]
    return "\\" + (name.lower() if letter.islower() else name.capitalize())


_COMMANDS = _LATEX_MATHEMATICS | {letter: _greek_command(letter) for letter in _GREEK_BY_NAME}
_TRANSLATION = str.maketrans(_LATEX_TEXT | {sign: f"${command}$" for sign, command in _COMMANDS.items()})


def for_latex(text: str) -> str:
    """It prints under pdfLaTeX with no package. Letters of other scripts are left for XeLaTeX or LuaLaTeX."""
    signed = _MINUS.sub("−", one_line(text))
    pieces = re.split(r"(?<=-)(?=-)", signed)  # Two hyphens in a row would print as a dash.
    escaped = "{}".join(piece.translate(_TRANSLATION) for piece in pieces)
    return "".join(map(_settable, escaped))


def _settable(sign: str) -> str:
    """Any other symbol would stop pdfLaTeX, so it is given by its number."""
    if sign.isascii() or unicodedata.category(sign) not in _SYMBOL_CATEGORIES:
        return sign
    return f"U+{ord(sign):04X}"
