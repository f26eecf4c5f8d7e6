"""Distance correlation as a training penalty."""

import torch
from torch import Tensor

from depbench.core.options import check_flag
from depbench.core.samples import joint_codes
from depbench.estimators.dcor import distances
from depbench.estimators.dcor.distances import Metric
from depbench.estimators.penalty import Penalty, Stratum, work_dtype
from depbench.estimators.transforms import standardize


class DcorPenalty(Penalty):
    """dCor² of the batch's standardised columns: the root has no finite gradient at independence. It has no model.

    Args:
        unbiased: As for ``estimate("dcor")``.
    """

    def __init__(self, unbiased: bool = True, strata: str = "frequency") -> None:
        super().__init__(strata)
        check_flag("unbiased", unbiased)
        self.unbiased = unbiased

    def score(self, stratum: Stratum) -> Tensor:
        dtype = work_dtype(stratum.code, stratum.s)
        first, second = (
            Metric(standardize(side)) if side.is_floating_point() else Metric(side[:, :0].to(dtype), joint_codes(side))
            for side in (stratum.code, stratum.s)
        )
        sums = distances.tiled_sums(first, second, 4096 if stratum.code.is_cuda else 1024)
        return distances.squared_correlation(sums, self.unbiased, 100 * torch.finfo(dtype).eps).to(dtype)
