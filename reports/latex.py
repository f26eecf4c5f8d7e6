"""Text as LaTeX that prints it, under pdfLaTeX and with no package."""

import re
import unicodedata

from depbench.reports.escaping import one_line

_TEXT = {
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
_MATHEMATICS = {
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
    "✓": r"\surd",
    "✗": r"\times",
    "°": r"^{\circ}",
    "λ": r"\lambda",  # Unicode spells it "lamda".
    "Λ": r"\Lambda",
}
_GREEK_BY_NAME = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
_SYMBOL_CATEGORIES = ("Sm", "So")
_MINUS = re.compile(r"(?:^|(?<=[ (=]))-(?=\d|∞)")


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1]
    return "\\" + (name.lower() if letter.islower() else name.capitalize())


_COMMANDS = _MATHEMATICS | {letter: _greek_command(letter) for letter in _GREEK_BY_NAME}
_TRANSLATION = str.maketrans(_TEXT | {sign: f"${command}$" for sign, command in _COMMANDS.items()})


def for_latex(text: str) -> str:
    """Letters of other scripts are left as they are, for XeLaTeX or LuaLaTeX."""
    signed = _MINUS.sub("−", one_line(text))
    pieces = re.split(r"(?<=-)(?=-)", signed)  # Two hyphens in a row would print as a dash.
    escaped = "{}".join(piece.translate(_TRANSLATION) for piece in pieces)
    return "".join(map(_settable, escaped))


def _settable(sign: str) -> str:
    """Any other symbol would stop pdfLaTeX, so it is given by its number."""
    if sign.isascii() or unicodedata.category(sign) not in _SYMBOL_CATEGORIES:
        return sign
    return f"U+{ord(sign):04X}"
