"""Opening a user's file, or data in memory, as a ``Table``.

A file's extension chooses the one library call that reads it. Any other extension means delimited text. No code in a
file is ever run, and nothing is unpacked to disk.
"""

import gzip
import json
import pickle
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from depbench.core.containers import as_array, as_frame, from_arrow_column, native_array
from depbench.core.errors import InputError
from depbench.core.files import NotTextError, read_bytes
from depbench.io.spreadsheets import open_delimited, open_workbook, without_stray_rows
from depbench.io.table import (
    HEAD_ROWS,
    MAX_BYTES,
    Reading,
    Source,
    Table,
    check_size,
    reading_as,
    sources_of,
    unusable,
)

_MAX_ARRAY_COLUMNS = 10**6
_BLOCK_CELLS = 10**7

_REFUSED = {
    ".xls": "an old Excel file. Save it as xlsx or CSV",
    **dict.fromkeys((".pkl", ".pickle"), "a pickle, which is never loaded. Save it as Parquet"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst"), "compressed, and not by gzip. Unpack it first"),
}
_WORKBOOKS = (".xlsx", ".xlsm")
_ARROW_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}


def open_table(data: object, wanted: Sequence[str], reading: Reading) -> Table:
    """``wanted`` are the names that will be looked up. They help to find the separator, the sheet and the header."""
    if isinstance(data, str | PathLike):
        table = _open_file(Path(data), wanted, reading)
    elif reading.all_rows:
        table = Table.of(as_frame("data", data))
    else:
        frame, notes = without_stray_rows(as_frame("data", data), "row")
        table = Table.of(frame, notes=notes)
    return replace(table, all_rows=reading.all_rows)


def names_a_file(token: str) -> bool:
    """Whether a token that could name a column is the path of a file in a known format."""
    known = (*_ARROW_FORMATS, *_WORKBOOKS, *_READERS, ".csv", ".tsv", ".txt")
    return token.lower().removesuffix(".gz").endswith(known) and Path(token).exists()


