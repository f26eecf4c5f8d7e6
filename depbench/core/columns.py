"""The columns of a user's data as numbers, and the totals row that their sums give away.

Every entry point turns each chosen column into a ``Column``: times become seconds, labels become codes, and a missing
cell becomes NaN. Which columns are categorical is decided afterwards, in ``discreteness``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from depbench.core.errors import InputError

_REAL_KINDS = ("floating", "mixed-integer-float", "decimal", "boolean")
_MOMENT_KINDS = ("datetime", "datetime64", "date")
_DURATION_KINDS = ("timedelta", "timedelta64")
_TIME_KINDS = (*_MOMENT_KINDS, *_DURATION_KINDS, "period", "time")
# From here on, a float64 cannot tell neighbouring integers apart.
_EXACT_INTEGERS = 2**53
# A total may be the sum of values that were rounded afterwards.
_TOTAL_TOLERANCE = 1e-3
# A row that is not this many times as large as any other may equal their sum by chance, and does little harm.
_MIN_TOTAL_RATIO = 5


class _Tally(NamedTuple):
    levels: int
    filled: int
    largest_tie: int


@dataclass(frozen=True)
class Column:
    """A column as numbers.

    Attributes:
        name: What messages call it.
        values: (n,) numbers of any type, not finite where a cell is missing. They may be a view of the user's data.
        is_label: Its type says that it holds labels: text, flags or a categorical.
        has_units: False where the values are arbitrary codes of text.
        is_time: The values are seconds.
        declared: True or False where the user said whether it is discrete.
    """

    name: str
    values: np.ndarray
    is_label: bool = False
    has_units: bool = True
    is_time: bool = False
    declared: bool | None = None

    @property
    def missing(self) -> np.ndarray:
        return ~np.isfinite(self.values)

    @property
    def levels(self) -> int:
        """The number of distinct values, not counting missing cells."""
        return self._tally.levels

    @property
    def filled(self) -> int:
        """The number of cells that are not missing."""
        return self._tally.filled

    @property
    def largest_tie(self) -> int:
        """The number of cells that hold the commonest value."""
        return self._tally.largest_tie

    @cached_property
    def _tally(self) -> "_Tally":
        """From one sort, since each pass over a column of a wide array is slow."""
        ordered = np.sort(self.values)
        present = ordered[np.isfinite(ordered)]
        if not len(present):
            return _Tally(0, 0, 0)
        changes = np.flatnonzero(present[1:] != present[:-1])
        edges = np.concatenate([[-1], changes, [len(present) - 1]])
        return _Tally(len(changes) + 1, len(present), int(np.diff(edges).max()))

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each row's rank, which tied rows share, shape (n,)."""
        return pd.Series(self.values).rank().to_numpy()

    def codes(self) -> np.ndarray:
        """Each row's place among the distinct values, shape (n,)."""
        return pd.factorize(self.values, sort=True)[0]

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])


def take_rows(columns: Sequence[Column], rows: np.ndarray) -> list[Column]:
    return [column.take(rows) for column in columns]


def as_column(name: str, series: pd.Series, declared: bool | None = None) -> Column:
    """A typed series as a ``Column``. Times become seconds, and whatever is not a number becomes a label.

    Raises:
        InputError: The values are complex or cannot be labels, or text is declared continuous.
    """
    column = _typed(name, series)
    if declared is False and not column.has_units:
        raise InputError(f"Column {name} is text, so it cannot be continuous.")
    return replace(column, declared=declared)


def _typed(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        return Column(name, series.to_numpy())
    is_present = series.notna().to_numpy()
    present = series if is_present.all() else series[is_present]
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if is_categorical:
        present = present.astype(object)
    kind = infer_dtype(present)
    if kind == "complex":
        raise InputError(f"{name} holds complex numbers. Pass the real and imaginary parts as two columns.")
    if kind in _TIME_KINDS:
        column = Column(name, _seconds(present, kind), is_categorical, is_time=True)
    elif kind == "integer":
        column = Column(name, _integers(present), is_categorical)
    elif kind in _REAL_KINDS:
        column = Column(name, present.to_numpy(dtype=np.float64), is_categorical or kind == "boolean")
    else:
        column = Column(name, _by_frequency(name, present), is_label=True, has_units=False)
    if is_present.all():
        return column
    values = np.full(len(series), np.nan)
    values[is_present] = column.values
    return replace(column, values=values)


def _seconds(times: pd.Series, kind: str) -> np.ndarray:
    """Durations as they are, clock times from midnight, and moments and periods from the earliest."""
    if kind == "period":
        times = pd.Series(pd.PeriodIndex(times).to_timestamp())
    if kind == "time":
        durations = pd.to_timedelta(times.map(lambda time: time.replace(tzinfo=None).isoformat()))
    elif kind in _DURATION_KINDS:
        durations = pd.to_timedelta(times)
    else:
        moments = pd.to_datetime(times, utc=True)
        durations = moments - moments.min()
    return durations.dt.total_seconds().to_numpy()


def _integers(series: pd.Series) -> np.ndarray:
    """Those too large for a float to tell apart are shifted exactly, by their median."""
    values = series.to_numpy()
    if not len(values) or -_EXACT_INTEGERS < int(values.min()) <= int(values.max()) < _EXACT_INTEGERS:
        return values if values.dtype.kind in "iu" else values.astype(np.float64)
    exact = series.to_numpy(dtype=object)
    middle = np.argsort(exact.astype(np.float64))[len(exact) // 2]
    return (exact - exact[middle]).astype(np.float64)


def _by_frequency(name: str, labels: Any) -> np.ndarray:
    """Codes that follow the labels' counts, not their spelling, so that renaming labels changes nothing."""
    try:
        codes = pd.factorize(labels)[0]
    except TypeError as error:
        raise InputError(f"{name} holds values that are neither numbers nor labels: {error}") from error
    commonest_first = np.argsort(-np.bincount(codes), kind="stable")
    return np.argsort(commonest_first)[codes]


def totals_row(columns: Sequence[Column]) -> int | None:
    """The place of the last or the first row, if in half of the numeric columns it is the sum of the other rows."""
    numeric = [column.values for column in columns if not (column.is_label or column.is_time)]
    if not numeric or len(numeric[0]) <= _MIN_TOTAL_RATIO:
        return None
    for place, others in ((len(numeric[0]) - 1, slice(None, -1)), (0, slice(1, None))):
        sums = sum(_is_sum(float(values[place]), values[others]) for values in numeric)
        if 2 * sums >= len(numeric):
            return place
    return None


def _is_sum(total: float, others: np.ndarray) -> bool:
    if not np.isfinite(total) or abs(total) <= _MIN_TOTAL_RATIO * abs(float(others[0])):  # Most end here.
        return False
    parts = others[np.isfinite(others)].astype(np.float64)
    if np.abs(parts).max(initial=0) >= abs(total) / _MIN_TOTAL_RATIO:
        return False
    return bool(abs((parts / total).sum() - 1) < _TOTAL_TOLERANCE)
