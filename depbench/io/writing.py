"""Writing a table back to a file, with new values in some of its columns and the others as they were stored.

The file's extension chooses the one library call that writes it. A column of vectors, or a matrix, stays one column.
"""

import gzip
import json
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from depbench.core.errors import InputError
from depbench.io.table import Table

_MAX_SHEET_CELL = 32_767  # Letters. A workbook would cut longer text.
_MAX_SHEET_SHAPE = (1_048_575, 16_384)
_MAX_SHEET_NUMBER = 10**15  # It keeps 15 digits.


class Stored(NamedTuple):
    """A column as a file holds it: its cells, or a matrix (rows, columns) of numbers."""

    name: str
    cells: pd.Series | np.ndarray


class Contents(NamedTuple):
    """The columns to write, the ``table`` whose layout they follow, and the decimal mark for delimited text."""

    columns: Sequence[Stored]
    table: Table
    decimal: str = "."


def stored_columns(
    table: Table, rows: np.ndarray, changed: Mapping[int, np.ndarray], left_out: Collection[int]
) -> tuple[list[Stored], list[str]]:
    """Some rows of the table's columns, and a note on each that cannot be carried over.

    Args:
        rows: Their places.
        changed: New values for those rows, by the place of their column.
        left_out: The places of columns not to write.
    """
    found = []
    notes = []
    for vector, members in groupby(range(len(table.columns)), lambda place: _vector_or_place(table, place)):
        places = list(members)
        written = [place for place in places if place not in left_out]
        if not written:
            continue
        first = table.columns[places[0]]
        name = vector if isinstance(vector, str) else table.names[places[0]]
        try:
            if first.stored and written == places and changed.keys().isdisjoint(places):
                found.append(Stored(name, _taken(first.stored(), rows, table)))
                continue
            parts = [
                pd.Series(changed[place]) if place in changed else _taken(table.columns[place].read(), rows, table)
                for place in written
            ]
            found.append(Stored(name, np.column_stack(parts) if isinstance(vector, str) else parts[0]))
        except InputError as error:
            notes.append(f"{name!r} is not in the output. {error}")
    return found, notes


def _vector_or_place(table: Table, place: int) -> str | int:
    return table.columns[place].vector or place


def _taken(cells: pd.Series, rows: np.ndarray, table: Table) -> pd.Series:
    if len(cells) != len(table.index):
        raise InputError(f"It has {len(cells):,} rows, and the table has {len(table.index):,}.")
    return cells.iloc[rows].reset_index(drop=True)


def encoded(path: Path, contents: Contents) -> bytes:
    """The bytes of a file with this name.

    Raises:
        InputError: The format is unknown, or cannot hold these columns.
    """
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    is_packed = path.suffix.lower() == ".gz"
    writers = _TEXT_WRITERS if is_packed else _TEXT_WRITERS | _BINARY_WRITERS
    if extension not in writers:
        raise InputError(f"Cannot tell the format of {path}. End its name in one of: {', '.join(writers)}.")
    try:
        content = writers[extension](contents)
    except Exception as error:  # Each library has errors of its own.
        raise InputError(f"Cannot write {path} as {extension}: {error} Choose another format.") from error
    return gzip.compress(content, compresslevel=6, mtime=0) if is_packed else content


# Tables


