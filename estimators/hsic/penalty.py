"""HSIC as a training penalty."""

from torch import Tensor

from depbench.core.options import check_between, check_flag
from depbench.estimators.hsic.kernels import Kernel, scaled_points
from depbench.estimators.hsic.statistic import hsic
from depbench.estimators.hsic.weighted import weighted_hsic
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty


class HsicPenalty(Penalty):
    """HSIC of the batch, with the options and the value of ``estimate("hsic")``. It has no model.

    Gradients flow through the default bandwidth, so shrinking a code gains nothing. A fixed ``bandwidth``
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
        return weighted_hsic(first, second, strata.weights, self.unbiased, self.normalize)

    def _kernel(self, strata: Strata, side: Tensor, is_white: bool) -> Kernel:
        if not side.is_floating_point():
            if self.bandwidth is None:
                return Kernel(None, strata.codes(side), strata.dtype)
            side = (side - side[..., :1, :]).to(strata.dtype)  # Shifted before they can lose digits.
        return Kernel(scaled_points(side, self.bandwidth, strata.weights, is_white), None, strata.dtype)
