"""A permutation statistic that is made within each level of a discrete z."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.samples import Samples
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.strata import stratum_weights, usable_strata


@dataclass(frozen=True)
class Level:
    """One level of z: its ``rows`` among all, their ``data``, and its ``weight`` in the mean over levels."""

    rows: Tensor
    data: Samples
    weight: float
    positions: Tensor  # (n,): where each row stands within its own level.

    def own_order(self, order: Tensor) -> Tensor:
        """This level's part of an order of all rows, as an order of its own rows."""
        if len(self.rows) == len(order):
            return order
        return self.positions[order[self.rows]]


def varying_levels(method: Estimator, data: Samples, weighting: str = "frequency") -> Iterator[Level]:
    """The levels that a permutation can change: those with enough rows, in which neither side is constant."""
    strata = usable_strata(method, data)
    weights = stratum_weights([len(rows) for rows in strata], weighting)
    positions = torch.empty(len(data), dtype=torch.long, device=strata[0].device)
    for rows, weight in zip(strata, weights, strict=True):
        positions[rows] = torch.arange(len(rows), device=rows.device)
        part = data.take(rows)
        if not part.has_constant_side:
            yield Level(rows, part, weight, positions)


def permuted_by_strata(
    method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Statistic]
) -> Statistic:
    """The weighted mean over the levels of z of the statistic that ``within`` prepares for each."""
    terms = [(level, within(level.data)) for level in varying_levels(method, data, weighting)]

    def statistic(order: Tensor) -> float:
        return float(sum(level.weight * term(level.own_order(order)) for level, term in terms))

    return statistic
