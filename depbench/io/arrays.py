"""npy and npz files. Nothing is unpickled, and nothing is unpacked to disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from depbench.core.containers import native_array
from depbench.core.errors import InputError
from depbench.io.table import Table, check_size, reading_as

_MAX_COLUMNS = 10**6

# An array that cannot be used is an error only once it is chosen.
Columns = dict[str, np.ndarray | InputError]


def open_npy(path: Path) -> Table:
    with reading_as("a NumPy array", path):
        return _as_table(_columns("", np.load(path, allow_pickle=False), path), path)


def open_npz(path: Path) -> Table:
    columns: Columns = {}
    with reading_as("a NumPy archive", path), np.load(path, allow_pickle=False) as archive:
        for key in archive:
            try:
                columns |= _columns(key, archive[key], path)
            except ValueError as error:
                columns[key] = InputError(f"Cannot use the array {key!r} in {path}: {error}")
    return _as_table(columns, path)


def _columns(key: str, array: np.ndarray, path: Path) -> Columns:
    """A matrix called "code" has the columns code[0], code[1] and so on. The one array of an npy file is called ""."""
    if array.ndim == 1 and array.dtype.names:
        return {f"{key}.{field}".lstrip("."): array[field] for field in array.dtype.names}
    if array.ndim == 1:
        return {key or "0": array}
    if array.ndim != 2:
        raise InputError(f"An array in {path} has the shape {array.shape}. Reshape it to (rows,) or (rows, columns).")
    check_size(path, array.shape[1], _MAX_COLUMNS, "columns")
    return {f"{key}[{place}]" if key else str(place): column for place, column in enumerate(array.T)}


def _as_table(columns: Columns, path: Path) -> Table:
    names = list(columns)

    def load(positions: Sequence[int]) -> list[pd.Series]:
        with reading_as("a NumPy file", path):
            chosen = {names[position]: _as_series(columns[names[position]]) for position in positions}
        lengths = {len(values): name for name, values in chosen.items()}
        if len(lengths) > 1:
            sizes = ", ".join(f"{name} has {length}" for length, name in lengths.items())
            raise InputError(f"The arrays in {path} need the same number of rows, but {sizes}.")
        return list(chosen.values())

    return Table(names, load)


def _as_series(column: np.ndarray | InputError) -> pd.Series:
    if isinstance(column, InputError):
        raise column
    return pd.Series(column.astype(str) if column.dtype.kind == "S" else native_array(column), copy=False)
