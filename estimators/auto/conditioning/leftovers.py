"""Terms too many to offer at once, chosen by what a regression left: jumps, fine curves and surfaces."""

import math
from itertools import combinations

import torch
from scipy.special import chdtri
from torch import Tensor

from depbench.estimators.auto.conditioning.smoothers import Smoother
from depbench.estimators.auto.conditioning.terms import FINE_SPLINE, affordable_spline, octaves, products, spline

# The squared score that a jump needs: about 1 in 50 under noise, with the search over all places counted.
_LEAST_JUMP_SCORE = 14.0
# Each stretch of a coordinate may hold one jump.
_STRETCHES = 12
_MOST_JUMPS = 16
# The variance of a step is worked out at this many places, and read off between them.
_STEP_PLACES = 96
_TRIAL_SPLINE = 5
_SURFACE_SPLINE = 9
# A trial is kept if noise would explain as much with at most this probability.
_TRIAL_LEVEL = 0.05
# The first regression has taken about this many of a trial's degrees of freedom out of the residuals.
_FITTED_ALREADY = 6
_MOST_SURFACES = 2


def jump_blocks(coordinates: Tensor, residuals: Tensor, smoother: Smoother) -> list[Tensor]:
    """Steps 1[u > t] along the coordinates (rows, k) that explain much of the standardised residuals (rows, any)."""
    rows = len(coordinates)
    stretch = math.ceil(rows / _STRETCHES)
    axes = (smoother.axes * (smoother.weights / (1 + smoother.weights)).sqrt()).float()
    found: list[tuple[float, Tensor]] = []
    for column in coordinates.T:
        ordered, order = column.sort()
        scores = residuals[order].cumsum(0).square().amax(1) / _unfitted_variance(axes[order]).clamp(min=1)
        scores = scores[:-1] * (ordered[1:] > ordered[:-1])
        best = torch.nn.functional.pad(scores, (0, stretch * _STRETCHES - rows + 1)).view(_STRETCHES, -1).max(1)
        for index in (best.values > _LEAST_JUMP_SCORE).nonzero()[:, 0].tolist():
            edge = ordered[index * stretch + best.indices[index]]
            found.append((float(best.values[index]), (column > edge).to(column.dtype)[:, None]))
    found.sort(key=lambda jump: -jump[0])
    return [step for _, step in found[:_MOST_JUMPS]]


def _unfitted_variance(axes: Tensor) -> Tensor:
    """Of the step after each row, what a regression with the hat matrix axes @ axes.T cannot already fit."""
    rows = len(axes)
    size = math.ceil(rows / _STEP_PLACES)
    places = rows // size
    below = size * torch.arange(1, places + 1, device=axes.device)
    fitted = axes[: places * size].unflatten(0, (places, size)).sum(1).cumsum(0).square().sum(1)
    nearest = (torch.arange(rows, device=axes.device) - size // 2).div(size, rounding_mode="floor")
    return (below * (1 - below / rows) - fitted)[nearest.clamp(0, places - 1)]


def fine_blocks(coordinates: Tensor, residuals: Tensor) -> list[Tensor]:
    """Fine splines of those coordinates along which the residuals still have a pattern."""
    blocks = []
    for column in coordinates.T:
        trial = affordable_spline(column, FINE_SPLINE)
        halves = (trial[:, : FINE_SPLINE // 2], trial)
        # A single coordinate can afford its fine spline whatever the evidence.
        if coordinates.shape[1] == 1 or any(_surplus(part, residuals) > 0 for part in halves):
            blocks += octaves(trial)
    return blocks


def surface_blocks(coordinates: Tensor, residuals: Tensor) -> list[Tensor]:
    """Tensor-product splines in the pairs of coordinates whose coarse one explains most of the residuals."""
    coarse = [spline(column, _TRIAL_SPLINE) for column in coordinates.T]
    found = []
    for first, second in combinations(range(len(coarse)), 2):
        found.append((_surplus(products(coarse[first], coarse[second]), residuals), first, second))
    blocks = []
    for surplus, first, second in sorted(found, reverse=True)[:_MOST_SURFACES]:
        if surplus > 0:
            blocks += _surface(coordinates[:, first], coordinates[:, second])
    return blocks


def _surplus(trial: Tensor, residuals: Tensor) -> float:
    """How much more of any residual the trial's terms explain than noise could."""
    gram = trial.T @ trial
    gram.diagonal().add_(1)
    moments = trial.T @ residuals
    explained = float((moments * torch.linalg.solve(gram, moments)).sum(0).max())
    return explained - chdtri(max(1, trial.shape[1] - _FITTED_ALREADY), _TRIAL_LEVEL)


def _surface(first: Tensor, second: Tensor) -> list[Tensor]:
    """A smooth block and a rough one."""
    left = spline(first, _SURFACE_SPLINE)
    right = spline(second, _SURFACE_SPLINE)
    left_order, right_order = (torch.arange(1, side.shape[1] + 1, device=side.device) for side in (left, right))
    roughness = (left_order[:, None].square() + right_order.square()).flatten()
    terms = products(left, right) * 4 / roughness
    is_smooth = roughness <= _TRIAL_SPLINE**2
    return [terms[:, is_smooth], terms[:, ~is_smooth]]
