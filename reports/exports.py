"""Each table of a report as LaTeX and as CSV, in tables/."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from depbench.core.writing import write_atomically
from depbench.reports.blocks import Table
from depbench.reports.escaping import for_spreadsheet, one_line
from depbench.reports.latex import for_latex

_FIRST_LINE = "% Written by depbench. It needs \\usepackage{booktabs}."
_NAME_LETTERS = 80
_PLAIN_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")


def write_tables(tables: Sequence[tuple[str, Table]], folder: Path) -> dict[int, str]:
    """Write each table, given with the title of its section. Returns the files' stems, by ``id`` of their table."""
    _remove_earlier(folder)
    stems: dict[int, str] = {}
    for section, table in tables:
        stem = _free_stem(f"{section} {table.title}", list(stems.values()))
        stems[id(table)] = stem
        write_atomically(folder / f"{stem}.tex", as_latex(table).encode())
        write_atomically(folder / f"{stem}.csv", as_csv(table).encode("utf-8-sig"))  # Excel needs the mark to read ρ.
    return stems


def _remove_earlier(folder: Path) -> None:
    """A table of an earlier report would pass for one of this. Files that a user put here stay."""
    for path in folder.glob("*.tex"):
        if path.read_bytes().startswith(_FIRST_LINE.encode()):
            path.unlink()
            path.with_suffix(".csv").unlink(missing_ok=True)


def _free_stem(title: str, taken: Sequence[str]) -> str:
    words = re.findall(r"[a-z0-9]+", title.lower())
    first_choice = "-".join(words)[:_NAME_LETTERS].rstrip("-") or "table"
    stem = first_choice
    count = 1
    while stem in taken:
        count += 1
        stem = f"{first_choice}-{count}"
    return stem


def as_csv(table: Table) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    for row in (table.columns, *table.rows):
        writer.writerow(map(_spreadsheet_cell, row))
    return file.getvalue()


def _spreadsheet_cell(cell: object) -> str:
    """A negative number is no formula, and stays a number."""
    text = one_line(str(cell))
    return text if _PLAIN_NUMBER.fullmatch(text) else for_spreadsheet(text)


def as_latex(table: Table) -> str:
    """A bare ``tabular`` to ``\\input``, with the title and the note as comments for its caption."""
    comments = [f"% {one_line(text)}" for text in (table.title, table.note) if text]
    alignment = "l" * table.keys + "r" * (len(table.columns) - table.keys)
    lines = [
        _FIRST_LINE,
        *comments,
        f"\\begin{{tabular}}{{{alignment}}}",
        "\\toprule",
        _latex_row(table.columns),
        "\\midrule",
        *map(_latex_row, table.rows),
        "\\bottomrule",
        "\\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(for_latex(str(cell)) for cell in cells) + r" \\"
