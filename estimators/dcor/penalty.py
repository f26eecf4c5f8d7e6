"""Distance correlation as a training penalty."""

import torch
from torch import Tensor

from depbench.core.options import check_flag
from depbench.estimators.dcor.distances import Metric, correlation_of
from depbench.estimators.dcor.sorted_sums import sorted_sums
from depbench.estimators.penalties.pairs import PairWeights, Sums, tiled_sums
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty

_CPU_TILE = 1024
_DEVICE_TILE = 4096
# Sorting beats all pairs from so many of them, over a whole stack: against labels, and for two columns.
_SORTED_FROM = 450**2
_TWICE_SORTED_FROM = 1000**2
_ROUNDING_IN_EPS = 100  # A distance variance below this, relative to the mean squared distance, is none.


class DcorPenalty(Penalty):
    """dCor² of the batch's standardised columns: the root has no finite gradient at independence. It has no model.

    Args:
        unbiased: As for ``estimate("dcor")``.

    Example:
        >>> import torch, depbench
        >>> code = torch.linspace(-1, 1, 100)
        >>> round(float(depbench.penalty("dcor")(code, code.square())), 2)
        0.22
    """

    has_fixed_shapes = True
    _min_visible_variance = 0.03
    is_isotropic = True

    def __init__(self, unbiased: bool = True, strata: str = "frequency") -> None:
        super().__init__(strata)
        check_flag("unbiased", unbiased)
        self.unbiased = unbiased

    def score_strata(self, strata: Strata) -> Tensor:
        weights = PairWeights.of(strata.weights, self.unbiased)
        sums = _by_sorting(strata, weights) if _sorts(strata) else _by_tiles(strata, weights)
        return correlation_of(sums, weights, _ROUNDING_IN_EPS * torch.finfo(strata.dtype).eps)


def _sorts(strata: Strata) -> bool:
    widths = [side.shape[-1] for side in (strata.code, strata.s) if side.is_floating_point()]
    if any(width > 1 for width in widths):
        return False
    models = strata.code.shape[0] if strata.code.ndim == 4 else 1
    return models * strata.rows**2 >= (_TWICE_SORTED_FROM if len(widths) == 2 else _SORTED_FROM)


def _by_sorting(strata: Strata, weights: PairWeights) -> Sums:
    def line(side: Tensor) -> Tensor:
        return strata.standardized(side)[..., 0] if side.is_floating_point() else strata.codes(side)

    return sorted_sums(line(strata.code), line(strata.s), weights, strata.dtype)


def _by_tiles(strata: Strata, weights: PairWeights) -> Sums:
    def metric(side: Tensor) -> Metric:
        if side.is_floating_point():
            return Metric(strata.weights.merged(strata.standardized(side)))
        labels = strata.codes(strata.weights.merged(side))
        return Metric(labels.new_empty(*labels.shape, 0, dtype=strata.dtype), labels)

    size = _CPU_TILE if strata.code.is_cpu else _DEVICE_TILE
    return tiled_sums(metric(strata.code).tile, metric(strata.s).tile, strata.rows, size, weights)
