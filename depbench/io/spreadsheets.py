"""Tables as people lay them out: in CSV and other delimited text, or on a sheet of a workbook.

Both are read as a ``Grid`` of text cells. The table in it starts at the row that holds most of the names that the user
asked for, so a title above it does no harm. Totals rows and a header that comes again are left out, with a note. The
cells are typed later, and only in the chosen columns.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.errors import InputError, unknown_name
from depbench.core.files import WINDOWS_1252, decode, read_text
from depbench.core.text import MISSING_WORDS, TEXT, as_texts, holds_text
from depbench.core.vectors import holds_vectors
from depbench.io.table import (
    KEEP_ALL_ROWS,
    MAX_BYTES,
    MAX_CELLS,
    Reading,
    Table,
    check_size,
    folded,
    is_position,
    reading_as,
)

# The first rows that are not blank, as cells without the spaces round them.
Sample = Sequence[Sequence[str]]

_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank, indexed by the ``unit`` that a user would see, and the ``widths`` that they had."""

    cells: pd.DataFrame
    widths: pd.Series
    label: str
    unit: str

    def sample(self) -> Sample:
        rows = self.cells.head(_SAMPLED_ROWS).to_numpy()
        return [list(map(str.strip, row[:width])) for row, width in zip(rows, self.widths, strict=False)]

    def below(self, start: int, names: Sequence[str]) -> pd.DataFrame:
        """The rows from ``start`` on, under these names. None may have a cell beyond them."""
        body = self.cells.iloc[start:]
        for _, beyond in body.iloc[:, len(names) :].items():
            self.refuse(beyond.index[beyond.str.strip() != ""], len(names))
        return body.iloc[:, : len(names)].set_axis(names, axis=1)

    def refuse(self, rows: pd.Index, columns: int) -> None:
        if len(rows):
            raise InputError(
                f"{self.label}, {self.unit} {rows[0]}: {self.widths[rows[0]]} cells under {columns} column names. It "
                "may be a footer, a cut-off row, or a value that holds the separator and lacks quotes."
            )


def _as_table(grid: Grid, wanted: Sequence[str], reading: Reading) -> Table:
    """The table in a grid, whose header is the row with most of the ``wanted`` names."""
    sample = grid.sample()
    if len(sample) < 2:
        raise InputError(f"{grid.label} has no rows of data.")
    start, has_header = _locate_table(sample, wanted, reading.header, grid.label)
    first = f"{grid.unit} {grid.cells.index[start]}"
    notes = [f"Skipped the text above the table, which starts at {first}."] if start else []
    width = _usual_width(sample)
    if has_header:
        frame = grid.below(start + 1, sample[start])
    else:
        frame = grid.below(start, [str(place) for place in range(width)])
        notes.append(f"Read without a header: {first} is data, and columns count from 0.")
    if not reading.all_rows:
        frame, strays = without_stray_rows(frame, grid.unit, has_header)
        notes += strays
    is_short = grid.widths[frame.index] < min(width, frame.shape[1])
    grid.refuse(frame.index[is_short], frame.shape[1])
    return replace(Table.of(frame, grid.unit, notes), is_text=True, has_header=has_header)


# Delimited text

_SEPARATORS = "\t;|,"  # The comma comes late, because it may be a decimal mark beside any of the others.
_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_PADDING = re.compile(r"(?<! ) +(?=[\r\n]|\Z)")  # Spaces that end a line are no cell, and would upset a closing quote.


def open_delimited(path: Path, content: bytes, wanted: Sequence[str], reading: Reading) -> Table:
    text, encoding = decode(content, path, reading.encoding)
    grid, separator = _text_grid(path, text, wanted, reading.separator)
    table = _as_table(grid, wanted, reading)
    notes = list(table.notes)
    if encoding == WINDOWS_1252 and reading.encoding is None:
        notes.append(
            "The file is not in UTF-8, and was read as Windows-1252. If names or labels look garbled, pass --encoding "
            "(encoding=), such as cp1251 or shift_jis."
        )
    return replace(table, notes=notes, separator=separator)


