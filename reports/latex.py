r"""Tables for a paper: LaTeX that fits the text width of ``article`` and needs only ``booktabs``.

A table is set in ``\footnotesize``. Headings and long cells are broken into lines. If it is still too wide, its columns
go into several tabulars, one below the other, and each repeats the columns that name a row.
"""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from depbench.core.errors import InputError, unknown_name
from depbench.reports.blocks import Table
from depbench.reports.escaping import for_latex, one_line
from depbench.reports.style import is_variant

FIRST_LINE = "% Written by depbench. It needs \\usepackage{booktabs}."

_TEXT_POINTS = 345  # The text width of article at 10 pt.
_GAP_POINTS = 3  # On each side of a column.
_MAX_LETTERS = 36  # In a line of a cell.
_MIN_HEADING_LETTERS = 10
# Of Computer Modern at 8 pt, rounded up. Any other sign counts as wide.
_POINTS = {" .,:;'!il|": 2.9, "()-[]fjrt": 3.4, "0123456789/_abcdeghknopqsuvxyz↑↓": 4.6}
_WIDE_POINTS = 7.2
_BOLD_RATIO = 1.16

Lines = list[str]


def as_latex(table: Table, is_bold: Callable[[str], bool]) -> str:
    r"""To ``\input``, with the title and the note as comments for its caption.

    Args:
        is_bold: A row is bold if this holds for one of the cells that name it.
    """
    bold = [False, *(any(is_bold(str(cell)) for cell in row[: table.keys]) for row in table.rows)]
    columns, widths = _fitted(table, bold)
    flush_left = len(columns) if table.is_prose else table.keys
    tabulars = [_tabular([columns[place] for place in part], flush_left, bold) for part in _parts(widths, table.keys)]
    lines = [
        FIRST_LINE,
        *(f"% {one_line(text)}" for text in (table.title, table.note) if text),
        f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{{_GAP_POINTS}pt}}%",
        "\n\\par\\medskip\n".join(tabulars) + "}",
    ]
    return "\n".join(lines) + "\n"


def _fitted(table: Table, bold: Sequence[bool]) -> tuple[list[list[Lines]], list[float]]:
    """The columns with the longest lines that leave the scores room beside the names, and their widths in points."""
    for letters in range(_MAX_LETTERS, 0, -2):
        columns = [_broken(cells, letters) for cells in zip(table.columns, *table.rows, strict=True)]
        widths = [_width(column, bold) for column in columns]
        scores = widths[table.keys :]
        needed = max(min(sum(scores), _TEXT_POINTS / 2), *scores, 0)
        if sum(widths[: table.keys]) + needed <= _TEXT_POINTS:
            break
    return columns, widths


def _broken(column: Sequence[str], letters: int) -> list[Lines]:
    """Each cell as lines. The heading, which is the first, is kept as narrow as the rest if its words allow."""
    heading, *cells = (one_line(str(cell)) for cell in column)
    body = [textwrap.wrap(cell, letters) or [""] for cell in cells]
    longest = max(map(len, [*heading.split(), *(line for lines in body for line in lines)]), default=0)
    room = min(letters, max(longest, _MIN_HEADING_LETTERS))
    return [textwrap.wrap(heading, room) or [""], *body]


def _width(column: Sequence[Lines], bold: Sequence[bool]) -> float:
    widths = []
    for lines, is_bold in zip(column, bold, strict=True):
        widths += [sum(map(_points, line)) * (_BOLD_RATIO if is_bold else 1) for line in lines]
    return max(widths) + 2 * _GAP_POINTS


def _points(sign: str) -> float:
    return next((points for signs, points in _POINTS.items() if sign in signs), _WIDE_POINTS)


def _parts(widths: Sequence[float], keys: int) -> Iterator[list[int]]:
    """The places of the columns in each tabular."""
    part = list(range(keys))
    for place in range(keys, len(widths)):
        if len(part) > keys and sum(widths[each] for each in part) + widths[place] > _TEXT_POINTS:
            yield part
            part = list(range(keys))
        part.append(place)
    yield part


def _tabular(columns: Sequence[Sequence[Lines]], flush_left: int, bold: Sequence[bool]) -> str:
    sides = "".join("l" if place < flush_left else "r" for place in range(len(columns)))
    rows = []
    for place, cells in enumerate(zip(*columns, strict=True)):
        anchor = "t" if place else "b"
        written = [_cell(lines, side, anchor, bold[place]) for lines, side in zip(cells, sides, strict=True)]
        rows.append(" & ".join(written) + r" \\")
    heading, *body = rows
    lines = [f"\\begin{{tabular}}{{{sides}}}", r"\toprule", heading, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _cell(lines: Lines, side: str, anchor: str, is_bold: bool) -> str:
    written = [for_latex(line) for line in lines]
    if is_bold:
        written = [f"\\textbf{{{line}}}" for line in written]
    if len(written) == 1:
        return written[0]
    stacked = r" \\ ".join(written)
    return f"\\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{stacked}\\end{{tabular}}"


def narrowed(table: Table, methods: Sequence[str], headings: Sequence[str]) -> Table:
    """Only these methods' rows, and only these columns beside those that name a row. Naming none keeps all.

    Args:
        headings: In the order that is wanted. The start of a heading will do, in any case.
    """
    names = list(dict.fromkeys(str(cell) for row in table.rows for cell in row[: table.keys]))
    for method in methods:
        if not any(is_variant(name, [method]) for name in names):
            raise unknown_name("method", method, names)
    rows = table.rows
    if methods:
        rows = [row for row in rows if any(is_variant(str(cell), methods) for cell in row[: table.keys])]
    scores = [_place(heading, table) for heading in headings] or range(table.keys, len(table.columns))
    places = list(dict.fromkeys([*range(table.keys), *scores]))
    kept_rows = [[row[place] for place in places] for row in rows]
    return replace(table, columns=[table.columns[place] for place in places], rows=kept_rows)


def _place(heading: str, table: Table) -> int:
    wanted = heading.casefold()
    written = [column.rstrip(" ↑↓") for column in table.columns]
    exact = [place for place, column in enumerate(written) if column.casefold() == wanted]
    places = exact or [place for place, column in enumerate(table.columns) if column.casefold().startswith(wanted)]
    if len(places) != 1:
        fault = "Several columns start" if places else "No column starts"
        raise InputError(f"{fault} with {heading!r}. The columns are: {'; '.join(written)}.")
    return places[0]
