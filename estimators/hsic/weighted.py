"""The sums of HSIC over weighted rows, for any number of strata and models at once."""

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.core.limits import MAX_ELEMENTS
from depbench.estimators.hsic.kernels import DEVICE_TILE, Factor, Kernel
from depbench.estimators.hsic.statistic import inverse_root, low_rank
from depbench.estimators.hsic.tiles import check_rows
from depbench.estimators.penalties.pairs import PairWeights, Sums, tiled_sums
from depbench.estimators.penalties.weights import RowWeights

_CPU_TILE = 1024  # Autograd's overhead for each tile outweighs the cache.


def weighted_hsic(first: Kernel, second: Kernel, weights: RowWeights, unbiased: bool, normalize: bool) -> Tensor:
    """As ``statistic.hsic``, in the kernels' own precision. Each kernel has points or labels, not both.

    Returns:
        The shape of the leading axes.
    """
    pair_weights = PairWeights.of(weights, unbiased)
    first = _merged(first, weights)
    second = _merged(second, weights)
    factors = _small_factors(first, second)
    if factors:
        sums = _factor_sums(*factors, pair_weights, normalize)
    else:
        check_rows(len(first))
        size = _CPU_TILE if first.device.type == "cpu" else DEVICE_TILE
        sums = tiled_sums(first.gaps, second.gaps, len(first), size, pair_weights, squares=normalize)
    covariances = pair_weights.covariances(sums)
    if not normalize:
        return covariances[..., 0]
    return covariances[..., 0] * inverse_root(covariances[..., 1], covariances[..., 2], first.dtype)


def _merged(kernel: Kernel, weights: RowWeights) -> Kernel:
    if kernel.points is not None:
        return Kernel(weights.merged(kernel.points), None, kernel.dtype)
    assert kernel.labels is not None
    return Kernel(None, weights.merged(kernel.labels.unsqueeze(-1))[..., 0], kernel.dtype)


def _small_factors(first: Kernel, second: Kernel) -> tuple[Factor, Factor] | None:
    """Placing a factor's nodes reads the points."""
    part = first.labels if first.points is None else first.points
    assert part is not None
    factors = low_rank(first, second) if reads_are_free(part) else None
    if factors is None or any(factor.values.numel() * len(factor.nodes) > MAX_ELEMENTS for factor in factors):
        return None
    return factors


def _factor_sums(first: Factor, second: Factor, weights: PairWeights, squares: bool) -> Sums:
    """With K = AAᵀ and L = BBᵀ, (1 − K)∘(1 − L) is (1 − K) + (1 − L) − (1 − K∘L)."""
    a = first.rows(slice(None))
    b = second.rows(slice(None))
    vectors = weights.vectors(a)
    totals = vectors.sum(-2, keepdim=True)
    gaps_a = totals - _gram_times(a, vectors)
    gaps_b = totals - _gram_times(b, vectors)
    products = [gaps_a + gaps_b - totals + _products_times(a, b, vectors)]
    if squares:
        products.append(2 * gaps_a - totals + _products_times(a, a, vectors))
        products.append(2 * gaps_b - totals + _products_times(b, b, vectors))
    return weights.sums_of_images(products, gaps_a, gaps_b)


def _products_times(a: Tensor, b: Tensor, vectors: Tensor) -> Tensor:
    """(AAᵀ ∘ BBᵀ) v for each column v."""
    images = [(_gram_times(a, b * vector) * b).sum(-1) for vector in vectors.split(1, -1)]
    return torch.stack(images, -1)


def _gram_times(factor: Tensor, vectors: Tensor) -> Tensor:
    """AAᵀV. Unlike ``@``, einsum does not copy a factor that serves several strata."""
    coefficients = torch.einsum("...nk,...nm->...km", factor, vectors)
    return torch.einsum("...nk,...km->...nm", factor, coefficients)
