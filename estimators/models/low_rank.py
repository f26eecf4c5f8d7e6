"""A Gaussian whose two sides are linked by a few canonical pairs: rank (a + b − rank) parameters, in place of a b."""

from dataclasses import replace

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture
from depbench.core.protocols import Conditionals
from depbench.estimators.models.canonical import canonical_of_covariance


def low_rank(gaussian: GaussianMixture, x_width: int, rank: int) -> GaussianMixture:
    """The most likely Gaussian of this rank, from the most likely one of any: it keeps the strongest pairs."""
    xx, xy, yy = _blocks(gaussian, x_width)
    pairs = canonical_of_covariance(xx, xy, yy)
    # With the loadings A = xx left and B = yy right, the whole cross-covariance is A diag(ρ) Bᵀ.
    x_loadings = xx @ pairs.left[:, :rank]
    y_loadings = yy @ pairs.right[:, :rank]
    cross = x_loadings * pairs.correlations[:rank] @ y_loadings.T

    covariance = gaussian.covariances[0].clone()
    covariance[:x_width, x_width:] = cross
    covariance[x_width:, :x_width] = cross.T
    return replace(gaussian, covariances=covariance[None])


def canonical_pairs(gaussian: GaussianMixture, x_width: int, rank: int) -> Conditionals:
    """The law of those pairs alone. The density ratio depends on nothing else, so its integrals are the same."""
    rho = canonical_of_covariance(*_blocks(gaussian, x_width)).correlations[:rank]
    covariance = torch.eye(2 * rank, dtype=rho.dtype, device=rho.device) + rho.diag(rank) + rho.diag(-rank)
    pairs = GaussianMixture(gaussian.weights, covariance.new_zeros(1, 2 * rank), covariance[None])
    return pairs.conditionals(rank, rank)


def _blocks(gaussian: GaussianMixture, x_width: int) -> tuple[Tensor, Tensor, Tensor]:
    (covariance,) = gaussian.covariances
    return covariance[:x_width, :x_width], covariance[:x_width, x_width:], covariance[x_width:, x_width:]
