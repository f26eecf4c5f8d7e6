"""The true HSIC and distance correlation, which depend on distances and so have few closed forms.

Both are Σ k(x, x′) l(y, y′) e(x, y) e(x′, y′), where e is the joint distribution less the product of its margins, and k
and l are Gaussian kernels or distances. A ``Lattice`` sums that over fine nodes, for any two scalar variables. For a
joint Gaussian of any width it is a determinant, or an integral of determinants, and differentiable in the covariance.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

# Nodes per variable. Gaussian truths by the lattice then agree with their closed forms to three digits or more.
NODES = 800

# Standard deviations to either side of a normal's mean, beyond which it has a mass of 3e-12.
NORMAL_REACH = 7


def midpoints(low: float, high: float, count: int = NODES) -> np.ndarray:
    return low + (high - low) * (np.arange(count) + 0.5) / count


@dataclass(frozen=True)
class Lattice:
    """The nodes of x (a, dim) and of y (b, dim), and the probability of each pair (a, b)."""

    x: np.ndarray
    y: np.ndarray
    mass: np.ndarray

    @staticmethod
    def of(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> "Lattice":
        """From scalar nodes, and weights that need not sum to 1."""
        return Lattice(x[:, None].astype(float), y[:, None].astype(float), weights / weights.sum())

    def hsic(self, bandwidth: float, normalize: bool) -> float:
        x_gram = gaussian_gram(self.x, bandwidth)
        y_gram = gaussian_gram(self.y, bandwidth)
        return self._alignment(x_gram, y_gram, normalize)

    def dcor(self) -> float:
        squared = self._alignment(cdist(self.x, self.x), cdist(self.y, self.y), normalize=True)
        return math.sqrt(max(0.0, squared))

    def _alignment(self, x_gram: np.ndarray, y_gram: np.ndarray, normalize: bool) -> float:
        value = _covariance(x_gram, y_gram, self.mass)
        if normalize:
            value /= math.sqrt(_covariance(x_gram, x_gram, np.diag(self.mass.sum(1))))
            value /= math.sqrt(_covariance(y_gram, y_gram, np.diag(self.mass.sum(0))))
        return value


def gaussian_gram(nodes: np.ndarray, bandwidth: float) -> np.ndarray:
    """exp(−‖u − u′‖² / 2σ²) between nodes (a, dim): (a, a)."""
    return np.exp(-cdist(nodes, nodes, "sqeuclidean") / (2 * bandwidth**2))


def _covariance(x_gram: np.ndarray, y_gram: np.ndarray, mass: np.ndarray) -> float:
    """Σ k(x, x′) l(y, y′) e(x, y) e(x′, y′), where e is the joint mass less the product of its margins."""
    excess = mass - np.outer(mass.sum(1), mass.sum(0))
    return float((x_gram @ excess @ y_gram * excess).sum())


# Of a joint Gaussian

# The nodes of the integral over log t. They give Székely's closed form for scalars to three digits.
_LOG_REACH = 20
_LOG_NODES = 33


def gaussian_hsic(covariance: Tensor, dim: int, x_rates: Tensor, y_rates: Tensor) -> Tensor:
    """For the kernels exp(−rate ‖u − u′‖²/2) on the first ``dim`` columns and on the rest: (a,), (b,) -> (a, b).

    It is g(2Σ) − 2 g(Σ + Σ₀) + g(2Σ₀), with g(2Σ₀) taken out so that wide kernels lose no digits.
    """
    x_whiteners, x_scales = _whiteners(covariance[:dim, :dim], x_rates)
    y_whiteners, y_scales = _whiteners(covariance[dim:, dim:], y_rates)
    rows = []
    for half_whitened in x_whiteners @ covariance[:dim, dim:]:
        cross = half_whitened @ y_whiteners.mT
        squares = torch.linalg.eigvalsh(cross.mT @ cross)
        both_joint = (-0.5 * torch.log1p(-4 * squares).sum(1)).expm1()  # g(2Σ) / g(2Σ₀) − 1
        one_joint = (-0.5 * torch.log1p(-squares).sum(1)).expm1()  # g(Σ + Σ₀) / g(2Σ₀) − 1
        rows.append(both_joint - 2 * one_joint)
    return x_scales[:, None] * torch.stack(rows) * y_scales


def _whiteners(margin: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
    """For each rate, with LLᵀ = I + 2 rate Σ: √rate L⁻¹ (a, d, d), and 1 / det L (a,), its factor of g(2Σ₀)."""
    rates = rates[:, None, None]
    roots = torch.linalg.cholesky(torch.eye(len(margin)).to(margin) + 2 * rates * margin)
    return rates.sqrt() * torch.linalg.inv(roots), 1 / roots.diagonal(dim1=1, dim2=2).prod(1)


def gaussian_dcor(covariance: Tensor, dim: int) -> Tensor:
    """Of the first ``dim`` columns and the rest."""
    covariance = covariance.double()
    x_variance = _distance_covariance(covariance[:dim, :dim].repeat(2, 2), dim)
    y_variance = _distance_covariance(covariance[dim:, dim:].repeat(2, 2), len(covariance) - dim)
    squared = _distance_covariance(covariance, dim).clamp(min=0) / (x_variance * y_variance).sqrt()
    return squared.sqrt()


def _distance_covariance(covariance: Tensor, dim: int) -> Tensor:
    """Up to a constant. ‖u‖ is a multiple of ∫ (1 − exp(−t ‖u‖²)) t^(−3/2) dt, so this is an integral of HSICs."""
    nodes = torch.linspace(-_LOG_REACH, _LOG_REACH, _LOG_NODES).to(covariance).exp()
    weights = nodes.rsqrt()
    # Distance correlation ignores each variable's scale, so the nodes may follow it.
    variances = covariance.diagonal().detach()
    x_rates = nodes / variances[:dim].sum()
    y_rates = nodes / variances[dim:].sum()
    integral = weights @ gaussian_hsic(covariance, dim, x_rates, y_rates) @ weights
    return integral * (x_rates[0] * y_rates[0]).rsqrt()
