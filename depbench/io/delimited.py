"""CSV, TSV and their kin: the one place that works out a separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path

import pandas as pd

from depbench.core.errors import InputError
from depbench.core.parsing.texts import TEXT, as_texts
from depbench.core.text import read_text
from depbench.io.grid import Grid, as_table
from depbench.io.header import SAMPLED_ROWS, best_named_row, usual_width
from depbench.io.reading import Reading
from depbench.io.table import MAX_BYTES, MAX_CELLS, Table, check_size, reading_as

_SEPARATORS = "\t;|,"  # The comma comes late, because it may be a decimal mark beside any of the others.
_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_PADDING = re.compile(r"(?<! ) +(?=[\r\n]|\Z)")  # Spaces that end a line are no cell, and would upset a closing quote.


def open_delimited(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    grid, separator = _read_grid(path, wanted, reading.separator)
    return replace(as_table(grid, wanted, reading.header), point_is_usual=separator != ";")


def read_text_table(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """Every cell below the row with most of the ``wanted`` names, as the text that it is, indexed by line."""
    grid, _ = _read_grid(path, wanted, None)
    sample = grid.sample()
    _, start = best_named_row(sample, wanted)
    return grid.below(start + 1, sample[start]).apply(as_texts)


def _read_grid(path: Path, wanted: Sequence[str], separator: str | None) -> tuple[Grid, str]:
    content = _PADDING.sub("", read_text(path)).encode()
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
        sample = list(islice(filled, SAMPLED_ROWS))
        width = usual_width(sample)
        is_last_resort = separator == " " and bool(hits)  # A title or any text has spaces too.
        if width > 1 and 2 * sum(len(cells) == width for cells in sample) > len(sample) and not is_last_resort:
            hits[separator] = best_named_row(sample, wanted)[0]
    return max(hits, key=hits.__getitem__, default=",")
