"""Opening a file or a frame, and taking from it the columns of x, y and what is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from depbench.core.errors import InputError
from depbench.io.binary import open_npy, open_parquet, open_zip
from depbench.io.cells import parse_column
from depbench.io.delimited import open_delimited
from depbench.io.source import MAX_BYTES, Reading, Source, check_size, find_columns

MAX_SIDE_COLUMNS = 16_384
_MAX_DISCRETE_NUMBERS = 20
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as xlsx or CSV",
    b"\x1f\x8b": "compressed. Unpack it first",
    **{bytes([0x80, protocol]): "a pickle, which is never loaded. Save it as Parquet" for protocol in range(2, 6)},
}


@dataclass(frozen=True)
class Column:
    name: str
    role: str
    values: pd.Series
    discrete: bool
    missing: Mapping[str, int]


@dataclass(frozen=True)
class Selection:
    """Complete rows of the chosen columns. ``dropped`` rows had a missing value."""

    columns: Sequence[Column]
    dropped: int
    notes: Sequence[str]

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def side(self, role: str) -> list[Column]:
        return [column for column in self.columns if column.role == role]


def open_source(data: object, wanted: Sequence[str], reading: Reading) -> Source:
    """A file's kind is told by its first bytes, not by its name."""
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {reading.decimal!r}.")
    if isinstance(data, pd.DataFrame):
        return Source([str(name) for name in data.columns], lambda places: [data.iloc[:, place] for place in places])
    if not isinstance(data, str | PathLike):
        raise InputError(f"data must be a pandas DataFrame or the path of a file, not a {type(data).__name__}.")
    path = Path(data)
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
        with path.open("rb") as file:
            start, size = file.read(8), path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if start.startswith(b"PAR1"):  # Only the chosen columns are read, so the file may be of any size.
        return open_parquet(path)
    check_size(str(path), size, MAX_BYTES, "bytes")
    for magic, kind in _REFUSED.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {kind}.")
    if start.startswith(b"PK\x03\x04"):
        return open_zip(path, wanted, reading)
    return open_npy(path) if start.startswith(b"\x93NUMPY") else open_delimited(path, wanted, reading)


def select(
    data: object,
    roles: Mapping[str, Sequence[str]],
    reading: Reading,
    discrete: Sequence[str] = (),
    continuous: Sequence[str] = (),
    dropna: bool = False,
) -> Selection:
    """``roles`` maps "x", "y" and "given" to tokens for ``find_columns``."""
    source = open_source(data, [token for tokens in roles.values() for token in tokens], reading)

    def positions(tokens: Sequence[str]) -> list[int]:
        return list(dict.fromkeys(place for token in tokens for place in find_columns(source.names, token)))

    role_of: dict[int, str] = {}
    for role, tokens in roles.items():
        if not (places := positions(tokens)) and role != "given":
            raise InputError(f"{role} names no column.")
        check_size(role, len(places), MAX_SIDE_COLUMNS, "columns")
        if shared := [place for place in places if place in role_of]:
            raise InputError(f"Column {source.names[shared[0]]!r} is in both {role_of[shared[0]]} and {role}.")
        role_of |= dict.fromkeys(places, role)
    labels, numbers = positions(discrete), positions(continuous)
    if both := set(labels) & set(numbers):
        raise InputError(f"Column {source.names[min(both)]!r} cannot be both discrete and continuous.")
    forced = dict.fromkeys(labels, True) | dict.fromkeys(numbers, False)
    columns, notes = [], list(source.notes)
    for (place, role), cells in zip(role_of.items(), source.load(list(role_of)), strict=True):
        name = source.names[place]
        parsed = parse_column(name, cells, source, reading, place in labels)
        values = parsed.values.reset_index(drop=True)
        columns.append(Column(name, role, values, _is_discrete(name, values, forced.get(place)), parsed.missing))
        notes += parsed.notes
    return _complete(columns, notes, dropna)


def _is_discrete(name: str, values: pd.Series, forced: bool | None) -> bool:
    """Text, flags and categoricals are. So are up to 20 numbers that occur three times each on average."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    kind = pd.api.types.infer_dtype(values.cat.categories if is_categorical else values)
    if forced is False and kind == "string":
        raise InputError(f"Column {name!r} is text, so it cannot be continuous.")
    if forced is not None:
        return forced
    return (
        is_categorical
        or kind in ("string", "boolean")
        or values.nunique() <= min(_MAX_DISCRETE_NUMBERS, len(values) / 3)
    )


def describe_missing(missing: Mapping[str, int]) -> str:
    return ", ".join(
        f"{count:,} {kind if kind in ('empty', 'infinite') else repr(kind)}" for kind, count in missing.items()
    )


def _complete(columns: list[Column], notes: list[str], dropna: bool) -> Selection:
    incomplete = np.any([column.values.isna().to_numpy() for column in columns], axis=0)
    if not len(incomplete):
        raise InputError("The table has no rows.")
    if not (count := int(incomplete.sum())):
        return Selection(columns, 0, notes)
    gaps = [f"{column.name!r} has {describe_missing(column.missing)}" for column in columns if column.missing]
    found = (
        f"{count:,} of {len(incomplete):,} rows have a missing value: {'; '.join(gaps[:8])}{'; …' * (len(gaps) > 8)}."
    )
    if not dropna or incomplete.all():
        raise InputError(found if incomplete.all() else f"{found} Pass --dropna (dropna=True) to leave those rows out.")
    kept = [replace(column, values=column.values[~incomplete].reset_index(drop=True)) for column in columns]
    return Selection(kept, count, [*notes, f"{found} They are left out."])
