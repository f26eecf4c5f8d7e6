"""Diagnostics of importance weights, in log space."""

import math

import torch
from torch import Tensor


def effective_sample_size(log_weights: Tensor) -> float:
    return float((2 * log_weights.logsumexp(0) - (2 * log_weights).logsumexp(0)).exp())


def tail_index(log_weights: Tensor) -> float:
    """The shape k of a generalised Pareto fit to the largest weights; their variance is finite if k < ½.

    The fit is a posterior mean over a grid of the scale parameter, with the shape profiled out.
    """
    size = int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    top = (log_weights.double().topk(size + 1).values - log_weights.max()).exp().flip(0)
    excess = top[1:] - top[0]
    if size < 5 or not excess[-1] > 1e-9:
        return 0.0
    quartile = excess[size // 4].clamp(min=1e-12 * float(excess[-1]))
    steps = torch.arange(60, dtype=excess.dtype, device=excess.device) + 0.5
    grid = 1 / excess[-1] + (1 - (60 / steps).sqrt()) / (3 * quartile)
    shapes = torch.log1p(-grid[:, None] * excess).mean(1)
    likelihood = size * ((-grid / shapes).log() - shapes - 1)
    return float(torch.log1p(-(likelihood.softmax(0) @ grid) * excess).mean())


def diagnose(log_weights: Tensor) -> tuple[dict[str, float], tuple[str, ...]]:
    """The diagnostics by name, and the reasons they give for distrust."""
    size, index = effective_sample_size(log_weights), tail_index(log_weights)
    lopsided = log_weights.max() - log_weights.logsumexp(0) + math.log(len(log_weights)) > math.log(4)
    doubts = []
    if index > 0.5 and lopsided:
        doubts.append(
            f"The importance weights are heavy-tailed (tail index {index:.2f}, above 0.5): "
            "the estimate is probably too low and its interval too narrow."
        )
    if not size >= 50:
        doubts.append(f"The effective sample size is only {size:.0f} of {len(log_weights)} draws.")
    return {"effective_sample_size": size, "tail_index": index}, tuple(doubts)
