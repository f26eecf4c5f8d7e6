"""The one rule for which columns are labels and which are quantities."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import islice

import numpy as np
import pandas as pd

from depbench.core.columns import Column
from depbench.core.order import Response, has_shaped_frequencies, response_to

# Numbers are labels if there are at most FEW_LEVELS of them, or up to √rows but never more than MANY_LEVELS ...
FEW_LEVELS = 20
MANY_LEVELS = 100
# ... and if each occurs this often on average.
LEAST_REPEATS = 3
# With fewer rows than this for each combination of a side's labels, their joint table is mostly noise.
_LEAST_ROWS_A_COMBINATION = 5
# Strata need no joint table, and several methods take no other z. So z's labels stay until most rows are alone.
_LEAST_ROWS_A_STRATUM = 2
_CONDITIONS = ("z", "given")
# A side with more columns than this is an image or an embedding, and holds no codes. Codes are checked against as many.
_MOST_CHECKED_COLUMNS = 16
# A rating from 0 to 10 stays a label whatever its histogram. A longer scale does if each value has so many rows.
_MOST_RATINGS = 11
_LEAST_ROWS_A_LEVEL = 5

_TO_OVERRIDE = "To decide it yourself, pass discrete= (or --discrete, --continuous)."


class Kind(Enum):
    """How a column reaches the estimators."""

    LABEL = "label"
    QUANTITY = "quantity"
    INDICATORS = "indicators"  # A quantity that is 0 or 1, for each of its labels but one.


def looks_discrete(levels: int, rows: int) -> bool:
    """Few values (20, or √rows up to 100), each repeated three times on average."""
    most = max(FEW_LEVELS, min(MANY_LEVELS, math.sqrt(rows)))
    return levels <= most and LEAST_REPEATS * levels <= rows


def is_discrete(column: Column) -> bool:
    """By what the user declared, or else by the column's own type and values."""
    return _can_be_labels(column) and not _is_count(column)


def _can_be_labels(column: Column) -> bool:
    if column.declared is not None:
        return column.declared
    return column.is_label or looks_discrete(column.levels, column.filled)


def _is_count(column: Column) -> bool:
    """Numbers whose histogram has a shape, and whose values are too many or too rare for a table."""
    if column.declared is not None or column.is_label or column.levels <= _MOST_RATINGS:
        return False
    rarest = np.unique(column.values[~column.missing], return_counts=True)[1].min()
    if column.levels <= FEW_LEVELS and rarest >= _LEAST_ROWS_A_LEVEL:
        return False
    return has_shaped_frequencies(column)


def choose_kinds(sides: Mapping[str, Sequence[Column]]) -> tuple[dict[str, list[Kind]], list[str]]:
    """How each column of each side is taken, and a note wherever that differs from ``is_discrete``.

    It differs for whole numbers that act as codes, and for so many discrete columns that their rows hardly repeat.
    Without a note, it also differs for many values that act as a scale, and for counts that are given.
    """
    kinds = {}
    notes = []
    for side, columns in sides.items():
        others = _checked_against(side, sides)
        own = [_own_kind(column, side, others) for column in columns]
        least_rows = _LEAST_ROWS_A_STRATUM if side in _CONDITIONS else _LEAST_ROWS_A_COMBINATION
        crowded = _crowded_labels(columns, own, least_rows)
        for place in crowded:
            own[place] = Kind.INDICATORS if columns[place].is_label else Kind.QUANTITY
        if crowded:
            notes.append(
                f"{len(crowded)} discrete columns of {side} are read as numbers, because as one joint label they "
                f"would make too many rows unique. {_TO_OVERRIDE}"
            )
        for place, column in enumerate(columns):
            if own[place] is Kind.QUANTITY and place not in crowded and acts_as_codes(column, others):
                own[place] = Kind.LABEL
                notes.append(codes_note(column))
        kinds[side] = own
    return kinds, notes


def _own_kind(column: Column, side: str, others: Sequence[Column]) -> Kind:
    if side in _CONDITIONS:  # Strata are exact, and several methods take no other z.
        is_label = _can_be_labels(column)
    else:
        is_label = is_discrete(column) and not _acts_as_scale(column, others)
    return Kind.LABEL if is_label else Kind.QUANTITY


def _crowded_labels(columns: Sequence[Column], kinds: Sequence[Kind], least_rows: int) -> list[int]:
    """The places of ratings and flags, if their combinations have fewer than ``least_rows`` rows on average."""
    places = []
    for place, column in enumerate(columns):
        is_undeclared_label = kinds[place] is Kind.LABEL and column.declared is None
        if is_undeclared_label and column.levels > 1 and looks_discrete(column.levels, len(column.values)):
            places.append(place)
    if len(places) < 2:
        return []
    rows = len(columns[0].values)
    most = max(FEW_LEVELS, rows / least_rows)
    joint = np.zeros(rows, dtype=np.int64)
    for place in places:
        joint, combinations = pd.factorize(joint * columns[place].levels + columns[place].codes())
        if len(combinations) > most:
            return places
    return []


def _checked_against(side: str, sides: Mapping[str, Sequence[Column]]) -> list[Column]:
    """Columns of the other sides, evenly spaced, since an image's first ones are blank. None for a wide side."""
    if len(sides[side]) > _MOST_CHECKED_COLUMNS:
        return []
    others: list[Column] = []
    for name, columns in sides.items():
        if name != side:
            stride = max(1, math.ceil(len(columns) / _MOST_CHECKED_COLUMNS))
            others += columns[::stride]
    return others


def codes_note(column: Column) -> str:
    return (
        f"{column.name} is taken as discrete labels: its {column.levels:,} whole numbers act as codes, since rows with "
        f"neighbouring values differ as much as any. {_TO_OVERRIDE}"
    )


def acts_as_codes(column: Column, others: Iterable[Column]) -> bool:
    """Whether repeated whole numbers, which pass for a quantity, matter to another column in no smooth way.

    Site 41 is no more like site 42 than like site 7, whereas the age of 41 is. Where the values matter to no other
    column, it makes no difference how they are taken.
    """
    if column.declared is not None or column.is_time or LEAST_REPEATS * column.levels > column.filled:
        return False
    present = column.values[~column.missing]
    could_be_codes = looks_discrete(column.levels, column.filled) or (present == present.round()).all()
    if is_discrete(column) or not could_be_codes:
        return False
    return any(response.is_rough for response in _responses(column, others))


def _acts_as_scale(column: Column, others: Iterable[Column]) -> bool:
    """Whether many numbers, which pass for labels, matter to another column and only smoothly, as ages do."""
    if column.declared is not None or column.is_label or column.levels <= FEW_LEVELS:
        return False
    responses = list(_responses(column, others))
    if any(response.tells_neighbours_apart for response in responses):
        return False
    return any(response.is_smooth for response in responses)


def _responses(column: Column, others: Iterable[Column]) -> Iterator[Response]:
    return (response_to(column, other) for other in islice(others, 2 * _MOST_CHECKED_COLUMNS))
