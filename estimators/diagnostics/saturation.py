"""Signs that the true value is infinite, or far beyond what these rows can show.

- One variable is a function of the other, which makes chi2 and mi infinite. Under noise, a row's nearest neighbour in x
  is hardly closer in y than its twelfth is. Under a function it is much closer.
- Both variables reach their extremes together more often than a Gaussian copula would. Much of chi2 lies on such rows,
  and a sample holds few of them. With tail dependence chi2 is infinite, though mi need not be.
- Most of a value of chi2 comes from a model's tails, where no rows can confirm it.

The first two checks assume independent rows, so with groups they look at one row of each.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import binom, multivariate_normal, norm, poisson
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.diagnostics.groups import some_columns
from depbench.estimators.groups import one_row_per_group
from depbench.estimators.preprocessing import normal_scores, ranks

# The threshold is the nearest neighbour's gap over the far one's, in one column: 0.1 for a function, 1 for noise.
SATURATED = Doubt(
    "saturated",
    "The estimate is saturated: one variable is a function of the other as far as these rows can tell, "
    "so the true value may be infinite.",
    threshold=0.4,
)
# In several columns the nearest neighbour is itself further off, so a function gives a larger ratio.
_JOINT_RATIO = 0.55

FAR_NEIGHBOUR = 12
# These bound the time. Beyond a few columns together no neighbour is near in any case.
CHECKED_ROWS = 2000
_JOINT_COLUMNS = 4
_SINGLE_COLUMNS = 16
_TARGET_COLUMNS = 128

# Both thresholds are the chance that Gaussian data have so many rows extreme on both variables.
HEAVY_TAILS = Doubt(
    "heavy-tails",
    "The estimate is saturated: both variables have heavy tails and reach their extremes together, "
    "so the true value may be infinite.",
    threshold=1e-3,
)
JOINT_EXTREMES = Doubt(
    "joint-extremes",
    "Both variables reach their extremes together, where the learned model has few rows to go by. "
    "The true value may be far larger, or infinite.",
    threshold=1e-3,
)

# The threshold is a share of the value.
EXTRAPOLATED = Doubt(
    "extrapolated",
    "The estimate is saturated: held-out rows confirm {confirmed:.3g}, and the other {extrapolated:.3g} "
    "is extrapolated from the model's tails.",
    threshold=0.5,
)

# A tail is this share of a column, or of a whole variable, but holds enough rows to count. Fewer rows have no tail.
_COLUMN_TAIL = 0.03
_SIDE_TAIL = 0.02
_TAIL_ROWS = 25
_MIN_ROWS = 200
# A column is heavy if its far quantile of sizes, over its middle one, is so many times a Gaussian's.
_FAR_QUANTILE = 0.985
_MIDDLE_QUANTILE = 0.6
_HEAVY = 4 / 3
# On many rows a slight excess is significant, yet harmless: it must also be so many times the Gaussian's rate.
_MIN_EXCESS = 1.5
# Tail dependence shows among this share of the lowest or highest values of two columns, given so many rows.
_CORNER = 0.01
_MIN_CORNER_ROWS = 2000
# It counts if this share of one column's extremes are the other's too, and so many times a Gaussian's share.
_MIN_SHARED = 0.25
_MIN_CORNER_EXCESS = 1.25
# Enough Gaussian rows to count a joint tail of 0.04%.
_SIMULATED_ROWS = 40_000
# SciPy refuses a singular covariance.
_MAX_CORRELATION = 0.999


def saturation(data: Samples, random: Random) -> Doubt | None:
    """Is a continuous column a function of the other variable, as far as the rows show?"""
    data = one_row_per_group(data, random)
    if data.x.is_discrete or data.y.is_discrete or len(data) < 2 * FAR_NEIGHBOUR:
        return None
    rows = random.permutation(len(data))[:CHECKED_ROWS]
    x = ranks(some_columns(data.x.continuous, _TARGET_COLUMNS)[rows], random).cpu().numpy()
    y = ranks(some_columns(data.y.continuous, _TARGET_COLUMNS)[rows], random).cpu().numpy()
    return SATURATED.when(_fixes_a_column(x, y) or _fixes_a_column(y, x))


def _fixes_a_column(source: np.ndarray, target: np.ndarray) -> bool:
    for view, ratio in views(source):
        gaps = np.abs(target[near_and_far(view)] - target[:, None])
        near, far = np.median(gaps, axis=0)
        if (near < ratio * far).any():
            return True
    return False


def views(source: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The first columns together, then each alone; each with the ratio of gaps below which it shows a function."""
    if source.shape[1] > 1:
        yield source[:, :_JOINT_COLUMNS], _JOINT_RATIO
    for column in source.T[:_SINGLE_COLUMNS]:
        yield column[:, None], SATURATED.limit


def near_and_far(view: np.ndarray) -> np.ndarray:
    """The row numbers of each row's nearest neighbour and of its far one, shape (n, 2). No two rows may tie."""
    _, neighbours = KDTree(view).query(view, k=[2, FAR_NEIGHBOUR + 1])  # The first is the row itself.
    return neighbours


