"""What a fit to one small batch reads when nothing is there, for the ``debias=True`` forms to take away."""

from typing import Any

import torch
from torch import Tensor

from depbench.estimators.penalties.linear import identity_like, solve
from depbench.estimators.penalties.tracing import at_least
from depbench.estimators.penalties.weights import RowWeights

_LEAST_FREEDOM = 0.25  # Keeps logarithms finite when the fitted columns use up the rows.


def crowding_ridge(columns: Any, rows: Any) -> Any:
    """A ridge for unit variances that is 0 until the columns are half the rows, and 1 when they are as many."""
    return at_least(2 * columns / rows - 1, 0) ** 2


def fitted_columns(covariance: Tensor, damped: Tensor) -> Tensor:
    """tr(damped⁻¹ covariance): how many columns a ridge fit really uses, (..., 1, 1). Constant ones count for 0."""
    ratios = solve(damped, covariance)
    return (ratios * identity_like(ratios)).sum((-2, -1), keepdim=True)


def chance_information(first: Tensor, second: Tensor, freedom: Any) -> Tensor:
    """The mean excess of the Gaussian mutual information between so many columns, fitted to ``freedom`` + 1 rows.

    From the mean log determinant of a Wishart matrix, whose sum of digammas is taken as an integral so that the
    counts need not be whole. For Gaussian data it does not depend on the true information.
    """

    def integral(used: Tensor) -> Tensor:
        left = (freedom - 0.5 - used).clamp(min=_LEAST_FREEDOM)
        return left * (left / freedom).log()

    return 0.5 * (integral(0 * first) - integral(first) - integral(second) + integral(first + second))


def chance_spread(errors: Tensor, sizes: Tensor, weights: RowWeights) -> Tensor:
    """The variance, by chance, of a group's mean square over the pooled one: (..., groups, d).

    Args:
        errors: (..., rows, d), about the means of their groups.
        sizes: The groups' total weights, (..., groups, 1).
        weights: Of the rows.
    """
    squares = errors.square()
    kurtosis = weights.mean(squares.square()) / (weights.mean(squares).square() + torch.finfo(errors.dtype).eps)
    rows = (sizes * weights.effective / weights.total).clamp(min=1)
    return (kurtosis - 1).clamp(min=0) * (1 / rows - 1 / at_least(weights.effective, 1)).clamp(min=0)
