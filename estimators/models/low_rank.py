"""A Gaussian whose two sides are linked by a few canonical pairs: rank (a + b − rank) parameters, in place of a b."""

from dataclasses import replace

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture
from depbench.core.protocols import Conditionals


def _canonical(gaussian: GaussianMixture, x_width: int) -> tuple[Tensor, Tensor, Tensor]:
    """A, ρ and B, with the covariance of x and y equal to A diag(ρ) Bᵀ, and ρ in falling order."""
    (matrix,) = gaussian.covariances
    x_root, y_root = (torch.linalg.cholesky(part) for part in (matrix[:x_width, :x_width], matrix[x_width:, x_width:]))
    half = torch.linalg.solve_triangular(x_root, matrix[:x_width, x_width:], upper=False)
    white = torch.linalg.solve_triangular(y_root.T, half, upper=True, left=False)
    left, correlations, right = torch.linalg.svd(white, full_matrices=False)
    return x_root @ left, correlations, y_root @ right.T


def low_rank(gaussian: GaussianMixture, x_width: int, rank: int) -> GaussianMixture:
    """The most likely Gaussian of this rank, from the most likely one of any: it keeps the strongest pairs."""
    left, correlations, right = (part[..., :rank] for part in _canonical(gaussian, x_width))
    matrix, cross = gaussian.covariances[0].clone(), left * correlations @ right.T
    matrix[:x_width, x_width:], matrix[x_width:, :x_width] = cross, cross.T
    return replace(gaussian, covariances=matrix[None])


def canonical_pairs(gaussian: GaussianMixture, x_width: int, rank: int) -> Conditionals:
    """The law of those pairs alone. The density ratio depends on nothing else, so its integrals are the same."""
    cross = _canonical(gaussian, x_width)[1][:rank]
    matrix = torch.eye(2 * rank).to(cross) + cross.diag(rank) + cross.diag(-rank)
    return GaussianMixture(gaussian.weights, matrix.new_zeros(1, 2 * rank), matrix[None]).conditionals(rank, rank)
