"""The one rule for which columns are categorical and which are continuous.

Text and flags are categorical, and so are numbers with few, repeated values. Three kinds of number need more evidence:

- *Counts* have few values, but a histogram that rises and falls with them. They are continuous.
- A *scale*, such as age in years, has many repeated values, to which other columns respond smoothly. It is continuous.
- *Codes*, such as site numbers, have too many values to pass for categorical, but other columns differ between
  neighbouring values as much as between any two. They are categorical.

A variable with many categorical columns would make nearly every row a class of its own, so those become continuous.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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
MIN_REPEATS = 3
# With fewer rows than this for each combination of a variable's labels, their joint table is mostly noise.
_MIN_ROWS_A_COMBINATION = 5
# Strata need no joint table, and several methods take no other z. So z's labels stay until most rows are alone.
_MIN_ROWS_A_STRATUM = 2
_CONDITIONS = ("z", "given")
# A variable with more columns of repeated numbers than this is an image or a matrix of counts, and holds no codes.
_MAX_CHECKED_COLUMNS = 32
# A column is checked against that many others, or against as many as keep all of a variable's checks under a second.
_MAX_CHECKED_CELLS = 5_000_000
# A rating from 0 to 10 stays a label whatever its histogram. A longer scale does if each value has so many rows.
_MAX_RATINGS = 11
_MIN_ROWS_A_LEVEL = 5

_TO_OVERRIDE = "To decide it yourself, pass discrete= (or --discrete, --continuous)."


class Kind(Enum):
    """How a column reaches the estimators."""

    LABEL = "label"
    QUANTITY = "quantity"
    INDICATORS = "indicators"  # One-hot columns, for each of its labels but one.


def looks_discrete(levels: int, rows: int) -> bool:
    """Few values (20, or √rows up to 100), each repeated three times on average."""
    most = max(FEW_LEVELS, min(MANY_LEVELS, math.sqrt(rows)))
    return levels <= most and MIN_REPEATS * levels <= rows


def is_discrete(column: Column) -> bool:
    """By what the user declared, or else by the column's own type and values."""
    return _can_be_labels(column) and not _is_count(column)


def _can_be_labels(column: Column) -> bool:
    if column.declared is not None:
        return column.declared
    return column.is_label or looks_discrete(column.levels, column.filled)


def _is_count(column: Column) -> bool:
    """Numbers whose histogram has a shape, and whose values are too many or too rare for a table."""
    if column.declared is not None or column.is_label or column.levels <= _MAX_RATINGS:
        return False
    rarest = np.unique(column.values[~column.missing], return_counts=True)[1].min()
    if column.levels <= FEW_LEVELS and rarest >= _MIN_ROWS_A_LEVEL:
        return False
    return _has_shaped_frequencies(column)


def choose_kinds(variables: Mapping[str, Sequence[Column]]) -> tuple[dict[str, list[Kind]], list[str]]:
    """How each column of each variable is taken, and a note wherever that differs from ``is_discrete``.

    It differs for whole numbers that act as codes, and for so many discrete columns that their rows hardly repeat.
    Without a note, it also differs for many values that act as a scale, and for counts that are given.
    """
    kinds = {}
    notes = []
    for variable, columns in variables.items():
        others = _checked_against(variable, variables)
        own = [_own_kind(column, variable, others) for column in columns]
        least_rows = _MIN_ROWS_A_STRATUM if variable in _CONDITIONS else _MIN_ROWS_A_COMBINATION
        crowded = _crowded_labels(columns, own, least_rows)
        for place in crowded:
            own[place] = Kind.INDICATORS if columns[place].is_label else Kind.QUANTITY
        if crowded:
            notes.append(
                f"{len(crowded)} discrete columns of {variable} are read as numbers, because as one joint label they "
                f"would make too many rows unique. {_TO_OVERRIDE}"
            )
        for place, column in enumerate(columns):
            if own[place] is Kind.QUANTITY and place not in crowded and _acts_as_codes(column, others):
                own[place] = Kind.LABEL
                notes.append(codes_note(column))
        kinds[variable] = own
    return kinds, notes


def _own_kind(column: Column, variable: str, others: Sequence[Column]) -> Kind:
    if variable in _CONDITIONS:  # Strata are exact, and several methods take no other z.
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


