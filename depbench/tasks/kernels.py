"""HSIC and distance correlation of a joint Gaussian, differentiable in its covariance."""

import torch
from torch import Tensor


def gaussian_hsic(covariance: Tensor, dim: int, x_rates: Tensor, y_rates: Tensor) -> Tensor:
    """For the kernels exp(−rate ‖u − u′‖²/2) on the first ``dim`` columns and on the rest: (a,), (b,) -> (a, b).

    It is g(2Σ) − 2 g(Σ + Σ₀) + g(2Σ₀), with g(2Σ₀) taken out so that wide kernels lose no digits.
    """

    def whitened(block: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
        identity = torch.eye(len(block)).to(block)
        root = torch.linalg.cholesky(identity + 2 * rates[:, None, None] * block)
        return rates.sqrt()[:, None, None] * torch.linalg.inv(root), 1 / root.diagonal(dim1=1, dim2=2).prod(1)

    left, x_scales = whitened(covariance[:dim, :dim], x_rates)
    right, y_scales = whitened(covariance[dim:, dim:], y_rates)
    rows = []
    for cross in left @ covariance[:dim, dim:]:
        both = cross @ right.mT
        squares = torch.linalg.eigvalsh(both.mT @ both)
        near, far = ((-0.5 * torch.log1p(-factor * squares).sum(1)).expm1() for factor in (4, 1))
        rows.append(near - 2 * far)
    return x_scales[:, None] * torch.stack(rows) * y_scales


def gaussian_dcor(covariance: Tensor, dim: int) -> Tensor:
    """‖u‖ is a multiple of ∫ (1 − exp(−t ‖u‖²)) t^(−3/2) dt, so distance covariance is an integral of HSICs."""
    covariance = covariance.double()
    steps = torch.linspace(-20, 20, 33).to(covariance).exp()
    weights = steps.rsqrt()

    def distance_covariance(matrix: Tensor, dim: int) -> Tensor:
        # Distance correlation ignores each side's scale, so the nodes may follow it.
        x_rates, y_rates = (steps / part.sum().detach() for part in matrix.diagonal().tensor_split([dim]))
        return weights @ gaussian_hsic(matrix, dim, x_rates, y_rates) @ weights * (x_rates[0] * y_rates[0]).rsqrt()

    x, y = (
        distance_covariance(block.repeat(2, 2), len(block))
        for block in (covariance[:dim, :dim], covariance[dim:, dim:])
    )
    return (distance_covariance(covariance, dim).clamp(min=0) / (x * y).sqrt()).sqrt()
