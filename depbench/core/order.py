"""Evidence on whether the order of a column's repeated values means anything."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from depbench.core.columns import Column

# A column changes its kind only on evidence this strong, so that chance practically never changes it.
_PVALUE = 1e-5
# The most that one value, or one pair of them, adds to that evidence: three standard errors, squared.
_MOST_FROM_ONE = 9.0
# Pairs of arbitrary codes hold half of the variance between codes, and pairs of a quantity's values nearly none.
_CODES_ROUGHNESS = 0.25
# The first step of a long-tailed count is as large as a code's. But then one trend explains this share of all steps.
_TREND_SHARE = 0.9
# Frequencies follow a shape if neighbours differ, in squares, by under this share of what any two differ by ...
_SHAPE_ROUGHNESS = 0.3
# ... and if the commonest value has so many times the rows of the rarest.
_SHAPE_RANGE = 3


def has_shaped_frequencies(column: Column) -> bool:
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


def response_to(column: Column, other: Column) -> Response:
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
    return float(chdtrc(len(statistics), statistics.clip(max=_MOST_FROM_ONE).sum()))


def _explained(target: np.ndarray, predictor: np.ndarray) -> float:
    """The squared correlation, or 0 if either is constant."""
    variances = target.var() * predictor.var()
    if variances == 0:
        return 0.0
    return float(np.mean((target - target.mean()) * predictor) ** 2 / variances)


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group."""
    return (np.bincount(groups, values) / np.bincount(groups))[groups]
