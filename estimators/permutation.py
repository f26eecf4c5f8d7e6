"""A permutation statistic that is averaged over the levels of a discrete z."""

from collections.abc import Callable

import torch
from torch import Tensor

from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.strata import stratum_weights, usable_strata

Statistic = Callable[[Tensor], float]


def permuted_by_strata(
    method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Statistic]
) -> Statistic:
    """``within(stratum)`` is the statistic as a function of an order of that stratum's y."""
    strata = usable_strata(method, data)
    position, terms = torch.empty(len(data), dtype=torch.long, device=strata[0].device), []
    for rows, weight in zip(strata, stratum_weights(list(map(len, strata)), weighting), strict=True):
        position[rows] = torch.arange(len(rows), device=rows.device)
        if not (part := data.take(rows)).has_constant_side:
            terms.append((rows, weight, within(part)))
    return lambda order: float(sum(weight * term(position[order[rows]]) for rows, weight, term in terms))
