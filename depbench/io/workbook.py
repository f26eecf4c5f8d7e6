"""The sheet of an xlsx workbook that has the wanted columns."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from depbench.core.errors import InputError, unknown_name
from depbench.core.parsing.texts import as_texts
from depbench.io.grid import Grid, as_table
from depbench.io.header import best_named_row
from depbench.io.reading import Reading
from depbench.io.table import MAX_CELLS, Table, check_size, reading_as

# Enough of each sheet to find a header under a title and blank rows.
_SEARCHED_ROWS = 1000


def open_workbook(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    with reading_as("an xlsx workbook", path), path.open("rb") as file, pd.ExcelFile(file, "openpyxl") as book:
        title = _best_sheet(book, wanted, path) if reading.sheet is None else reading.sheet
        if title not in book.sheet_names:
            raise unknown_name("sheet", title, book.sheet_names)
        return as_table(_read_grid(book, title, path), wanted, reading.header)


def _best_sheet(book: pd.ExcelFile, wanted: Sequence[str], path: Path) -> str:
    scores = {}
    for title in book.sheet_names:
        sample = _read_grid(book, title, path, _SEARCHED_ROWS).sample()
        scores[title] = (len(sample) > 1, best_named_row(sample, wanted)[0])
    best = [title for title in scores if scores[title] == max(scores.values())]
    if len(best) != 1:
        raise InputError(f"Cannot tell which sheet of {path} is meant. Pass --sheet: one of {best}.")
    return best[0]


def _read_grid(book: pd.ExcelFile, title: str, path: Path, rows: int | None = None) -> Grid:
    label = f"{path}, sheet {title!r}"
    sheet = book.book[title]
    check_size(label, (sheet.max_row or 0) * (sheet.max_column or 0), MAX_CELLS, "cells")
    cells = pd.read_excel(book, title, header=None, nrows=rows, dtype=str, na_filter=False).apply(as_texts)
    cells.index += 1
    filled = cells[(cells != "").any(axis=1)]
    return Grid(filled, pd.Series(filled.shape[1], filled.index), label, "row")
