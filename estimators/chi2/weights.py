"""Diagnostics of importance weights, in log space."""

import math

import torch
from torch import Tensor

from depbench.core.doubts import Doubt

# Of the tail index: above ½ the weights have no finite variance.
HEAVY_WEIGHTS = Doubt(
    "heavy-weights",
    "The importance weights are heavy-tailed (tail index {index:.2f}, above {threshold}): "
    "the estimate is probably too low and its interval too narrow.",
    threshold=0.5,
)
# Of the effective sample size: with fewer draws, no normal interval holds.
FEW_DRAWS = Doubt("few-draws", "The effective sample size is only {size:.0f} of {draws} draws.", threshold=50)
# The shape of the tail is of no concern unless the largest weight is so many times the mean.
_LOPSIDED = 4

# The tail is the largest 3√n weights, at most a fifth of all, and needs a few to be fitted.
_TAIL_PER_ROOT = 3
_MAX_TAIL_DIVISOR = 5
_LEAST_TAIL = 5
# A tail that spans less than this share of the largest weight is flat but for rounding.
_FLAT_TAIL = 1e-9
_GRID_POINTS = 60


def effective_sample_size(log_weights: Tensor) -> float:
    """(Σ w)² / Σ w²."""
    return float((2 * log_weights.logsumexp(0) - (2 * log_weights).logsumexp(0)).exp())


def tail_index(log_weights: Tensor) -> float:
    """The shape k of a generalised Pareto fit to the largest weights; their variance is finite if k < ½.

    The fit is a posterior mean over a grid of the scale parameter, with the shape profiled out.
    """
    size = int(min(len(log_weights) / _MAX_TAIL_DIVISOR, _TAIL_PER_ROOT * math.sqrt(len(log_weights))))
    rising = (log_weights.double().topk(size + 1).values - log_weights.max()).exp().flip(0)
    excess = rising[1:] - rising[0]
    if size < _LEAST_TAIL or not excess[-1] > _FLAT_TAIL:
        return 0.0

    quartile = excess[size // 4].clamp(min=1e-12 * float(excess[-1]))
    steps = torch.arange(_GRID_POINTS, dtype=excess.dtype, device=excess.device) + 0.5
    grid = 1 / excess[-1] + (1 - (_GRID_POINTS / steps).sqrt()) / (3 * quartile)
    shapes = torch.log1p(-grid[:, None] * excess).mean(1)
    likelihoods = size * ((-grid / shapes).log() - shapes - 1)
    posterior_mean = likelihoods.softmax(0) @ grid
    return float(torch.log1p(-posterior_mean * excess).mean())


def diagnose(log_weights: Tensor) -> tuple[dict[str, float], tuple[Doubt | None, ...]]:
    """The diagnostics by name, and the doubts that they raise."""
    draws = len(log_weights)
    size = effective_sample_size(log_weights)
    index = tail_index(log_weights)
    log_largest_over_mean = float(log_weights.max() - log_weights.logsumexp(0)) + math.log(draws)
    is_heavy = index > HEAVY_WEIGHTS.limit and log_largest_over_mean > math.log(_LOPSIDED)
    is_enough = size >= FEW_DRAWS.limit  # False for NaN, when all weights are 0.
    doubts = (HEAVY_WEIGHTS.when(is_heavy, index=index), FEW_DRAWS.when(not is_enough, size=size, draws=draws))
    return {"effective_sample_size": size, "tail_index": index}, doubts
