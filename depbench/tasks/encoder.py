"""A noisy linear encoder on Gaussian data: its dependence on s, and the gradient of that, are known at any weights."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.tasks.kernels import gaussian_dcor, gaussian_hsic

INPUTS = 8
ROW_NORM = 2.0
_LEAK = 0.9
_SIGNAL = (0.6, 0.8)


@dataclass(frozen=True)
class Batch:
    """The inputs (n, 8), the code's noise (n, dim), s (n, 1) and the target (n, 1)."""

    x: Tensor
    noise: Tensor
    s: Tensor
    target: Tensor

    def code(self, weights: Tensor) -> Tensor:
        return self.x @ weights.T + self.noise


def draw(rows: int, dim: int, random: Random) -> Batch:
    """x ~ N(0, I). s has the correlation 0.9 with x₁, and the target is 0.6 x₁ + 0.8 x₂."""
    x, noise, own = random.normal(rows, INPUTS + dim + 1).tensor_split([INPUTS, INPUTS + dim], 1)
    target = _SIGNAL[0] * x[:, :1] + _SIGNAL[1] * x[:, 1:2]
    return Batch(x, noise, _LEAK * x[:, :1] + math.sqrt(1 - _LEAK**2) * own, target)


def weights_with(correlation: float, dim: int, random: Random) -> Tensor:
    """Random weights (dim, 8) at which the code and s have this canonical correlation."""
    first, rest = random.normal(dim, 1), random.normal(dim, INPUTS - 1) / math.sqrt(INPUTS - 1)
    strength = first.T @ torch.linalg.solve(_code_covariance(rest), first)
    return torch.cat([first * (correlation**2 / (_LEAK**2 - correlation**2) / strength).sqrt(), rest], 1)


def best_weights(dim: int, independent: bool) -> Tensor:
    """The rows of norm 2 with the least task loss: of all, or of those that tell nothing about s."""
    weights = torch.zeros(dim, INPUTS, dtype=torch.float64)
    weights[:, :2] = ROW_NORM * weights.new_tensor((0, 1) if independent else _SIGNAL)
    return weights


def task_loss(weights: Tensor) -> Tensor:
    """The mean squared error of the best prediction of the target from the code."""
    return 1 - _explained(weights, weights[:, :2] @ weights.new_tensor(_SIGNAL))


def dependence(weights: Tensor, measure: str | None) -> Tensor | None:
    """Between the code and s, differentiable in ``weights``; None for a measure that is not known.

    ``hsic`` and ``dcor`` are what their penalties read: both are of standardised columns, ``hsic`` has each side's
    median distance as its bandwidth, and ``dcor`` is squared.
    """
    cross = _LEAK * weights[:, :1]
    if measure in ("chi2", "mi"):
        squared = _explained(weights, cross[:, 0])
        return squared / (1 - squared) if measure == "chi2" else -0.5 * torch.log1p(-squared)
    if measure not in ("hsic", "dcor"):
        return None
    top, dim = torch.cat([_code_covariance(weights), cross], 1), len(weights)
    joint = torch.cat([top, torch.cat([cross.T, cross.new_ones(1, 1)], 1)])
    scales = joint.diagonal().rsqrt()
    joint = joint * scales * scales[:, None]
    if measure == "dcor":
        return gaussian_dcor(joint, dim).square()
    rates = (_median_distance(block)[None] ** -2 for block in (joint[:dim, :dim], joint[dim:, dim:]))
    return gaussian_hsic(joint, dim, *rates)[0, 0]


def _code_covariance(weights: Tensor) -> Tensor:
    return weights @ weights.T + torch.eye(len(weights)).to(weights)


def _explained(weights: Tensor, cross: Tensor) -> Tensor:
    """The share of a unit variance that the code explains, from their covariances (dim,)."""
    return cross @ torch.linalg.solve(_code_covariance(weights), cross)


@cache
def _normal_nodes(dim: int) -> Tensor:
    return torch.special.ndtri(torch.quasirandom.SobolEngine(dim, True, 0).draw(4096, dtype=torch.float64))


def _median_distance(covariance: Tensor) -> Tensor:
    """The mean of the middle tenth of the distances between two draws."""
    nodes = _normal_nodes(len(covariance)).to(covariance)
    distances = (2 * (nodes @ covariance * nodes).sum(1)).sqrt().sort().values
    return distances[int(0.45 * len(nodes)) : int(0.55 * len(nodes))].mean()
