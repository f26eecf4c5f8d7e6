"""HSIC under many reorderings of one side, reusing what a reordering does not change."""

import torch
from torch import Tensor

from depbench.core.limits import refuse_above
from depbench.estimators.base import Statistic
from depbench.estimators.hsic import statistic
from depbench.estimators.hsic.kernels import Kernel
from depbench.estimators.hsic.tiles import Gram, coefficients

# Numbers kept between permutations: 256 MB. Whole Gram matrices take both of them and two reordered copies.
_KEPT_ELEMENTS = 2**25
_KEPT_MATRICES = 4
# Beyond this, a permutation that visits all pairs takes seconds.
_MAX_TILED_ROWS = 2**15
# A direction with under this share of the largest variance is far below the factor's own error.
_LEAST_VARIANCE_SHARE = 1e-12

_ALL = slice(None)


def permuted_hsic(first: Kernel, second: Kernel, unbiased: bool, normalize: bool = False) -> Statistic:
    """A function from an order of the second side's rows, shape (n,), to HSIC."""
    plain = _cheapest(first, second, unbiased)  # First, as it may refuse.
    if not normalize:
        return plain
    scale = float(statistic.normalizer(first, second, unbiased))
    return lambda order: scale * plain(order)


def _cheapest(first: Kernel, second: Kernel, unbiased: bool) -> Statistic:
    n = len(first)
    factors = statistic.low_rank(first, second)
    if factors and n * sum(len(factor.nodes) for factor in factors) <= _KEPT_ELEMENTS:
        return _from_features(factors[0].rows(_ALL).double(), factors[1].rows(_ALL).double(), unbiased)
    if _KEPT_MATRICES * n * n <= _KEPT_ELEMENTS:
        return _from_grams(Gram(first).tile(_ALL, _ALL).double(), Gram(second).tile(_ALL, _ALL).double(), unbiased)
    if not factors:
        cheaper = "Test a random subset of the rows, or one column a side."
        refuse_above(n, _MAX_TILED_ROWS, "rows in an HSIC test of vectors", cheaper)
    return lambda order: float(statistic.hsic(first, second.take(order), unbiased))


def _from_grams(first: Tensor, second: Tensor, unbiased: bool) -> Statistic:
    n = len(first)
    first_totals = first.sum(1)
    second_totals = second.sum(1)
    reordered = torch.empty_like(second)

    def value(order: Tensor) -> float:
        torch.gather(second.index_select(0, order), 1, order.expand(n, n), out=reordered)
        sums = statistic.row_sums(first.view(-1) @ reordered.view(-1), first_totals, second_totals[order])
        return float(statistic.from_sums(sums, n, unbiased))

    return value


def _from_features(first: Tensor, second: Tensor, unbiased: bool) -> Statistic:
    """One small product gives both terms that an order changes: Σ K∘L, and the product of the row sums."""
    n = len(first)
    left = _with_row_sums(first, unbiased).T.contiguous()
    right = _with_row_sums(second, unbiased)
    scale, totals_weight, rows_weight = coefficients(n, unbiased)
    constant = totals_weight * float(left[-1].sum() * right[:, -1].sum()) - n * unbiased

    def value(order: Tensor) -> float:
        cross = left @ right.index_select(0, order)
        product = float(cross[:-1, :-1].square().sum())
        return scale * (product + constant - rows_weight * float(cross[-1, -1]))

    return value


def _with_row_sums(features: Tensor, unbiased: bool) -> Tensor:
    """The features' main directions, then the Gram matrix's row sums: without its diagonal, if ``unbiased``."""
    variances, axes = torch.linalg.eigh(features.T @ features)
    kept = features @ axes[:, variances > _LEAST_VARIANCE_SHARE * variances[-1]]
    row_sums = kept @ kept.sum(0)[:, None] - int(unbiased)
    return torch.cat([kept, row_sums], 1)
