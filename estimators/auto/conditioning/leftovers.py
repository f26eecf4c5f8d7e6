"""Terms that are too many to offer at once, chosen by what a first regression left: jumps, and surfaces in a plane."""

from itertools import combinations

import torch
from scipy.special import chdtri
from torch import Tensor

from depbench.estimators.auto.conditioning.smoothers import Smoother
from depbench.estimators.auto.conditioning.terms import products, spline

# The squared score that a jump needs: about 1 in 50 under noise, with the search over all places counted.
_LEAST_JUMP_SCORE = 14.0
# Each stretch of a coordinate may hold one jump.
_STRETCHES = 12
_MOST_JUMPS = 16
_TRIAL_SPLINE = 5
_SURFACE_SPLINE = 9
_SURFACE_LEVEL = 0.05
_MOST_SURFACES = 2


def jump_blocks(coordinates: Tensor, residuals: Tensor, smoother: Smoother) -> list[Tensor]:
    """Steps 1[u > t] along the coordinates (rows, k) that explain much of the standardised residuals (rows, any)."""
    rows = len(coordinates)
    below = torch.arange(1, rows + 1, dtype=residuals.dtype, device=residuals.device)
    shrinkage = smoother.weights / (1 + smoother.weights)
    found: list[tuple[float, Tensor]] = []
    for column in coordinates.T:
        ordered, order = column.sort()
        # Of a step's variance, only what the regression cannot already fit counts.
        unfitted = below * (1 - below / rows) - smoother.axes[order].cumsum(0).square() @ shrinkage
        scores = residuals[order].cumsum(0).square().amax(1) / unfitted.clamp(min=1)
        scores[:-1] *= ordered[1:] > ordered[:-1]
        for stretch in torch.arange(rows - 1, device=order.device).chunk(_STRETCHES):
            place = stretch[scores[stretch].argmax()]
            if scores[place] > _LEAST_JUMP_SCORE:
                found.append((float(scores[place]), (column > ordered[place]).to(column.dtype)[:, None]))
    found.sort(key=lambda jump: -jump[0])
    return [step for _, step in found[:_MOST_JUMPS]]


def surface_blocks(coordinates: Tensor, residuals: Tensor) -> list[Tensor]:
    """Tensor-product splines in the pairs of coordinates whose coarse one explains most of the residuals."""
    coarse = [spline(column, _TRIAL_SPLINE) for column in coordinates.T]
    found: list[tuple[float, int, int]] = []
    for first, second in combinations(range(len(coarse)), 2):
        trial = products(coarse[first], coarse[second])
        gram = trial.T @ trial
        gram.diagonal().add_(1)
        moments = trial.T @ residuals
        explained = float((moments * torch.linalg.solve(gram, moments)).sum(0).max())
        if explained > chdtri(trial.shape[1], _SURFACE_LEVEL):
            found.append((explained, first, second))
    blocks = []
    for _, first, second in sorted(found, reverse=True)[:_MOST_SURFACES]:
        blocks += _surface(coordinates[:, first], coordinates[:, second])
    return blocks


def _surface(first: Tensor, second: Tensor) -> list[Tensor]:
    """A smooth block and a rough one."""
    left = spline(first, _SURFACE_SPLINE)
    right = spline(second, _SURFACE_SPLINE)
    left_order, right_order = (torch.arange(1, side.shape[1] + 1, device=side.device) for side in (left, right))
    roughness = (left_order[:, None].square() + right_order.square()).flatten()
    terms = products(left, right) * 4 / roughness
    is_smooth = roughness <= _TRIAL_SPLINE**2
    return [terms[:, is_smooth], terms[:, ~is_smooth]]
