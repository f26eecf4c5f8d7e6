"""HSIC under many reorderings of one side, reusing what a reordering does not change."""

from collections.abc import Callable

import torch
from torch import Tensor

from depbench.core.limits import refuse_above
from depbench.estimators.hsic import statistic
from depbench.estimators.hsic.kernels import Kernel
from depbench.estimators.hsic.tiles import Gram, coefficients

_KEPT_ELEMENTS = 2**25
_MAX_TILED_ROWS = 2**15


def permuted_hsic(first: Kernel, second: Kernel, unbiased: bool) -> Callable[[Tensor], float]:
    """A function from an order of the second side's rows, shape (n,), to HSIC."""
    n, everything = len(first), slice(None)
    factors = statistic.low_rank(first, second)
    if factors and n * sum(len(factor.nodes) for factor in factors) <= _KEPT_ELEMENTS:
        return _from_features(factors[0].rows(everything).double(), factors[1].rows(everything).double(), unbiased)
    if 4 * n * n <= _KEPT_ELEMENTS:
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


def _from_features(first: Tensor, second: Tensor, unbiased: bool) -> Callable[[Tensor], float]:
    """One small product gives both terms that an order changes: Σ K∘L, and the product of the row sums."""

    def widened(features: Tensor) -> Tensor:
        sizes, axes = torch.linalg.eigh(features.T @ features)
        kept = features @ axes[:, sizes > 1e-12 * sizes[-1]]  # The rest is far below the factor's own error.
        return torch.cat([kept, kept @ kept.sum(0)[:, None] - int(unbiased)], 1)

    n, left, right = len(first), widened(first).T.contiguous(), widened(second)
    g, a, b = coefficients(n, unbiased)
    constant = a * float(left[-1].sum() * right[:, -1].sum()) - n * unbiased

    def value(order: Tensor) -> float:
        cross = left @ right.index_select(0, order)
        return g * (float(cross[:-1, :-1].square().sum()) + constant - b * float(cross[-1, -1]))

    return value
