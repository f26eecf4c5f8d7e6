"""The mutual information of a Gaussian as a training penalty."""

import torch
from torch import Tensor

from depbench.estimators.penalty import Penalty, Stratum, work_dtype
from depbench.estimators.transforms import design


class CcaPenalty(Penalty):
    """½ log(det C_code det C_s / det C) of the batch's correlations. It sees linear dependence only, and has no model.

    A ridge, which grows as the columns approach the rows, keeps it finite.
    """

    def score(self, stratum: Stratum) -> Tensor:
        dtype = work_dtype(stratum.code, stratum.s)
        code, s = (design(side, dtype, 1) for side in (stratum.code, stratum.s))
        both = torch.cat([code, s], 1)
        rows, width = both.shape
        gram = both.T @ both / rows
        # In proportion to each variance, so that a rare label's indicator is not drowned.
        gram = gram + torch.diag((1e-3 + (width / rows) ** 2) * gram.diagonal() + 1e-6)
        first = code.shape[1]
        joint, own = (torch.linalg.cholesky_ex(part)[0].diagonal().log() for part in (gram, gram[first:, first:]))
        return own.sum() - joint[first:].sum()
