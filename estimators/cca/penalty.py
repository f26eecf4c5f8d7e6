"""The mutual information of a Gaussian as a training penalty.

With the canonical correlations ρ_k between the representation and s, it is −½ Σ log(1 − ρ_k²). That equals
½ log(det C_code det C_s / det C), which a Cholesky factor gives with a stable gradient and no eigenvectors.
"""

from typing import Any

import torch
from torch import Tensor

from depbench.core.options import check_flag
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.ops import identity_like, log_pivots
from depbench.estimators.penalties.strata import Strata, chance_information, crowding_ridge, fitted_columns
from depbench.estimators.penalty import Penalty

_MIN_RIDGE = 1e-3  # In proportion to each variance, so that a rare label's indicator is not drowned.
_MIN_VARIANCE = 1e-6  # For a constant column.


class CcaPenalty(Penalty):
    """½ log(det C_code det C_s / det C) of the batch's correlations. It sees linear dependence only, and has no model.

    A ridge, which grows as the columns approach the rows, keeps it finite.

    Args:
        debias: Take away what so few rows read by chance, so that the mean over small batches is the value of a
            large one. It can then be negative.

    Example:
        >>> import torch, depbench
        >>> code = torch.linspace(-1, 1, 100)
        >>> abs(round(float(depbench.penalty("cca")(code, code.square())), 3))  # No linear dependence.
        0.0
    """

    has_fixed_shapes = True
    _min_visible_variance = 1e-3
    is_isotropic = True

    def __init__(self, strata: str = "frequency", debias: bool = False) -> None:
        super().__init__(strata)
        check_flag("debias", debias)
        self.debias = debias

    def _is_biased(self, batch: Batch) -> bool:
        return not self.debias

    def score_strata(self, strata: Strata) -> Tensor:
        code = strata.design(strata.code, 1)
        s = strata.design(strata.s, 1)
        both = torch.cat([code, s], -1)
        covariance = strata.weights.moments(both, both)
        ridge = self._ridge(code.shape[-1] + _columns_in_use(strata, s), strata)
        damped = covariance + (ridge * covariance + _MIN_VARIANCE) * identity_like(covariance)

        # The last pivots of the joint Cholesky factor are the deviations of s given the representation.
        first = code.shape[-1]
        given_code = log_pivots(damped)[..., first:]
        alone = log_pivots(damped[..., first:, first:])
        information = (alone - given_code).sum(-1)
        if not self.debias:
            return information
        of_code = fitted_columns(covariance[..., :first, :first], damped[..., :first, :first])
        of_s = fitted_columns(covariance[..., first:, first:], damped[..., first:, first:])
        return information - chance_information(of_code, of_s, strata.freedom)[..., 0, 0]

    def _ridge(self, columns: Any, strata: Strata) -> Any:
        if self.debias:
            return _MIN_RIDGE + crowding_ridge(columns, strata.freedom)
        return _MIN_RIDGE + (columns / strata.weights.total) ** 2


def _columns_in_use(strata: Strata, features: Tensor) -> Any:
    """The width of s's features, less the declared classes that a stratum lacks."""
    if strata.s.is_floating_point() or strata.counts is None:
        return features.shape[-1]
    is_present = strata.weights.sum(strata.indicators(strata.s)) > 0
    return is_present.sum(-1, keepdim=True).to(features.dtype)
