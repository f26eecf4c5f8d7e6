"""A fast permutation statistic for the estimators that would have to be refitted for every permutation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.base import Estimator
from depbench.estimators.models.features import model_inputs
from depbench.estimators.strata import usable_strata
from depbench.estimators.traits import Cost, Traits

_DEGREES = (1, 2, 4, 8, 16)
_MAX_FEATURES = 64
_MAX_LEVELS = 64


@dataclass(frozen=True)
class ScoreTest(Estimator):
    """Chi-square information within fixed functions of each side: the sum of squared canonical correlations.

    Near independence, chi2 and twice the mutual information both reduce to it, and on two discrete columns it is
    Pearson's statistic. The functions are indicators, and cosines of the ranks at five degrees. Each degree's sum
    is standardised by its degrees of freedom, and the largest counts.
    """

    name: ClassVar[str] = "the score test"
    traits: ClassVar[Traits] = Traits(
        "chi2", "Score test", z="discrete", roles=("test",), cost=Cost(permutation="reuse")
    )

    def permuted_statistic(self, data: Samples) -> Callable[[Tensor], float]:
        strata = usable_strata(self, data)
        position = torch.empty(len(data), dtype=torch.long, device=strata[0].device)
        terms, freedom = [], torch.zeros(len(_DEGREES), dtype=torch.float64, device=position.device)
        for rows in strata:
            position[rows] = torch.arange(len(rows), device=rows.device)
            if not (part := data.take(rows)).has_constant_side:
                (left, in_left), (right, in_right) = _basis(part.x), _basis(part.y)
                terms.append((rows, left.T.contiguous(), right, in_left, in_right))
                freedom += in_left.sum(1) * in_right.sum(1)

        def statistic(order: Tensor) -> float:
            sums = torch.zeros_like(freedom)
            for rows, left, right, in_left, in_right in terms:
                squares = (left @ right.index_select(0, position[order[rows]])).square()
                sums += (len(rows) - 1) * ((in_left @ squares) * in_right).sum(1)
            return float(((sums - freedom) / (2 * freedom).clamp(min=1).sqrt()).max())

        return statistic


def _basis(side: Variable) -> tuple[Tensor, Tensor]:
    """Orthonormal, centred functions of a side (rows, k), and which of them each degree uses (degrees, k)."""
    rows = len(side.continuous)
    labels = [side.codes()] if level_count(side.codes()) <= _MAX_LEVELS else list(side.discrete.T)
    numbers = replace(side, continuous=side.continuous.double(), discrete=side.discrete[:, :0])
    angles = math.pi * torch.special.ndtr(model_inputs(numbers))  # Mid-ranks, from 0 to π.
    basis, widths, done = angles.new_full((rows, 1), rows**-0.5), [], 0
    for degree in _DEGREES:
        block = [(power * angles).cos() for power in range(done + 1, degree + 1)]
        if degree == 1:
            block += map(_indicators, labels)
        elif degree == 2 and 1 < (width := basis.shape[1] - 1) <= 6:  # Products, for what columns do only together.
            first, second = torch.triu_indices(width, width, device=basis.device) + 1
            block.append(basis[:, first] * basis[:, second] * rows)
        features = torch.cat(block, 1)
        if degree == 1 or basis.shape[1] + features.shape[1] <= min(_MAX_FEATURES, rows / 5):
            basis = torch.cat([basis, _new_directions(features, basis)], 1)
        widths.append(basis.shape[1] - 1)
        done = degree
    used = torch.arange(widths[-1], device=basis.device) < torch.tensor(widths, device=basis.device)[:, None]
    return basis[:, 1:].contiguous(), used.double()


def _indicators(codes: Tensor) -> Tensor:
    """Of the commonest levels. The rest count as one."""
    commonest = codes.bincount().argsort(descending=True, stable=True)[:_MAX_LEVELS]
    return (codes[:, None] == commonest).double()


def _new_directions(features: Tensor, basis: Tensor) -> Tensor:
    """An orthonormal basis of what the features add. Of a wide side, only its main directions."""
    rest = features - basis @ (basis.T @ features)
    if rest.shape[1] == 0:
        return rest
    directions, sizes, _ = torch.linalg.svd(rest, full_matrices=False)
    return directions[:, sizes > 1e-6][:, : min(_MAX_FEATURES, max(1, len(rest) // 2))]
