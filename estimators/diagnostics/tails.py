"""Sides that reach their extremes together. Much of chi2 lies on such rows, and a sample holds few of them."""

import math

import torch
from scipy.stats import binom, multivariate_normal, norm, poisson
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.transforms import normal_scores

# Both thresholds are of the chance that Gaussian data have so many rows extreme on both sides.
HEAVY_TAILS = Doubt(
    "heavy-tails",
    "The estimate is saturated: both sides have heavy tails and reach their extremes together, "
    "so the true value may be infinite.",
    threshold=1e-3,
)
JOINT_EXTREMES = Doubt(
    "joint-extremes",
    "Both sides reach their extremes together, where the learned model has few rows to go by. "
    "The true value may be far larger, or infinite.",
    threshold=1e-3,
)

# A tail is this share of a column, or of a whole side, but holds enough rows to count. Fewer rows have no tail.
_COLUMN_TAIL = 0.03
_SIDE_TAIL = 0.02
_TAIL_ROWS = 25
_LEAST_ROWS = 200
# A column is heavy if its far quantile of sizes, over its middle one, is so many times a Gaussian's.
_FAR_QUANTILE = 0.985
_MIDDLE_QUANTILE = 0.6
_HEAVY = 4 / 3
# On many rows a slight excess is significant, yet harmless: it must also be so many times the Gaussian's rate.
_LEAST_EXCESS = 1.5
# Tail dependence shows among this share of the lowest or highest values of two columns, given so many rows.
_CORNER = 0.01
_LEAST_CORNER_ROWS = 2000
# It counts if this share of one column's extremes are the other's too, and so many times a Gaussian's share.
_LEAST_SHARED = 0.25
_LEAST_CORNER_EXCESS = 1.25
# Enough Gaussian rows to count a joint tail of 0.04%.
_SIMULATED_ROWS = 40_000
# SciPy refuses a singular covariance.
_MAX_CORRELATION = 0.999


def shared_heavy_tails(data: Samples, random: Random) -> Doubt | None:
    """Do heavy-tailed sides reach their extremes together? Then chi2 is infinite, though mi need not be."""
    rows = len(data)
    if data.x.is_discrete or data.y.is_discrete or rows < _LEAST_ROWS:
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


def joint_extremes(x: Tensor, y: Tensor, random: Random) -> Doubt | None:
    """Are both sides far out on the same rows, more often than their correlations explain?

    It takes normal scores (n, columns), so no change of margins hides it.
    """
    scores = torch.cat([x, y], 1).double()
    rows = len(scores)
    if rows < _LEAST_ROWS:
        return None
    tail = max(_SIDE_TAIL, _TAIL_ROWS / rows)

    variances, axes = torch.linalg.eigh(scores.T @ scores / rows)
    root = axes * variances.clamp(min=0).sqrt()
    gaussian = random.normal(_SIMULATED_ROWS, len(variances)).double() @ root.T
    seen = _share_in_both_tails(scores, x.shape[1], tail)
    expected = max(tail**2, _share_in_both_tails(gaussian, x.shape[1], tail))
    if seen <= _LEAST_EXCESS * expected:
        return None
    return JOINT_EXTREMES.if_below(poisson.sf(round(rows * seen) - 1, rows * expected))


def shared_corner(x: Tensor, y: Tensor) -> Doubt | None:
    """Do the two most correlated columns of these normal scores have tail dependence? Then chi2 is infinite.

    A skewed copula has it in one corner alone, which a count over all tails together hides.
    """
    rows = len(x)
    if rows < _LEAST_CORNER_ROWS:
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
    if together < extremes * max(_LEAST_SHARED, _LEAST_CORNER_EXCESS * expected):
        return None
    return JOINT_EXTREMES.if_below(2 * binom.sf(together - 1, extremes, expected))


def _share_in_both_tails(scores: Tensor, x_width: int, tail: float) -> float:
    radii = torch.stack([side.square().sum(1) for side in scores.tensor_split([x_width], 1)])
    edges = radii.kthvalue(round((1 - tail) * len(scores)), dim=1, keepdim=True).values
    return float((radii > edges).all(0).double().mean())