def mostly_extrapolated(value: float, confirmed: float, negligible: float = 0.05) -> Doubt | None:
    """Is most of this chi2 beyond the held-out bound ``confirmed``?"""
    extrapolated = value - confirmed
    is_most = extrapolated > max(negligible, EXTRAPOLATED.limit * value)
    return EXTRAPOLATED.when(is_most, confirmed=confirmed, extrapolated=extrapolated)


def shared_heavy_tails(data: Samples, random: Random) -> Doubt | None:
    """Do heavy-tailed variables reach their extremes together? Then chi2 is infinite, though mi need not be."""
    data = one_row_per_group(data, random)
    rows = len(data)
    if data.x.is_discrete or data.y.is_discrete or rows < _MIN_ROWS:
        return None
    x = _heaviest_column(data.x.continuous)
    y = _heaviest_column(data.y.continuous)
    if x is None or y is None:
        return None

    scores = normal_scores(torch.stack([x, y], 1), random)
    edge = norm.isf(max(_COLUMN_TAIL, _TAIL_ROWS / rows) / 2)
    together = int((scores.abs() > edge).all(1).sum())
    # Heavy margins alone are harmless, so compare with the Gaussian copula of the same correlation.
    rho = min(_MAX_CORRELATION, abs(float(scores.prod(1).mean())))
    expected = 2 * rows * (_gaussian_corner(rho, edge) + _gaussian_corner(-rho, edge))
    return HEAVY_TAILS.if_below(poisson.sf(together - 1, expected))


def _gaussian_corner(rho: float, edge: float) -> float:
    """P(x < −edge, y < −edge) for standard normals with this correlation."""
    return multivariate_normal(cov=[[1, rho], [rho, 1]], seed=0).cdf([-edge, -edge])


def _heaviest_column(columns: Tensor) -> Tensor | None:
    sizes = (columns - columns.median(0).values).abs().sort(0).values
    far = sizes[math.floor(_FAR_QUANTILE * len(sizes))]
    middle = sizes[math.floor(_MIDDLE_QUANTILE * len(sizes))]
    heaviness = (far / middle).nan_to_num(0, 0)
    gaussian = norm.ppf((1 + _FAR_QUANTILE) / 2) / norm.ppf((1 + _MIDDLE_QUANTILE) / 2)
    if heaviness.max() > _HEAVY * gaussian:
        return columns[:, heaviness.argmax()]
    return None


def shared_extremes(data: Samples, random: Random, max_width: int = 24) -> Doubt | None:
    """Do x and y reach their extremes together, whatever their margins? Then chi2 may be infinite.

    The check simulates a Gaussian of all their columns, which beyond ``max_width`` would take seconds.
    """
    data = one_row_per_group(data, random)
    if data.x.is_discrete or data.y.is_discrete or data.x.width + data.y.width > max_width:
        return None
    x = normal_scores(data.x.continuous, random)
    y = normal_scores(data.y.continuous, random)
    return _joint_extremes(x, y, random) or _shared_corner(x, y)


def _joint_extremes(x: Tensor, y: Tensor, random: Random) -> Doubt | None:
    """Are both variables far out on the same rows, more often than their correlations explain?

    It takes normal scores (n, columns), so no change of margins hides it.
    """
    scores = torch.cat([x, y], 1).double()
    rows = len(scores)
    if rows < _MIN_ROWS:
        return None
    tail = max(_SIDE_TAIL, _TAIL_ROWS / rows)

    variances, axes = torch.linalg.eigh(scores.T @ scores / rows)
    root = axes * variances.clamp(min=0).sqrt()
    gaussian = random.normal(_SIMULATED_ROWS, len(variances)).double() @ root.T
    seen = _share_in_both_tails(scores, x.shape[1], tail)
    expected = max(tail**2, _share_in_both_tails(gaussian, x.shape[1], tail))
    if seen <= _MIN_EXCESS * expected:
        return None
    return JOINT_EXTREMES.if_below(poisson.sf(round(rows * seen) - 1, rows * expected))


def _shared_corner(x: Tensor, y: Tensor) -> Doubt | None:
    """Do the two most correlated columns of these normal scores have tail dependence? Then chi2 is infinite.

    A skewed copula has it in one corner alone, which a count over all tails together hides.
    """
    rows = len(x)
    if rows < _MIN_CORNER_ROWS:
        return None
    correlations = x.T @ y / rows
    x_place, y_place = divmod(int(correlations.abs().argmax()), y.shape[1])
    rho = correlations[x_place, y_place]
    pair = torch.stack([x[:, x_place], rho.sign() * y[:, y_place]], 1)
    tail = max(_CORNER, _TAIL_ROWS / rows)
    edge = norm.isf(tail)
    together = max(int((pair > edge).all(1).sum()), int((pair < -edge).all(1).sum()))
    expected = _gaussian_corner(min(_MAX_CORRELATION, abs(float(rho))), edge) / tail
    extremes = round(tail * rows)
    if together < extremes * max(_MIN_SHARED, _MIN_CORNER_EXCESS * expected):
        return None
    return JOINT_EXTREMES.if_below(2 * binom.sf(together - 1, extremes, expected))


def _share_in_both_tails(scores: Tensor, x_width: int, tail: float) -> float:
    radii = torch.stack([variable.square().sum(1) for variable in scores.tensor_split([x_width], 1)])
    edges = radii.kthvalue(round((1 - tail) * len(scores)), dim=1, keepdim=True).values
    return float((radii > edges).all(0).double().mean())