def _open_file(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if path.is_dir():
        return _open_arrow(path, "parquet")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    if extension in _ARROW_FORMATS:
        return _open_arrow(path, _ARROW_FORMATS[extension])
    if extension in _REFUSED:
        raise InputError(f"{path} is {_REFUSED[extension]}.")
    check_size(path, size, MAX_BYTES, "bytes")
    if extension in _READERS:
        return _READERS[extension](path)
    if extension in _WORKBOOKS:
        _check_unpacked_size(path)
        return open_workbook(path, wanted, reading)
    try:
        return open_delimited(path, _content(path), wanted, reading)
    except NotTextError as error:
        known = ", ".join([*_ARROW_FORMATS, *_WORKBOOKS, *_READERS, ".gz"])
        raise InputError(f"{error} Pass --encoding, or give it the extension of its format: {known}.") from error


def _content(path: Path) -> bytes:
    """A text file's bytes, unpacked if its name ends in .gz."""
    if path.suffix.lower() != ".gz":
        return read_bytes(path)
    with reading_as("gzip", path), gzip.open(path) as file:
        content = file.read(MAX_BYTES + 1)
    check_size(path, len(content), MAX_BYTES, "bytes or more, unpacked,")
    return content


def _check_unpacked_size(path: Path) -> None:
    with reading_as("a zip archive", path), zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    check_size(path, size, MAX_BYTES, "bytes, unpacked,")


def _open_arrow(path: Path, kind: str) -> Table:
    """Parquet or Feather. Only the chosen columns are read, so the file may be of any size."""
    from pyarrow import dataset  # It takes a while to import, and few files need it.

    with reading_as(kind.title(), path):
        stored = dataset.dataset(path, format=kind, partitioning="hive" if path.is_dir() else None)
        if not stored.files:
            raise InputError(f"The folder {path} holds no Parquet files.")
        rows = stored.count_rows()
        not_numbers = [field.name for field in stored.schema if not pyarrow.types.is_primitive(field.type)]
        head = stored.head(HEAD_ROWS, columns=not_numbers)

    # Each read costs time for every column of the file, so a short, wide file's numbers are read many at once.
    numbers = [name for name in stored.schema.names if name not in not_numbers]
    width = max(1, _BLOCK_CELLS // max(1, rows))
    blocks = [tuple(numbers[start : start + width]) for start in range(0, len(numbers), width)]
    block_of = {name: block for block in blocks for name in block}
    read_block = lru_cache(1)(lambda block: stored.to_table(columns=list(block)))

    def read(name: str) -> pd.Series:
        with reading_as(kind.title(), path):
            return from_arrow_column(read_block(block_of.get(name, (name,)))[name])

    columns = []
    for position, name in enumerate(stored.schema.names):
        first_cells = from_arrow_column(head[name]) if name in not_numbers else pd.Series(dtype=float)
        columns += sources_of(Source(name, partial(read, name), position), first_cells)
    return Table(columns, pd.RangeIndex(rows))


def _open_json(path: Path, lines: bool) -> Table:
    with reading_as("JSON lines" if lines else "JSON", path):
        content = _content(path)
        rows = [json.loads(line) for line in content.splitlines() if line.strip()] if lines else json.loads(content)
        table = Table.of(pd.DataFrame(rows))

    @cache
    def untouched() -> pd.DataFrame:
        return pd.DataFrame(rows, dtype=object)  # Whole numbers beside a gap do not become floats.

    def stored(position: int | None) -> pd.Series:
        return untouched().iloc[:, position]

    return replace(table, columns=[replace(each, stored=partial(stored, each.position)) for each in table.columns])


def _open_npy(path: Path) -> Table:
    with reading_as("a NumPy array", path):
        return _array_table({"": np.load(path, allow_pickle=False)}, path)


def _open_npz(path: Path) -> Table:
    _check_unpacked_size(path)
    arrays: dict[str, Any] = {}
    with reading_as("a NumPy archive", path), np.load(path, allow_pickle=False) as archive:
        for key in archive:
            try:
                arrays[key] = archive[key]
            except ValueError as error:  # It holds Python objects.
                arrays[key] = InputError(f"Cannot use the array {key!r} in {path}: {error}")
    return _array_table(arrays, path)


def _open_torch(path: Path) -> Table:
    """A tensor, or a dict or a tuple of tensors and lists."""
    import torch

    with reading_as("a torch file", path):
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:  # Its own message advises a way of loading that runs the file's code.
            raise InputError(
                f"{path} is damaged, or holds Python objects, which are never loaded. Save only tensors and lists."
            ) from error
    if isinstance(stored, tuple):
        stored = {f"item{place}": item for place, item in enumerate(stored)}
    return _array_table(stored if isinstance(stored, Mapping) else {"": stored}, path)


def _open_safetensors(path: Path) -> Table:
    from safetensors.torch import load_file  # NumPy's loader lacks bfloat16.

    with reading_as("safetensors", path):
        return _array_table(load_file(path), path)


_READERS: dict[str, Callable[[Path], Table]] = {
    ".jsonl": partial(_open_json, lines=True),
    ".ndjson": partial(_open_json, lines=True),
    ".json": partial(_open_json, lines=False),
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".pt": _open_torch,
    ".pth": _open_torch,
    ".safetensors": _open_safetensors,
}


def _array_table(arrays: Mapping[Any, Any], path: Path) -> Table:
    """The arrays side by side. A matrix called "emb" has the columns emb[0], emb[1] and so on; one called "" 0, 1."""
    columns = []
    rows = 0
    for key, stored in arrays.items():
        try:
            array = _checked_array(f"The array {key!r} in {path}" if key != "" else str(path), stored)
        except InputError as error:
            if len(arrays) == 1:
                raise
            columns.append(Source(key, unusable(error)))
        else:
            columns += _array_columns(str(key), array)
            rows = max(rows, len(array))
    return Table([replace(column, position=place) for place, column in enumerate(columns)], pd.RangeIndex(rows))


def _checked_array(name: str, stored: Any) -> np.ndarray:
    if isinstance(stored, InputError):
        raise stored
    array = stored if isinstance(stored, np.ndarray) else as_array(name, stored)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has the shape {array.shape}. Reshape it to (rows,) or (rows, columns).")
    check_size(name, array.size // max(1, len(array)), _MAX_ARRAY_COLUMNS, "columns")
    return array


def _array_columns(key: str, array: np.ndarray) -> list[Source]:
    if array.dtype.names:
        return [Source(f"{key}.{name}".lstrip("."), partial(_as_series, array[name])) for name in array.dtype.names]
    if array.ndim == 1:
        return [Source(key or "0", partial(_as_series, array))]
    if not key:
        return [Source(str(place), partial(_as_series, column)) for place, column in enumerate(array.T)]
    return [Source(f"{key}[{place}]", partial(_as_series, column), vector=key) for place, column in enumerate(array.T)]


def _as_series(column: np.ndarray) -> pd.Series:
    if column.ndim != 1:
        raise InputError(f"A field of a structured array has the shape {column.shape}. Save it as an array of its own.")
    return pd.Series(column.astype(str) if column.dtype.kind == "S" else native_array(column), copy=False)
