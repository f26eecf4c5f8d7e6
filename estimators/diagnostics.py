"""Model-free checks of a sample. Each returns the reason for distrust, or None."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import multivariate_normal, norm, poisson
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable, joint_codes, level_count
from depbench.estimators.transforms import normal_scores, ranks

_CHECKED_ROWS = 2000
_FAR_NEIGHBOUR = 12
_SIMULATED_ROWS = 40_000


def repeated_rows(data: Samples, random: Random) -> str | None:
    """Whole rows that occur again, more often than ties in each side explain, mimic dependence."""
    if not (_is_measured(data.x) or _is_measured(data.y)):
        return None
    rows = len(data)
    x, y = _row_codes(data.x), _row_codes(data.y)
    at_most = rows - max(level_count(x), level_count(y))
    if at_most <= max(2, rows // 20):
        return None
    repeats = rows - len((x * rows + y).unique())
    by_chance = rows - len((x * rows + y[random.permutation(rows)]).unique())
    if repeats - by_chance > max(2, rows // 20) and repeats >= 0.95 * at_most:
        return f"{repeats} of {rows} rows are repeats of other rows, which inflates the estimate. Drop duplicates."
    return None


def _is_measured(side: Variable) -> bool:
    """Continuous, or fractional values that may only look discrete because rows were copied."""
    if not side.is_discrete:
        return True
    values = side.discrete_values.nan_to_num()
    return bool(((values * 100).round() - values * 100).abs().max() > 1e-3) and level_count(side.codes()) > 4


def _row_codes(side: Variable) -> Tensor:
    return joint_codes(side.columns()[:, :8])


def saturation(data: Samples, random: Random) -> str | None:
    """Is a continuous column a function of the other side, as far as the sample can resolve?

    Under noise, a row's nearest neighbour in x is hardly closer in y than its twelfth. Under a function it
    is much closer, and then chi2 and mi are infinite.
    """
    if data.x.is_discrete or data.y.is_discrete or len(data) < 2 * _FAR_NEIGHBOUR:
        return None
    rows = random.permutation(len(data))[:_CHECKED_ROWS]
    x, y = (ranks(side.continuous[rows], random).cpu().numpy() for side in (data.x, data.y))
    for source, target in ((x, y), (y, x)):
        views = [source] if source.shape[1] == 1 else [source[:, :4], *source.T[:16, :, None]]
        for view in views:
            neighbours = KDTree(view).query(view, k=[2, _FAR_NEIGHBOUR + 1])[1]
            near, far = np.median(np.abs(target[neighbours] - target[:, None]), axis=0)
            if (near < (0.4 if view.shape[1] == 1 else 0.55) * far).any():
                return (
                    "The estimate is saturated: one side is a function of the other as far as these rows "
                    "can tell, so the true value may be infinite."
                )
    return None


def shared_heavy_tails(data: Samples, random: Random) -> str | None:
    """Do heavy-tailed sides reach their extremes together? Then chi2 is infinite, though mi need not be."""
    rows = len(data)
    if data.x.is_discrete or data.y.is_discrete or rows < 200:
        return None
    x, y = (_heaviest_column(side.continuous) for side in (data.x, data.y))
    if x is None or y is None:
        return None
    scores = normal_scores(torch.stack([x, y], 1), random)
    share = max(0.03, 25 / rows)
    edge = norm.isf(share / 2)
    together = int((scores.abs() > edge).all(1).sum())
    # Heavy margins alone are harmless, so compare with the Gaussian copula of the same correlation.
    rho = min(0.999, abs(float(scores.prod(1).mean())))
    expected = 2 * rows * sum(multivariate_normal(cov=[[1, r], [r, 1]], seed=0).cdf([-edge] * 2) for r in (rho, -rho))
    if poisson.sf(together - 1, expected) < 1e-3:
        return (
            "The estimate is saturated: both sides have heavy tails and reach their extremes together, "
            "so the true value may be infinite."
        )
    return None


def joint_extremes(x: Tensor, y: Tensor, random: Random) -> str | None:
    """Are both sides far out on the same rows, more often than their correlations explain?

    It takes normal scores (n, columns), so no change of margins hides it. Much of chi2 lies on such rows, and a model
    of the bulk does not reach them.
    """
    scores = torch.cat([x, y], 1).double()
    if (rows := len(scores)) < 200:
        return None
    share = max(0.02, 25 / rows)

    def together(scores: Tensor) -> float:
        radii = torch.stack([side.square().sum(1) for side in scores.tensor_split([x.shape[1]], 1)])
        edges = radii.kthvalue(round((1 - share) * len(scores)), dim=1, keepdim=True).values
        return float((radii > edges).all(0).double().mean())

    sizes, axes = torch.linalg.eigh(scores.T @ scores / rows)
    gaussian = random.normal(_SIMULATED_ROWS, len(sizes)).double() @ (axes * sizes.clamp(min=0).sqrt()).T
    seen, expected = together(scores), max(share**2, together(gaussian))
    if seen > 1.5 * expected and poisson.sf(round(rows * seen) - 1, rows * expected) < 1e-3:
        return (
            "Both sides reach their extremes together, where the learned model has few rows to go by. "
            "The true value may be far larger, or infinite."
        )
    return None


def _heaviest_column(columns: Tensor) -> Tensor | None:
    """The column whose far quantile most exceeds its middle one, if by a third more than a Gaussian's."""
    sizes = (columns - columns.median(0).values).abs().sort(0).values
    weight = (sizes[math.floor(0.985 * len(sizes))] / sizes[math.floor(0.6 * len(sizes))]).nan_to_num(0, 0)
    gaussian = norm.ppf(0.9925) / norm.ppf(0.8)
    return columns[:, weight.argmax()] if weight.max() > 4 / 3 * gaussian else None
