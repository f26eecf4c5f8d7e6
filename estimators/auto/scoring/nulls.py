"""Two readings of "independent", each with its own variance of a score and its own p-value of a view."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from depbench.estimators.auto.scoring.bases import Basis
from depbench.estimators.auto.scoring.tails import correlated_tail, permutation_tail, rare_event_tail
from depbench.estimators.auto.scoring.units import Rows, cross
from depbench.estimators.auto.scoring.views import LEFT_RESOLUTIONS, RIGHT_RESOLUTIONS

# Above this skewness of a score, its far tail is several times the normal one.
_MOST_SKEWNESS = 0.15


class Null(Protocol):
    def variance(self, left: Basis, right: Basis) -> Tensor:
        """Of each sum of products, in a shape that broadcasts to (a, b, p, q)."""

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        """Quick p-values of the views' sums of squared scores (a, b, views). They may be too small."""

    def needs_care(self, left: Basis, right: Basis) -> np.ndarray:
        """Which pairs (a, b) need ``careful_pvalue`` before a small p-value is believed."""

    def careful_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        """The p-value of one view's scores (p, q), from its functions (rows, p) and (rows, q)."""


def by_view(left: Tensor, right: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Figures of shape (columns, resolutions), laid out to broadcast to (a, b, views)."""
    return left[:, None, LEFT_RESOLUTIONS].cpu().numpy(), right[None, :, RIGHT_RESOLUTIONS].cpu().numpy()


@dataclass(frozen=True)
class Exchangeable:
    """Every pairing of the rows is as likely as the one seen. The moments of a permutation test are then known."""

    def variance(self, left: Basis, right: Basis) -> Tensor:
        return left.values.new_tensor(left.rows**2 / (left.rows - 1))

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        sizes = by_view(left.sizes, right.sizes)
        return permutation_tail(squares, sizes, by_view(left.unevenness, right.unevenness), left.rows)

    def needs_care(self, left: Basis, right: Basis) -> np.ndarray:
        skewness = torch.outer(_skewness(left), _skewness(right)) / left.rows**0.5
        return (skewness > _MOST_SKEWNESS).cpu().numpy()

    def careful_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        return rare_event_tail(scores, left, right)


def _skewness(basis: Basis) -> Tensor:
    """Of each column's functions, roughly; for a flag, exactly."""
    return (basis.unevenness / basis.sizes.clamp(min=1)).amax(1).sqrt()


@dataclass(frozen=True)
class Uncorrelated:
    """The products have mean zero, and their variance must be read from the data.

    Three estimates are made and the largest counts, since each fails where another holds: Σ r²s² is too small when
    rare values happen not to meet, Σ E[r²|z] E[s²|z] when the regression misses a change of spread, and both when
    rows depend on each other.

    Attributes:
        fitted: The regression on z of functions (columns, rows, functions).
        inflation: (rows,), 1 / (1 − leverage), since a residual is smaller than its error.
        units: What is independent.
        margin: The bias that an imperfect regression may leave, in standard deviations. It counts as variance of the
            scores that it moves: first function with first, and second with second.
    """

    fitted: Callable[[Tensor], Tensor]
    inflation: Tensor
    units: Rows = field(default_factory=Rows)
    margin: float = 0.0

    def variance(self, left: Basis, right: Basis) -> Tensor:
        inflation = self.inflation.to(left.values.dtype)[:, None]
        first = left.values.square()
        second = right.values.square() * inflation
        by_rows, by_model = cross(first, torch.cat([second, self.fitted(second)], 2)).chunk(2, -1)
        variance = torch.maximum(by_rows, by_model)
        by_units = self.units.variance(left.values, right.values)
        if by_units is not None:
            variance = torch.maximum(variance, by_units)
        variance[:, :, :2, :2].diagonal(dim1=2, dim2=3).mul_(1 + self.margin**2)
        return variance

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        first, second = by_view(left.sizes, right.sizes)
        return chdtrc((first * second).clip(min=1), squares)

    def needs_care(self, left: Basis, right: Basis) -> np.ndarray:
        return (torch.outer(left.sizes[:, -1], right.sizes[:, -1]) > 1).cpu().numpy()

    def careful_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        if scores.numel() == 1:
            return 0.0  # One score is correlated with no other, so its quick p-value stands.
        return correlated_tail(float(scores.square().sum()), self.units.sums(left, right).flatten(1))
