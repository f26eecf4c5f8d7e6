"""A noisy linear encoder on Gaussian data: its dependence on s, and the gradient of that, are known at any weights."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.tasks.kernels import gaussian_dcor, gaussian_hsic

INPUTS = 8

# Each row of the weights keeps this norm, or training could drown the representation's unit noise.
ROW_NORM = 2.0

# The correlation of s with x₁, and the target's weights on x₁ and x₂.
_LEAK = 0.9
_SIGNAL = (0.6, 0.8)

# The median distance is the mean between these quantiles of so many distances, which keeps its gradient smooth.
_MIDDLE = (0.45, 0.55)
_DISTANCES = 4096


@dataclass(frozen=True)
class Batch:
    """The inputs (n, 8), the representation's noise (n, dim), s (n, 1) and the target (n, 1)."""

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
    """Random weights (dim, 8) at which the representation and s have this canonical correlation."""
    on_leak = random.normal(dim, 1)
    on_rest = random.normal(dim, INPUTS - 1) / math.sqrt(INPUTS - 1)
    # With the signal-to-noise ratio `ratio` for x₁, the squared correlation with s is 0.9² ratio / (1 + ratio).
    ratio = on_leak.T @ torch.linalg.solve(_code_covariance(on_rest), on_leak)
    wanted_ratio = correlation**2 / (_LEAK**2 - correlation**2)
    return torch.cat([on_leak * (wanted_ratio / ratio).sqrt(), on_rest], 1)


def best_weights(dim: int, independent: bool) -> Tensor:
    """The rows of norm 2 with the least task loss: of all, or of those that tell nothing about s."""
    weights = torch.zeros(dim, INPUTS, dtype=torch.float64)
    weights[:, :2] = ROW_NORM * weights.new_tensor((0, 1) if independent else _SIGNAL)
    return weights


def task_loss(weights: Tensor) -> Tensor:
    """The mean squared error of the best prediction of the target from the representation."""
    return 1 - _explained(weights, weights[:, :2] @ weights.new_tensor(_SIGNAL))


def dependence(weights: Tensor, measure: str) -> Tensor:
    """Between the representation and s, in one of ``MEASURES``, differentiable in ``weights``.

    ``hsic`` and ``dcor`` are what their penalties estimate: both are of standardised columns, ``hsic`` has each
    variable's median distance as its bandwidth, and ``dcor`` is squared.
    """
    return MEASURES[measure](weights)


def _chi2(weights: Tensor) -> Tensor:
    squared_correlation = _explained(weights, _LEAK * weights[:, 0])
    return squared_correlation / (1 - squared_correlation)


def _mi(weights: Tensor) -> Tensor:
    squared_correlation = _explained(weights, _LEAK * weights[:, 0])
    return -0.5 * torch.log1p(-squared_correlation)


def _hsic(weights: Tensor) -> Tensor:
    joint = _joint_correlation(weights)
    dim = len(weights)
    code_rate = _median_distance(joint[:dim, :dim]) ** -2
    s_rate = _median_distance(joint[dim:, dim:]) ** -2
    return gaussian_hsic(joint, dim, code_rate[None], s_rate[None])[0, 0]


def _squared_dcor(weights: Tensor) -> Tensor:
    return gaussian_dcor(_joint_correlation(weights), len(weights)).square()


MEASURES = {"chi2": _chi2, "mi": _mi, "hsic": _hsic, "dcor": _squared_dcor}


def _joint_correlation(weights: Tensor) -> Tensor:
    """Of the representation's columns and then s: (dim + 1, dim + 1)."""
    cross = _LEAK * weights[:, :1]
    code_rows = torch.cat([_code_covariance(weights), cross], 1)
    s_row = torch.cat([cross.T, cross.new_ones(1, 1)], 1)
    covariance = torch.cat([code_rows, s_row])
    scales = covariance.diagonal().rsqrt()
    return covariance * scales * scales[:, None]


def _code_covariance(weights: Tensor) -> Tensor:
    return weights @ weights.T + torch.eye(len(weights)).to(weights)


def _explained(weights: Tensor, cross: Tensor) -> Tensor:
    """The share of a unit variance that the representation explains, from their covariances (dim,)."""
    return cross @ torch.linalg.solve(_code_covariance(weights), cross)


@cache
def _normal_nodes(dim: int) -> Tensor:
    return torch.special.ndtri(torch.quasirandom.SobolEngine(dim, True, 0).draw(_DISTANCES, dtype=torch.float64))


def _median_distance(covariance: Tensor) -> Tensor:
    """The mean of the middle tenth of the distances between two draws."""
    nodes = _normal_nodes(len(covariance)).to(covariance)
    distances = (2 * (nodes @ covariance * nodes).sum(1)).sqrt().sort().values
    low, high = _MIDDLE
    return distances[int(low * _DISTANCES) : int(high * _DISTANCES)].mean()
