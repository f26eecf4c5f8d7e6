"""HSIC as a training penalty."""

import torch
from torch import Tensor

from depbench.core.options import check_between, check_flag
from depbench.core.samples import joint_codes
from depbench.estimators.hsic.kernels import Kernel, label_points, scaled_points
from depbench.estimators.hsic.statistic import hsic
from depbench.estimators.penalty import Penalty, Stratum, work_dtype


class HsicPenalty(Penalty):
    """HSIC of the batch, with the options and the value of ``estimate("hsic")``. It has no model.

    Gradients flow through the default bandwidth, so shrinking a code gains nothing. A fixed ``bandwidth``
    gives that up.
    """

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
        self.bandwidth, self.unbiased, self.normalize = bandwidth, unbiased, normalize

    def score(self, stratum: Stratum) -> Tensor:
        dtype = work_dtype(stratum.code, stratum.s)
        first, second = self._kernel(stratum.code, dtype), self._kernel(stratum.s, dtype)
        return hsic(first, second, self.unbiased, self.normalize).to(dtype)

    def _kernel(self, side: Tensor, dtype: torch.dtype) -> Kernel:
        if side.is_floating_point():
            return Kernel(scaled_points(side, self.bandwidth), None, dtype)
        if self.bandwidth is not None:
            return Kernel(label_points(side, self.bandwidth, dtype), None, dtype)
        return Kernel(None, side[:, 0] if side.shape[1] == 1 else joint_codes(side), dtype)
