"""What size of effect a test that found nothing rules out."""

import math

import torch
from scipy.special import chdtri, chndtrinc
from torch import Tensor

from depbench.core.samples import Samples, Variable, level_count
from depbench.measurement.findings import LEVEL

# An effect is ruled out if the test would have found it this often.
POWER = 0.95
# The test spends its level on many shapes of dependence, and at least this share of it on a straight line.
_LINE_SHARE = 0.1
# Each continuous column that is given costs about this many rows, for the curve that is fitted to it.
_ROWS_A_CONDITION = 10


def ruled_out_correlation(data: Samples, groups: Tensor | None, serial: bool, tests: int) -> float | None:
    """The least correlation between one column of each side that the test finds with ``POWER``, or None if none.

    A score on n rows is noncentral chi-square with λ = n·ρ²/(1 − ρ²). Where its variance is read from the data, as
    given z or with dependent rows, λ = n·ρ²/(1 + 2ρ²). For labels, ρ is the correlation that has the same chi2.

    Args:
        tests: How many tests shared the level.
    """
    level = LEVEL * _LINE_SHARE / (tests * data.x.width * data.y.width)
    freedom = _freedom(data.x) * _freedom(data.y)
    needed = float(chndtrinc(chdtri(freedom, level), freedom, 1 - POWER))
    rows = _independent_rows(data, groups, serial)
    if rows <= 3 * needed:  # The second formula then passes 1, and the first no longer holds.
        return None
    if data.z.width == 0 and groups is None and not serial:
        return math.sqrt(needed / (rows + needed))
    return math.sqrt(needed / (rows - 2 * needed))


def _freedom(side: Variable) -> int:
    """Of the side's column with most: one for numbers, which have an order, and for text one less than its labels."""
    texts = side.discrete[:, side.discrete_values[0].isnan()]
    return max([1, *(level_count(codes) - 1 for codes in texts.T)])


def _independent_rows(data: Samples, groups: Tensor | None, serial: bool) -> float:
    """At worst, a group is worth one row. For a time order it is Bartlett's n(1 − ab)/(1 + ab)."""
    rows: float = len(data) - level_count(data.z.codes()) - _ROWS_A_CONDITION * data.z.continuous.shape[1]
    if serial:
        shared = _persistence(data.x) * _persistence(data.y)
        rows *= (1 - shared) / (1 + shared)
    if groups is not None:
        rows = min(rows, level_count(groups))
    return rows


def _persistence(side: Variable) -> float:
    """The largest correlation of a column with itself one row on, and at least 0."""
    largest = 0.0
    for column in (*side.continuous.T, *side.discrete.T):
        lagged = torch.stack([column[1:], column[:-1]]).double()
        largest = max(largest, float(lagged.corrcoef()[0, 1].nan_to_num()))
    return largest