def _checked_against(variable: str, variables: Mapping[str, Sequence[Column]]) -> list[Column]:
    """Columns of the other variables, evenly spaced if they are too many, since an image's first ones are blank."""
    checked = [column for column in variables[variable] if _has_many_repeated_numbers(column)]
    if not 0 < len(checked) <= _MAX_CHECKED_COLUMNS:
        return []
    affordable = max(_MAX_CHECKED_COLUMNS, _MAX_CHECKED_CELLS // sum(column.filled for column in checked))
    others: list[Column] = []
    for name, columns in variables.items():
        if name != variable:
            stride = max(1, math.ceil(2 * len(columns) / affordable))  # There are two other variables at most.
            others += columns[::stride]
    return others


def _has_many_repeated_numbers(column: Column) -> bool:
    """Only such a column can be a scale or codes."""
    if column.declared is not None or column.is_label:
        return False
    return column.levels > _MAX_RATINGS and MIN_REPEATS * column.levels <= column.filled


def codes_note(column: Column) -> str:
    return (
        f"{column.name} is taken as discrete labels: its {column.levels:,} whole numbers act as codes, since rows with "
        f"neighbouring values differ as much as any. {_TO_OVERRIDE}"
    )


def acts_as_codes(column: Column, others: Iterable[Column]) -> bool:
    """Whether a column holds codes, judged by the first few of the others."""
    return _acts_as_codes(column, islice(others, _MAX_CHECKED_COLUMNS))


def _acts_as_codes(column: Column, others: Iterable[Column]) -> bool:
    """Whether repeated whole numbers, which pass for continuous, matter to another column in no smooth way.

    Site 41 is no more like site 42 than like site 7, whereas the age of 41 is. Where the values matter to no other
    column, it makes no difference how they are taken.
    """
    if column.is_time or not _has_many_repeated_numbers(column):
        return False
    present = column.values[~column.missing]
    could_be_codes = looks_discrete(column.levels, column.filled) or (present == present.round()).all()
    if is_discrete(column) or not could_be_codes:
        return False
    return any(_response_to(column, other).is_rough for other in others)


def _acts_as_scale(column: Column, others: Iterable[Column]) -> bool:
    """Whether many numbers, which pass for labels, matter to another column and only smoothly, as ages do."""
    if column.declared is not None or column.is_label or column.levels <= FEW_LEVELS:
        return False
    responses = [_response_to(column, other) for other in others]
    if any(response.tells_neighbours_apart for response in responses):
        return False
    return any(response.is_smooth for response in responses)


# Evidence on whether the order of a column's repeated values means anything

# A column changes its kind only on evidence this strong, so that chance practically never changes it.
_PVALUE = 1e-5
# The most that one value, or one pair of them, adds to that evidence: three standard errors, squared.
_MAX_FROM_ONE = 9.0
# Pairs of arbitrary codes hold half of the variance between codes, and pairs of a scale's values nearly none.
_CODES_ROUGHNESS = 0.25
# The first step of a long-tailed count is as large as a code's. But then one trend explains this share of all steps.
_TREND_SHARE = 0.9
# Frequencies follow a shape if neighbours differ, in squares, by under this share of what any two differ by ...
_SHAPE_ROUGHNESS = 0.3
# ... and if the commonest value has so many times the rows of the rarest.
_SHAPE_RANGE = 3


def _has_shaped_frequencies(column: Column) -> bool:
    """Whether the histogram rises and falls with the values, as a count's does. That of classes is flat or ragged."""
    frequencies = np.unique(column.values[~column.missing], return_counts=True)[1]
    if frequencies.max() < _SHAPE_RANGE * frequencies.min():
        return False
    ranks = Column(column.name, frequencies).ranks  # So that a spike at zero does not hide the rest.
    return bool(np.mean(np.diff(ranks) ** 2) < _SHAPE_ROUGHNESS * 2 * ranks.var())


@dataclass(frozen=True)
class Response:
    """How the ranks of another column change with a column's values, which are paired off in order.

    Attributes:
        pvalue: For the hypothesis that they are alike at all values.
        neighbours_pvalue: For the hypothesis that they are alike within each pair.
        roughness: The share of their variance between values that lies within pairs.
        trend: The share of it that a straight line in the column's ranks explains.
    """

    pvalue: float = 1.0
    neighbours_pvalue: float = 1.0
    roughness: float = 0.0
    trend: float = 0.0

    @property
    def is_rough(self) -> bool:
        """Neighbouring values differ, and as much as any."""
        return self.tells_neighbours_apart and self.roughness > _CODES_ROUGHNESS and self.trend < _TREND_SHARE

    @property
    def is_smooth(self) -> bool:
        """Values differ, and mostly those that lie far apart."""
        return self.pvalue < _PVALUE and self.roughness < _CODES_ROUGHNESS

    @property
    def tells_neighbours_apart(self) -> bool:
        return self.neighbours_pvalue < _PVALUE


def _response_to(column: Column, other: Column) -> Response:
    """The response of ``other``, on the rows that have both.

    Within a pair of n rows, (n − 1) times the share of the ranks' variance that lies between its two values is about
    chi-square with one degree of freedom, if the two are alike.
    """
    complete = ~(column.missing | other.missing)
    ranks = other.ranks[complete]
    values = column.take(complete).codes()
    pairs = values // 2
    pair_means = _group_means(ranks, pairs)
    value_means = _group_means(ranks, values)
    within_pairs = np.bincount(pairs, (ranks - pair_means) ** 2)
    varies = within_pairs > 0
    if not varies.any():
        return Response()
    between_neighbours = np.bincount(pairs, (value_means - pair_means) ** 2)
    between_all = np.bincount(values, (value_means - ranks.mean()) ** 2)
    if not between_all.any():
        return Response()
    statistics = (np.bincount(pairs)[varies] - 1) * between_neighbours[varies] / within_pairs[varies]
    return Response(
        pvalue=_pvalue(between_all / ranks.var()),
        neighbours_pvalue=_pvalue(statistics),
        roughness=float(between_neighbours.sum() / between_all.sum()),
        trend=_explained(value_means, column.ranks[complete]),
    )


def _pvalue(statistics: np.ndarray) -> float:
    """Of chi-square statistics with one degree of freedom each."""
    return float(chdtrc(len(statistics), statistics.clip(max=_MAX_FROM_ONE).sum()))


def _explained(target: np.ndarray, predictor: np.ndarray) -> float:
    """The squared correlation, or 0 if either is constant."""
    variances = target.var() * predictor.var()
    if variances == 0:
        return 0.0
    return float(np.mean((target - target.mean()) * predictor) ** 2 / variances)


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group."""
    return (np.bincount(groups, values) / np.bincount(groups))[groups]
