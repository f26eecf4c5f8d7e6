"""HSIC as a training penalty, on weighted rows and for any number of strata and models at once.

HSIC is the squared distance, in a kernel's feature space, between the joint distribution of two variables and the
product of their marginals: tr(K H L H) / n² for the Gram matrices K and L and the centring matrix H. ``pairs`` has its
weighted and unbiased forms.
"""

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.core.options import MAX_ELEMENTS, check_between, check_flag
from depbench.estimators.hsic.kernels import DEVICE_TILE, Factor, Kernel, scaled_points
from depbench.estimators.hsic.statistic import check_rows, hsic, inverse_root, low_rank
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.penalties.pairs import PairWeights, Sums, tiled_sums
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty

_CPU_TILE = 1024  # Autograd's overhead for each tile outweighs the cache.


class HsicPenalty(Penalty):
    """HSIC of the batch, with the options and the value of ``estimate("hsic")``. It has no model.

    Gradients flow through the default bandwidth, so shrinking a representation gains nothing. A fixed ``bandwidth``
    gives that up.

    Example:
        >>> import torch, depbench
        >>> code = torch.linspace(-1, 1, 100)
        >>> round(float(depbench.penalty("hsic", normalize=True)(code, 3 * code)), 3)
        1.0
    """

    has_fixed_shapes = True
    _min_visible_variance = 0.03
    is_isotropic = True

    def __init__(
        self,
        bandwidth: float | None = None,
        unbiased: bool = True,
        normalize: bool = False,
        strata: str = "frequency",
    ) -> None:
        super().__init__(strata)
        if bandwidth is not None:
            check_between("bandwidth", bandwidth)
        check_flag("unbiased", unbiased)
        check_flag("normalize", normalize)
        self.bandwidth = bandwidth
        self.unbiased = unbiased
        self.normalize = normalize

    def score_strata(self, strata: Strata) -> Tensor:
        first = self._kernel(strata, strata.code, is_white=self._whitens)
        second = self._kernel(strata, strata.s, is_white=False)
        if strata.level is not None and strata.weights.values is None and not first.fits_one_device_tile():
            # Plain rows have the estimate's faster sums, with their hand-written gradient.
            return hsic(first, second, self.unbiased, self.normalize, strata.dtype)
        return _weighted_hsic(first, second, strata.weights, self.unbiased, self.normalize)

    def _kernel(self, strata: Strata, variable: Tensor, is_white: bool) -> Kernel:
        if not variable.is_floating_point():
            if self.bandwidth is None:
                return Kernel(None, strata.codes(variable), strata.dtype)
            variable = (variable - variable[..., :1, :]).to(strata.dtype)  # Shifted before they can lose digits.
        return Kernel(scaled_points(variable, self.bandwidth, strata.weights, is_white), None, strata.dtype)


def _weighted_hsic(first: Kernel, second: Kernel, weights: RowWeights, unbiased: bool, normalize: bool) -> Tensor:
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
