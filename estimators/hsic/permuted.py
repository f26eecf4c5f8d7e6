"""HSIC under many reorderings of one side, reusing what a reordering does not change."""

from collections.abc import Callable

import torch
from torch import Tensor

from depbench.core.limits import refuse_above
from depbench.estimators.hsic import statistic
from depbench.estimators.hsic.kernels import Kernel
from depbench.estimators.hsic.tiles import Gram

_KEPT_ELEMENTS = 2**25
_MAX_TILED_ROWS = 2**15


def permuted_hsic(first: Kernel, second: Kernel, unbiased: bool) -> Callable[[Tensor], float]:
    """A function from an order of the second side's rows, shape (n,), to HSIC."""
    n, everything = len(first), slice(None)
    factors = statistic.low_rank(first, second)
    if factors and n * sum(len(factor.nodes) for factor in factors) <= _KEPT_ELEMENTS:
        left, right = (factor.rows(everything).double() for factor in factors)
        totals = left.sum(0), right.sum(0)

        def sums(order: Tensor) -> statistic.Sums:
            return statistic.factor_sums(left.T @ right.index_select(0, order), *totals)

    elif 4 * n * n <= _KEPT_ELEMENTS:
        left, right = (Gram(k).tile(everything, everything).double() for k in (first, second))
        totals = left.sum(1), right.sum(1)
        lookup = right.new_empty(n, n)

        def sums(order: Tensor) -> statistic.Sums:
            torch.gather(right.index_select(0, order), 1, order.expand(n, n), out=lookup)
            return statistic.row_sums(left.view(-1) @ lookup.view(-1), totals[0], totals[1][order])

    else:
        if not factors:  # Then each permutation visits all pairs.
            cheaper = "Test a random subset of the rows, or one column a side."
            refuse_above(n, _MAX_TILED_ROWS, "rows in an HSIC test of vectors", cheaper)
        return lambda order: float(statistic.hsic(first, second.take(order), unbiased))
    return lambda order: float(statistic.from_sums(sums(order), n, unbiased))