def read_text_table(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """Every cell below the row with most of the ``wanted`` names, as the text that it is, indexed by line."""
    grid, _ = _text_grid(path, read_text(path), wanted, None)
    sample = grid.sample()
    _, start = _best_named_row(sample, wanted)
    return grid.below(start + 1, sample[start]).apply(as_texts)


def _text_grid(path: Path, text: str, wanted: Sequence[str], separator: str | None) -> tuple[Grid, str]:
    content = _PADDING.sub("", text).encode()
    separator = _sniff(content, wanted) if separator is None else _SPELT_OUT.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, tab or space, not {separator!r}.")
    # pandas pads a short row in silence, so the rows are measured apart.
    shapes = [(line, len(cells), any(cells)) for line, cells in _records(content, separator, path)]
    rows = pd.DataFrame(shapes, columns=["line", "width", "filled"]).set_index("line")
    if not rows["filled"].any():
        raise InputError(f"{path} has no rows of data.")
    widest = rows["width"].max()
    check_size(path, len(rows) * widest, MAX_CELLS, "cells")
    with reading_as("delimited text", path):
        cells = pd.read_csv(
            BytesIO(content),
            sep=separator,
            names=range(widest),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).set_axis(rows.index)
    return Grid(cells[rows["filled"]], rows["width"][rows["filled"]], str(path), "line"), separator


def _records(content: bytes, separator: str, path: Path | None = None) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells. Only with a ``path`` to name is a misplaced quote an error."""
    lines = TextIOWrapper(BytesIO(content), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=path is not None)
    limit = csv.field_size_limit(MAX_BYTES)
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is out of place or never closed ({error}).") from error
    finally:
        csv.field_size_limit(limit)


def _sniff(content: bytes, wanted: Sequence[str]) -> str:
    """Of the separators that cut most lines alike, the one that finds most of the wanted names in one line."""
    hits: dict[str, int] = {}
    for separator in f"{_SEPARATORS} ":
        filled = (cells for _, cells in _records(content, separator) if any(cells))
        sample = list(islice(filled, _SAMPLED_ROWS))
        width = _usual_width(sample)
        is_last_resort = separator == " " and bool(hits)  # A title or any text has spaces too.
        if width > 1 and 2 * sum(len(cells) == width for cells in sample) > len(sample) and not is_last_resort:
            hits[separator] = _best_named_row(sample, wanted)[0]
    return max(hits, key=hits.__getitem__, default=",")


# Workbooks

# Enough of each sheet to find a header under a title and blank rows.
_SEARCHED_ROWS = 1000


def open_workbook(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    import openpyxl  # It takes a while to import, and few files need it.

    with reading_as("an xlsx workbook", path):
        # Not in the quicker read-only mode, which does not tell which cells are merged.
        workbook = openpyxl.load_workbook(path, data_only=True, keep_links=False)
        for sheet in workbook.worksheets:
            _fill_merged_rows(sheet)
        book = pd.ExcelFile(workbook, "openpyxl")
        title = _best_sheet(book, wanted, path) if reading.sheet is None else reading.sheet
        if title not in book.sheet_names:
            raise unknown_name("sheet", title, book.sheet_names)
        return _as_table(_sheet_grid(book, title, path), wanted, reading)


def _fill_merged_rows(sheet: Any) -> None:
    """A cell that is merged over several rows holds for each of them, but is stored in the first alone."""
    for area in [area for area in sheet.merged_cells.ranges if area.max_row > area.min_row]:
        value = sheet.cell(area.min_row, area.min_col).value
        sheet.unmerge_cells(area.coord)
        for row in range(area.min_row + 1, area.max_row + 1):
            sheet.cell(row, area.min_col, value)


def _best_sheet(book: pd.ExcelFile, wanted: Sequence[str], path: Path) -> str:
    scores = {}
    for title in book.sheet_names:
        sample = _sheet_grid(book, title, path, _SEARCHED_ROWS).sample()
        scores[title] = (len(sample) > 1, _best_named_row(sample, wanted)[0])
    best = [title for title in scores if scores[title] == max(scores.values())]
    if len(best) != 1:
        raise InputError(f"Cannot tell which sheet of {path} is meant. Pass --sheet: one of {best}.")
    return best[0]


def _sheet_grid(book: pd.ExcelFile, title: str, path: Path, rows: int | None = None) -> Grid:
    label = f"{path}, sheet {title!r}"
    sheet = book.book[title]
    check_size(label, (sheet.max_row or 0) * (sheet.max_column or 0), MAX_CELLS, "cells")
    cells = pd.read_excel(book, title, header=None, nrows=rows, dtype=str, na_filter=False).apply(as_texts)
    cells.index += 1
    filled = cells[(cells != "").any(axis=1)]
    return Grid(filled, pd.Series(filled.shape[1], filled.index), label, "row")


# The header

_MAX_TITLE_ROWS = 50
_NUMBER_LIKE = re.compile(r"[-+−(]?[$€£₹]? ?[-−]?[.,]?\d[\d.,:/ T-]*([eE][-+]?\d+)?[ %$€£)]*")
# A column is one of numbers if this share of its cells are, and one of labels if each occurs this often on average.
_NUMERIC_SHARE = 0.9
_LABEL_REPEATS = 5


def _usual_width(sample: Sample) -> int:
    widths = Counter(map(len, sample))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _best_named_row(sample: Sample, wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the wanted names the best row holds, and that row's place. Of equals, the first full-width one."""
    parts = [*wanted, *",".join(wanted).split(",")]
    keys = {folded(part) for part in parts if part.strip() and not is_position(part)}
    width = _usual_width(sample)
    scores = [(len(keys & set(map(folded, cells))), len(cells) == width) for cells in sample[:_MAX_TITLE_ROWS]]
    if not scores:
        return 0, 0
    return max(scores)[0], scores.index(max(scores))


def _locate_table(sample: Sample, wanted: Sequence[str], header: bool | None, label: str) -> tuple[int, bool]:
    """The place in the sample of the table's first row, and whether that row is a header."""
    hits, start = _best_named_row(sample, wanted)
    if header is False or not hits:
        width = _usual_width(sample)
        start = next((place for place, cells in enumerate(sample[:-1]) if not _is_title(cells, width)), 0)
    if header is not None:
        return start, header
    by_name = any(part.strip() and not is_position(part) for part in ",".join(wanted).split(","))
    return start, by_name or _starts_with_header(sample[start:], label)


def _is_title(cells: Sequence[str], width: int) -> bool:
    texts = [cell for cell in cells if cell]
    is_lone_text = width > 1 and texts == [cells[0]] and not _NUMBER_LIKE.fullmatch(cells[0])
    return len(cells) < width - 1 or is_lone_text or texts[0].startswith(("# ", "##"))


def _starts_with_header(sample: Sample, label: str) -> bool:
    """A header has words above numbers, and words that do not recur among the labels below them."""
    first = list(sample[0])
    counted = [str(number) for number in range(len(first))]
    if len(first) > 2 and first in (counted, ["", *counted[:-1]]):
        return True  # What pandas writes for unnamed columns.
    word_above_numbers = []
    new_label = []
    for name, *column in zip(*sample, strict=False):
        values = [cell for cell in column if cell.lower() not in MISSING_WORDS]
        if name.lower() in MISSING_WORDS or not values:
            continue
        if sum(bool(_NUMBER_LIKE.fullmatch(value)) for value in values) > _NUMERIC_SHARE * len(values):
            word_above_numbers.append(not _NUMBER_LIKE.fullmatch(name))
        elif _LABEL_REPEATS * len(set(values)) < len(values):
            new_label.append(name not in values)
    signs = word_above_numbers + new_label
    if signs and all(signs):
        return True
    if signs and not any(word_above_numbers) and not (new_label and all(new_label)):
        return False
    raise InputError(f"Cannot tell whether {label} starts with a header: {first[:8]}. Pass --header or --no-header.")


# Rows that are no data

_TOTAL = r"totals?|totaa?le?|totaux|sum|summe|gesamt|insgesamt|合計|合计|итого"
_SUBTOTAL = r"(grand |sub[- ]?)totals?"
# These could be honest labels, so they count only in the last rows.
_CLOSING = r"(grand )?totals?\W.*|all|overall|average|mean"
_CLOSING_ROWS = 3
# A row's name stands at its left.
_SEARCHED_COLUMNS = 8
_LISTED_ROWS = 5


def without_stray_rows(frame: pd.DataFrame, unit: str, has_header: bool = True) -> tuple[pd.DataFrame, list[str]]:
    """The frame without them, and a note on each kind that names its rows by the index."""
    leftmost = [cells for _, cells in frame.iloc[:, :_SEARCHED_COLUMNS].items()]
    texts = [as_texts(cells) for cells in leftmost if holds_text(cells) and not holds_vectors(cells)]
    row_names = [as_texts(frame.index.to_series())] if holds_text(frame.index) else []
    found = {
        "a repeated header": _repeats_header(texts if has_header else []),
        "a totals row": _names_a_total(texts + row_names),
    }
    keep = np.full(len(frame), True)
    notes = []
    for kind, is_stray in found.items():
        if np.any(is_stray):
            keep &= ~is_stray
            listed = ", ".join(map(str, frame.index[is_stray][:_LISTED_ROWS]))
            notes.append(f"Left out as {kind}, {is_stray.sum()} in all: {unit} {listed}. {KEEP_ALL_ROWS}")
    return (frame[keep] if notes else frame), notes


def _repeats_header(texts: list[pd.Series]) -> np.ndarray:
    """The rows in which two or more columns hold their own names, unless those are labels in other rows too."""
    matches = [(cells == cells.name).to_numpy(dtype=bool) for cells in texts if cells.name]
    names_in_row = np.sum(matches, axis=0)
    return (names_in_row >= 2) & ~np.any(names_in_row == 1)


def _names_a_total(texts: list[pd.Series]) -> np.ndarray:
    found = []
    for cells in texts:
        words = cells.str.lower().str.rstrip(":.")
        is_closing = np.arange(len(cells)) >= len(cells) - _CLOSING_ROWS
        is_total = _matches(words, _TOTAL) | (is_closing & _matches(words, _CLOSING))
        # A word that recurs in its column is one of its labels.
        is_lone = is_total.any() and ~words.duplicated(keep=False).to_numpy()
        found.append((is_total & is_lone) | _matches(words, _SUBTOTAL))
    return np.any(found, axis=0)


def _matches(words: pd.Series, pattern: str) -> np.ndarray:
    return words.str.fullmatch(f"({pattern})").to_numpy(dtype=bool)
