"""A z that fixes x or y, as far as the rows can tell.

Nothing is then left to depend given z. But no model removes z exactly, and what it leaves of x and of y is one function
of z in both, which looks like strong dependence. Slight noise is another matter: it can be tested like any other, so
the checks here tell a regression's error from noise, and not a small residual from a large one.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from depbench.core.discreteness import MIN_REPEATS
from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.diagnostics.repeats import REPEATED_ROWS
from depbench.estimators.diagnostics.saturation import CHECKED_ROWS, FAR_NEIGHBOUR, SATURATED, near_and_far, views
from depbench.estimators.preprocessing import ranks

# Of the share of a column's spread that a smooth function of z leaves. Rounding to two decimals leaves less.
FIXED_BY_Z = Doubt(
    "fixed-by-z",
    "z fixes {variables} as far as these rows can tell: what it leaves looks like rounding or a regression's error, "
    "and not like noise. Any dependence that is read given z may come from that error.",
    threshold=0.02,
)
# Neighbours in z that differ by under this share of what any two rows do, are equal but for the steps of a function.
_EQUAL_NEIGHBOURS = 0.01
# However few the rows, one step parts so many of them from their nearest neighbour.
_ONE_STEP = 2
# A rare label gives few gaps to go by. So it must part so many pairs, and a ratio be low by so many standard errors.
_MIN_UNEQUAL_PAIRS = 20
_STANDARD_ERRORS = 2

# The smooth function is a cubic spline in each column, plus products of pairs, while z has at most so many columns.
_SMOOTH_COLUMNS = 10
# A value is far if it lies beyond these quantiles by more than they span.
_BULK = (0.05, 0.95)
# With fewer rows for each feature, a close fit says little.
_ROWS_PER_FEATURE = 3


class _Neighbourhood(NamedTuple):
    """The ratio of gaps below which it shows a function; and each row's nearest neighbour in z, and its far one."""

    ratio: float
    near: np.ndarray
    far: np.ndarray


class _Columns(NamedTuple):
    ranks: np.ndarray
    labels: np.ndarray

    def gaps(self, partners: np.ndarray) -> np.ndarray:
        """(rows, columns): how far each row is from its partner, in ranks, or as 1 for another label."""
        return np.hstack([np.abs(self.ranks - self.ranks[partners]), self.labels != self.labels[partners]])


def blame_condition(result: Estimate, data: Samples, random: Random) -> Estimate:
    """If z fixes a variable, name that cause, and not that x is then a function of y, or that their pairs repeat."""
    doubt = _fixed_by_levels(data) or fixed_by_z(data, random)
    if doubt is None:
        return result
    result = result.without(SATURATED.code, REPEATED_ROWS.code)
    return result if result.value == 0 else result.doubted(doubt)


def is_fixed_by_z(variable: Variable, z: Variable, explained: float, random: Random) -> bool:
    """Whether z leaves nothing of one variable, of which a regression has ``explained`` a share.

    The search for a function of a continuous z is spared unless that share is large. A smooth fit leaves more of a
    categorical variable, along its edges.
    """
    if _is_fixed_by_levels(variable, z):
        return True
    if explained < (0.7 if variable.is_discrete else 0.9):
        return False
    return fixed_by_z(Samples(variable, Variable.of_numbers(variable.continuous[:, :0]), z), random) is not None


def _fixed_by_levels(data: Samples) -> Doubt | None:
    """Is x, or y, constant within each level of z's discrete columns?"""
    if data.z.discrete.shape[1] == 0:
        return None
    levels = data.z.codes()
    return naming_fixed(_is_constant_within(data.x, levels), _is_constant_within(data.y, levels))


def _is_fixed_by_levels(variable: Variable, z: Variable) -> bool:
    """By z's discrete columns together, or by one. Levels that hardly repeat would fix anything, and do not count."""
    if z.discrete.shape[1] == 0:
        return False
    candidates = [z.codes(), *z.discrete.T]
    repeated = (levels for levels in candidates if MIN_REPEATS * len(levels.unique()) <= len(levels))
    return any(_is_constant_within(variable, levels) for levels in repeated)


def _is_constant_within(variable: Variable, levels: Tensor) -> bool:
    order = levels.argsort()
    columns = variable.columns()[order]
    changes = (columns[1:] != columns[:-1]).any(1)
    return not (changes & (levels[order[1:]] == levels[order[:-1]])).any()


def naming_fixed(is_x_fixed: bool, is_y_fixed: bool) -> Doubt | None:
    """The doubt, if z fixes either variable."""
    names = [name for name, is_fixed in (("x", is_x_fixed), ("y", is_y_fixed)) if is_fixed]
    return FIXED_BY_Z.when(bool(names), variables=" and ".join(names))


def fixed_by_z(data: Samples, random: Random) -> Doubt | None:
    """Is every column of x, or of y, a function of a continuous z, as far as the rows resolve?"""
    if data.z.is_discrete or len(data) < 2 * FAR_NEIGHBOUR:
        return None
    part = data.take(random.permutation(len(data))[:CHECKED_ROWS])
    part = part.take(_ordinary_rows(part))
    if part.z.is_discrete or len(part) <= FAR_NEIGHBOUR:
        return None
    neighbourhoods = _neighbourhoods(part.z, random)
    bases = [_smooth_basis(part.z, knots) for knots in (4, 9)]
    return naming_fixed(_is_fixed(part.x, neighbourhoods, bases), _is_fixed(part.y, neighbourhoods, bases))