def _frame(contents: Contents, convert: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    columns = [cells if isinstance(cells, pd.Series) else pd.Series(list(cells)) for _, cells in contents.columns]
    frame = pd.concat(map(convert, columns), axis=1)
    return frame.set_axis([name for name, _ in contents.columns], axis=1)


def _typed(table: Table, cells: pd.Series) -> pd.Series:
    """A text file's cells as numbers, if that changes the spelling of none. So 007 and 1.50 stay text."""
    if not table.is_text or not pd.api.types.is_string_dtype(cells):
        return cells
    filled = cells[cells != ""]
    numbers = pd.to_numeric(filled.astype(object), errors="coerce")
    if filled.empty or not np.isfinite(numbers).all() or (numbers.astype(str) != filled).any():
        return cells
    return numbers if len(filled) == len(cells) else numbers.convert_dtypes().reindex(cells.index)


def _plain(value: Any) -> Any:
    """For JSON: arrays as lists with all their numbers, and whatever it has no type for as text."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _flat(cells: pd.Series) -> pd.Series:
    """With each list, array or record as its JSON text."""
    if cells.dtype != object:
        return cells
    flat = [json.dumps(cell, default=_plain) if pd.api.types.is_list_like(cell) else cell for cell in cells]
    return pd.Series(flat, dtype=object)


def _delimited(contents: Contents, separator: str | None = None) -> bytes:
    """By default with the table's own separator, if that is one that a CSV file may have."""
    table = contents.table
    separator = separator or (table.separator if table.separator in ",;|" else ",")
    indexes = {name for name, column in zip(table.names, table.columns, strict=True) if column.is_index}
    frame = _frame(contents, _flat).rename(columns=dict.fromkeys(indexes, ""))
    return frame.to_csv(sep=separator, decimal=contents.decimal, header=table.has_header, index=False).encode()


def _json(contents: Contents, lines: bool) -> bytes:
    frame = _frame(contents, partial(_typed, contents.table)).astype(object)
    records = frame.where(frame.notna(), None).to_dict("records") if frame.columns.is_unique else _refuse_repeats()
    texts = [json.dumps(record, default=_plain, ensure_ascii=False) for record in records]
    return ("\n".join(texts) + "\n" if lines else "[\n" + ",\n".join(texts) + "\n]\n").encode()


def _refuse_repeats() -> Any:
    raise ValueError("two columns have the same name.")


def _arrow(contents: Contents, write: Callable[[pd.DataFrame, BytesIO], None]) -> bytes:
    content = BytesIO()
    write(_frame(contents, partial(_typed, contents.table)), content)
    return content.getvalue()


def _workbook(contents: Contents) -> bytes:
    """Text stays text, even if it starts with "=", and so does a number that a sheet would round."""
    frame = _frame(contents, lambda cells: _flat(_typed(contents.table, cells))).astype(object)
    if (np.array(frame.shape) > _MAX_SHEET_SHAPE).any():
        raise ValueError("a sheet has too few rows or columns.")
    content = BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as book:
        frame.map(_for_sheet).to_excel(book, index=False, header=contents.table.has_header)
        for row in book.book.active.iter_rows():
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"
    return content.getvalue()


def _for_sheet(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _MAX_SHEET_CELL:
        raise ValueError(f"a cell of a sheet holds at most {_MAX_SHEET_CELL:,} letters.")
    return str(value) if isinstance(value, int) and abs(value) >= _MAX_SHEET_NUMBER else value


# Arrays


def _arrays(contents: Contents) -> dict[str, np.ndarray]:
    arrays = {}
    for name, cells in contents.columns:
        if name in arrays:
            _refuse_repeats()
        array = np.asarray(_typed(contents.table, cells) if isinstance(cells, pd.Series) else cells)
        arrays[name] = np.array(array.tolist()) if array.dtype == object else array
    return arrays


def _matrix(contents: Contents) -> np.ndarray:
    """All columns side by side."""
    arrays = _arrays(contents)
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise ValueError(f"it holds one array of numbers, and {name!r} is no column of numbers.")
    return np.column_stack(list(arrays.values()))


def _npy(contents: Contents) -> bytes:
    content = BytesIO()
    np.save(content, _matrix(contents), allow_pickle=False)
    return content.getvalue()


def _npz(contents: Contents) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # np.savez would take a column called "file" for its argument.
        for name, array in _arrays(contents).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return content.getvalue()


def _tensors(contents: Contents) -> dict[str, Any]:
    """Text, which no tensor holds, as lists."""
    import torch

    arrays = _arrays(contents).items()
    return {name: torch.tensor(array) if array.dtype.kind in "fiub" else array.tolist() for name, array in arrays}


def _torch(contents: Contents) -> bytes:
    """One tensor if the columns only have numbers for names, and otherwise a dict."""
    import torch

    is_unnamed = all(name.isdecimal() for name, _ in contents.columns)
    content = BytesIO()
    torch.save(torch.tensor(_matrix(contents)) if is_unnamed else _tensors(contents), content)
    return content.getvalue()


def _safetensors(contents: Contents) -> bytes:
    from safetensors.torch import save

    return save(_tensors(contents))


_Writers = dict[str, Callable[[Contents], bytes]]
_TEXT_WRITERS: _Writers = {
    **dict.fromkeys((".csv", ".txt"), _delimited),
    ".tsv": partial(_delimited, separator="\t"),
    **dict.fromkeys((".jsonl", ".ndjson"), partial(_json, lines=True)),
    ".json": partial(_json, lines=False),
}
_BINARY_WRITERS: _Writers = {
    **dict.fromkeys((".parquet", ".pq"), partial(_arrow, write=pd.DataFrame.to_parquet)),
    **dict.fromkeys((".feather", ".arrow"), partial(_arrow, write=pd.DataFrame.to_feather)),
    ".xlsx": _workbook,
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".pt", ".pth"), _torch),
    ".safetensors": _safetensors,
}
