"""Parquet, xlsx, npy and npz. Archives are read in memory, never unpacked."""

import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from depbench.core.errors import InputError, unknown_name
from depbench.io.grid import Row, from_grid, named_header, sample_of
from depbench.io.source import MAX_BYTES, MAX_CELLS, Reading, Source, check_size

_MAX_COLUMNS = 10**6


@contextmanager
def _readable(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and extensions that do not matter here.
            yield
    except InputError:
        raise
    except Exception as error:  # The libraries raise all kinds for a damaged file.
        raise InputError(f"Cannot read {path} as {kind}. It may be truncated or damaged: {error}") from error


def open_parquet(path: Path) -> Source:
    from pyarrow import parquet, types

    with _readable(path, "Parquet"):
        schema, rows = parquet.read_schema(path), parquet.read_metadata(path).num_rows

    def load(positions: Sequence[int]) -> list[pd.Series]:
        check_size(str(path), rows * len(positions), MAX_CELLS, "chosen cells")
        fields = [schema.field(position) for position in positions]
        if nested := [field.name for field in fields if types.is_nested(field.type)]:
            raise InputError(f"Column {nested[0]!r} holds lists or records. Save embeddings as .npz, or a column each.")
        with _readable(path, "Parquet"):
            table = parquet.read_table(path, columns=[field.name for field in fields])
            return [column.to_pandas(integer_object_nulls=True) for column in table.columns]

    return Source(schema.names, load)


def open_zip(path: Path, wanted: Sequence[str], reading: Reading) -> Source:
    with _readable(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        check_size(str(path), sum(entry.file_size for entry in archive.infolist()), MAX_BYTES, "bytes, unpacked,")
        if "[Content_Types].xml" in (members := archive.namelist()):
            return _open_workbook(path, wanted, reading)
        if not members or not all(name.endswith(".npy") for name in members):
            raise InputError(f"{path} is a zip archive, but neither xlsx nor npz. Unpack it, or save it as CSV.")
        headers = {}
        for name in members:
            with archive.open(name) as file:
                headers[name.removesuffix(".npy")] = _array_header(file)
    return _from_arrays(path, headers)


def open_npy(path: Path) -> Source:
    with _readable(path, "a NumPy array"), path.open("rb") as file:
        return _from_arrays(path, {"": _array_header(file)})


def _array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    )(file)
    return shape, dtype


def _from_arrays(path: Path, headers: dict[str, tuple[tuple[int, ...], np.dtype[Any]]]) -> Source:
    """A matrix called "code" has the columns code[0], code[1] and so on. The one array of an npy file is called ""."""
    columns: dict[str, tuple[str, str | int | None]] = {}
    for key, (shape, dtype) in headers.items():
        if dtype.names:
            columns |= {f"{key}.{field}".lstrip("."): (key, field) for field in dtype.names}
        elif len(shape) == 2:
            check_size(str(path), shape[1], _MAX_COLUMNS, "columns")
            columns |= {f"{key}[{place}]" if key else str(place): (key, place) for place in range(shape[1])}
        else:
            columns[key or "0"] = key, None

    def read(key: str) -> np.ndarray:
        (shape, dtype), label = headers[key], f"The array {key!r} in {path}" if key else str(path)
        if dtype.hasobject:
            raise InputError(f"{label} holds pickled objects, which are never loaded. Save it as numbers or as str.")
        if len(shape) not in ((1,) if dtype.names else (1, 2)):
            raise InputError(f"{label} has the shape {shape}. Reshape it to (rows,) or (rows, columns).")
        check_size(label, math.prod(shape) * dtype.itemsize, MAX_BYTES, "bytes")
        with _readable(path, "a NumPy file"):
            if not key:
                return np.load(path, allow_pickle=False)
            with np.load(path, allow_pickle=False) as archive:
                return archive[key]

    def load(positions: Sequence[int]) -> list[pd.Series]:
        places = list(columns.values())
        chosen = [places[position] for position in positions]
        arrays = {key: read(key) for key in dict.fromkeys(key for key, _ in chosen)}
        if len({len(array) for array in arrays.values()}) > 1:
            sizes = ", ".join(f"{key} has {len(array)}" for key, array in arrays.items())
            raise InputError(f"The arrays in {path} need the same number of rows, but {sizes}.")
        parts = [
            arrays[key] if at is None else arrays[key][at if isinstance(at, str) else (..., at)] for key, at in chosen
        ]
        with _readable(path, "a NumPy file"):
            return [
                pd.Series(part.astype(str if part.dtype.kind == "S" else part.dtype.newbyteorder("=")))
                for part in parts
            ]

    return Source(list(columns), load)


def _open_workbook(path: Path, wanted: Sequence[str], reading: Reading) -> Source:
    import openpyxl

    @contextmanager
    def workbook() -> Iterator[Any]:
        with (
            _readable(path, "an xlsx workbook"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            yield book

    def rows(title: str) -> Iterator[Row]:
        with workbook() as book:
            book[title].reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
            for number, cells in enumerate(book[title].iter_rows(values_only=True), 1):
                yield number, ["" if cell is None else str(cell) for cell in cells]

    with workbook() as book:
        titles = [sheet.title for sheet in book.worksheets]
    if reading.sheet is not None and reading.sheet not in titles:
        raise unknown_name("sheet", reading.sheet, titles)
    samples = {title: sample_of(rows(title)) for title in titles if reading.sheet in (None, title)}
    scores = {title: (len(sample) > 1, named_header(sample, wanted)[0]) for title, sample in samples.items()}
    best = [title for title in scores if scores[title] == max(scores.values())]
    if len(best) != 1:
        raise InputError(f"Cannot tell which sheet of {path} is meant. Pass --sheet: one of {best}.")
    width = max((len(cells) for _, cells in samples[best[0]]), default=0)

    def padded() -> Iterator[Row]:
        """A sheet leaves out the empty cells at the end of a row."""
        return ((number, [*cells, *[""] * (width - len(cells))]) for number, cells in rows(best[0]))

    return from_grid(f"{path}, sheet {best[0]!r}", "row", padded, wanted, reading.header)
