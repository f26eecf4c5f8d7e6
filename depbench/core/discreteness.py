"""The one rule for which columns are labels and which are quantities."""

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from depbench.core.columns import Column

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
# Whole numbers become labels only on evidence this strong, so that a real quantity practically never does.
_CODES_PVALUE = 1e-5
# The most that one pair of neighbouring values adds to that evidence: three standard errors, squared.
_MOST_FROM_ONE_PAIR = 9.0
# Pairs of arbitrary codes hold half of the variance between codes, and pairs of a quantity's values nearly none.
_CODES_ROUGHNESS = 0.25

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
    if column.declared is not None:
        return column.declared
    return column.is_label or looks_discrete(column.levels, column.filled)


def choose_kinds(sides: Mapping[str, Sequence[Column]]) -> tuple[dict[str, list[Kind]], list[str]]:
    """How each column of each side is taken, and a note wherever that differs from ``is_discrete``.

    It differs for whole numbers that act as codes, and for so many discrete columns that their rows hardly repeat.
    """
    kinds = {}
    notes = []
    for side, columns in sides.items():
        own = [Kind.LABEL if is_discrete(column) else Kind.QUANTITY for column in columns]
        least_rows = _LEAST_ROWS_A_STRATUM if side in _CONDITIONS else _LEAST_ROWS_A_COMBINATION
        crowded = _crowded_labels(columns, least_rows)
        for place in crowded:
            own[place] = Kind.INDICATORS if columns[place].is_label else Kind.QUANTITY
        if crowded:
            notes.append(
                f"{len(crowded)} discrete columns of {side} are read as numbers, because as one joint label they "
                f"would make too many rows unique. {_TO_OVERRIDE}"
            )
        for place in _codes_among(side, sides):
            own[place] = Kind.LABEL
            notes.append(codes_note(columns[place]))
        kinds[side] = own
    return kinds, notes


def _crowded_labels(columns: Sequence[Column], least_rows: int) -> list[int]:
    """The places of ratings and flags, if their combinations have fewer than ``least_rows`` rows on average."""
    places = []
    for place, column in enumerate(columns):
        if column.declared is None and column.levels > 1 and looks_discrete(column.levels, len(column.values)):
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


def _codes_among(side: str, sides: Mapping[str, Sequence[Column]]) -> list[int]:
    """The places of a side's columns that act as codes towards the other sides."""
    if len(sides[side]) > _MOST_CHECKED_COLUMNS:
        return []
    others: list[Column] = []
    for name, columns in sides.items():
        if name != side:
            others += columns[:_MOST_CHECKED_COLUMNS]
    return [place for place, column in enumerate(sides[side]) if acts_as_codes(column, others)]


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
    if is_discrete(column) or (present != present.round()).any():
        return False
    return any(_is_rough(column, other) for other in islice(others, 2 * _MOST_CHECKED_COLUMNS))


def _is_rough(column: Column, other: Column) -> bool:
    """Do the ranks of ``other`` differ between neighbouring values of ``column``, and as much as between any?

    The values are paired off in order. Within a pair of n rows, (n − 1) times the share of the ranks' variance that
    lies between its two values is about chi-square with one degree of freedom, if the two are alike.
    """
    complete = ~(column.missing | other.missing)
    ranks = other.ranks[complete]
    values = column.take(complete).codes()
    pairs = values // 2
    pair_means = _group_means(ranks, pairs)
    value_means = _group_means(ranks, values)
    within_pairs = np.bincount(pairs, (ranks - pair_means) ** 2)
    between_values = np.bincount(pairs, (value_means - pair_means) ** 2)
    varies = within_pairs > 0
    if not varies.any():
        return False
    statistics = (np.bincount(pairs)[varies] - 1) * between_values[varies] / within_pairs[varies]
    pvalue = chdtrc(varies.sum(), statistics.clip(max=_MOST_FROM_ONE_PAIR).sum())
    between_all = ((value_means - ranks.mean()) ** 2).sum()
    return bool(pvalue < _CODES_PVALUE and between_values.sum() > _CODES_ROUGHNESS * between_all)


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group."""
    return (np.bincount(groups, values) / np.bincount(groups))[groups]