def _ordinary_rows(data: Samples) -> Tensor:
    """A regression would chase a far value, and leave a smooth function of z on all other rows."""
    numbers = torch.cat([data.x.continuous, data.y.continuous, data.z.continuous], 1)
    low, high = numbers.sort(0).values[[int(share * len(data)) for share in _BULK]]
    span = high - low
    is_far = ((numbers < low - span) | (numbers > high + span)) & (span > 0)
    # With many columns most rows may hold some far value, and then none is left out.
    is_ordinary = ~is_far.any(1)
    if 2 * is_ordinary.sum() < len(data):
        is_ordinary[:] = True
    return is_ordinary.nonzero()[:, 0]


def _is_fixed(variable: Variable, neighbourhoods: list[_Neighbourhood], bases: list[np.ndarray]) -> bool:
    """Regression shows a smooth function of many columns of z, and neighbours show any function of a few."""
    numbers = variable.continuous.double().cpu().numpy()
    labels = variable.discrete.cpu().numpy()
    coarse, residuals = (numbers - basis @ (basis.T @ numbers) for basis in bases)
    fixed = np.concatenate([_is_fitted(numbers, coarse, residuals), np.zeros(labels.shape[1], dtype=bool)])

    values = _Columns(rankdata(numbers, axis=0), labels)
    left = _Columns(rankdata(residuals, axis=0), labels)
    any_two = values.gaps(np.roll(np.arange(len(numbers)), 1))  # The rows are in random order.
    varies_enough = np.count_nonzero(any_two, axis=0) >= _MIN_UNEQUAL_PAIRS
    for neighbourhood in neighbourhoods:
        gaps = values.gaps(neighbourhood.near)
        is_equal = (np.median(gaps, axis=0) == 0) & (gaps.sum(0) <= _ONE_STEP + _EQUAL_NEIGHBOURS * any_two.sum(0))
        # Slight noise on a steep trend passes the first test too, but what the regression leaves of it does not.
        closes_in = _closes_in(values, neighbourhood) & _closes_in(left, neighbourhood)
        fixed |= varies_enough & (is_equal | closes_in)
    return variable.width > 0 and bool(fixed.all())


def _is_fitted(numbers: np.ndarray, coarse: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each column, whether nearly nothing is left, and that is no noise.

    Noise, however slight, is as large beside a fine spline as beside a coarse one, and larger than the rounding.
    """
    spread = np.median(np.abs(numbers - np.median(numbers, axis=0)), axis=0)
    left = np.median(np.abs(residuals), axis=0)
    is_misfit = left < 0.7 * np.median(np.abs(coarse), axis=0)
    is_rounding = left < np.maximum([0.3 * _grid_step(column) for column in numbers.T], 1e-7 * spread)
    return (left < FIXED_BY_Z.limit * spread) & (is_misfit | is_rounding)


def _grid_step(column: np.ndarray) -> float:
    """The step to which the values were rounded, or 0 if they lie on no grid."""
    gaps = np.sort(np.diff(np.unique(column)))[:50]
    multiples = gaps / gaps[0]
    return float(gaps[0]) if np.abs(multiples - multiples.round()).max() < 0.1 else 0.0


def _closes_in(columns: _Columns, neighbourhood: _Neighbourhood) -> np.ndarray:
    """For each column, whether the nearest neighbour is clearly closer than the far one, as under a function."""
    margins = neighbourhood.ratio * columns.gaps(neighbourhood.far) - columns.gaps(neighbourhood.near)
    return margins.mean(0) > _STANDARD_ERRORS * margins.std(0) / math.sqrt(len(margins))


def _neighbourhoods(z: Variable, random: Random) -> list[_Neighbourhood]:
    """One for each view of z's numbers. A row's neighbours share its labels of z, if enough rows do."""
    places = ranks(z.continuous, random).cpu().numpy()
    # A step between levels that is longer than any way within one.
    levels = z.codes().cpu().numpy()[:, None] * places.size
    return [_Neighbourhood(ratio, *near_and_far(np.hstack([view, levels])).T) for view, ratio in views(places)]


def _smooth_basis(z: Variable, knots: int) -> np.ndarray:
    """Orthonormal functions of z's numbers, shape (rows, k): as many of the kinds above as the rows can bear."""
    numbers = z.continuous.double().cpu().numpy()
    numbers = numbers / np.abs(numbers).max(0)
    rows, width = numbers.shape
    blocks = [numbers]
    if width <= _SMOOTH_COLUMNS:
        first, second = np.triu_indices(width)
        hinges = np.maximum(numbers[:, None] - np.quantile(numbers, np.linspace(0.05, 0.95, knots), axis=0), 0)
        blocks += [numbers[:, first] * numbers[:, second], numbers**3, hinges.reshape(rows, -1) ** 3]
    features = np.ones((rows, 1))
    for block in blocks:
        if _ROWS_PER_FEATURE * (features.shape[1] + block.shape[1]) <= rows:
            features = np.hstack([features, block])
    return np.linalg.qr(features).Q
