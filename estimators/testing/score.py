"""A fast permutation statistic for the estimators that would have to be refitted for every permutation."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.models.features import model_inputs
from depbench.estimators.testing.permutation import varying_levels
from depbench.estimators.traits import Cost, Traits

_DEGREES = (1, 2, 4, 8, 16)
# A variable has at most so many functions, which bounds a permutation's cost, and beyond the first degree at least so
# many rows for each, which keeps the sum near its chi-square law.
_MAX_FEATURES = 64
_ROWS_PER_FEATURE = 5
# Labels beyond the commonest so many count as one.
_MAX_LEVELS = 64
# Products of pairs grow with the square of the columns, so only this many columns get them.
_MAX_PRODUCT_COLUMNS = 6
# A direction with a smaller singular value is rounding.
_MIN_SINGULAR_VALUE = 1e-6


@dataclass(frozen=True)
class ScoreTest(Estimator):
    """Chi-square information within fixed functions of x and y: the sum of squared canonical correlations.

    Near independence, chi2 and twice the mutual information both reduce to it, and on two discrete columns it is
    Pearson's statistic. The functions are indicators, and cosines of the ranks at five degrees. Each degree's sum
    is standardised by its degrees of freedom, and the largest counts.
    """

    name: ClassVar[str] = "the score test"
    traits: ClassVar[Traits] = Traits(
        "chi2", "Score test", z="discrete", roles=("test",), cost=Cost(permutation="reuse")
    )

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        terms = []
        freedom = torch.zeros(len(_DEGREES), dtype=torch.float64, device=random.device)
        for level in varying_levels(self, data):
            x = _basis(level.data.x)
            y = _basis(level.data.y)
            terms.append((level, x.functions.T.contiguous(), y.functions, x.used, y.used))
            freedom += x.used.sum(1) * y.used.sum(1)
        deviations = (2 * freedom).clamp(min=1).sqrt()

        def statistic(order: Tensor) -> float:
            sums = torch.zeros_like(freedom)
            for level, left, right, left_used, right_used in terms:
                squares = (left @ right.index_select(0, level.own_order(order))).square()
                sums += (len(level.rows) - 1) * ((left_used @ squares) * right_used).sum(1)
            return float(((sums - freedom) / deviations).max())

        return data, statistic


class _Basis(NamedTuple):
    functions: Tensor  # (rows, k): orthonormal and centred.
    used: Tensor  # (degrees, k): 1 where a degree uses a function.


def _basis(variable: Variable) -> _Basis:
    rows = len(variable.continuous)
    numbers = replace(variable, continuous=variable.continuous.double(), discrete=variable.discrete[:, :0])
    angles = math.pi * torch.special.ndtr(model_inputs(numbers))  # Mid-ranks, from 0 to π.
    room = min(_MAX_FEATURES, rows / _ROWS_PER_FEATURE)

    basis = angles.new_full((rows, 1), rows**-0.5)
    widths = []
    for previous, degree in zip((0, *_DEGREES), _DEGREES, strict=False):
        block = [(power * angles).cos() for power in range(previous + 1, degree + 1)]
        if degree == 1:
            block += _label_indicators(variable)
        if degree == 2:
            block += _products(basis)
        features = torch.cat(block, 1)
        if degree == 1 or basis.shape[1] + features.shape[1] <= room:
            basis = torch.cat([basis, _new_directions(features, basis)], 1)
        widths.append(basis.shape[1] - 1)

    used = torch.arange(widths[-1], device=basis.device) < torch.tensor(widths, device=basis.device)[:, None]
    return _Basis(basis[:, 1:].contiguous(), used.double())


def _label_indicators(variable: Variable) -> list[Tensor]:
    """Of the combinations of the discrete columns if they are few, and otherwise of each column."""
    if level_count(variable.codes()) <= _MAX_LEVELS:
        return [_indicators(variable.codes())]
    return [_indicators(column) for column in variable.discrete.T]


def _indicators(codes: Tensor) -> Tensor:
    commonest = codes.bincount().argsort(descending=True, stable=True)[:_MAX_LEVELS]
    return (codes[:, None] == commonest).double()


def _products(basis: Tensor) -> list[Tensor]:
    """Of pairs of functions, for what columns do only together. Column 0 of the basis is the constant."""
    width = basis.shape[1] - 1
    if not 1 < width <= _MAX_PRODUCT_COLUMNS:
        return []
    first, second = torch.triu_indices(width, width, device=basis.device) + 1
    return [basis[:, first] * basis[:, second] * len(basis)]


def _new_directions(features: Tensor, basis: Tensor) -> Tensor:
    """An orthonormal basis of what the features add. Of a wide variable, only its main directions."""
    rest = features - basis @ (basis.T @ features)
    if rest.shape[1] == 0:
        return rest
    directions, sizes, _ = torch.linalg.svd(rest, full_matrices=False)
    count = min(_MAX_FEATURES, max(1, len(rest) // 2))
    return directions[:, sizes > _MIN_SINGULAR_VALUE][:, :count]
