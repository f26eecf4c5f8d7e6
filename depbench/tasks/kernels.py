"""HSIC and distance correlation of a joint Gaussian, differentiable in its covariance."""

import torch
from torch import Tensor

# The nodes of the integral over log t. They give Székely's closed form for scalars to three digits.
_LOG_REACH = 20
_NODES = 33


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
    nodes = torch.linspace(-_LOG_REACH, _LOG_REACH, _NODES).to(covariance).exp()
    weights = nodes.rsqrt()
    # Distance correlation ignores each side's scale, so the nodes may follow it.
    variances = covariance.diagonal().detach()
    x_rates = nodes / variances[:dim].sum()
    y_rates = nodes / variances[dim:].sum()
    integral = weights @ gaussian_hsic(covariance, dim, x_rates, y_rates) @ weights
    return integral * (x_rates[0] * y_rates[0]).rsqrt()
