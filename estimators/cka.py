"""Centred kernel alignment (Kornblith, Norouzi, Lee and Hinton 2019).

CKA compares two representations of the same rows. It is HSIC, normalised:

    CKA = HSIC(x, y) / √(HSIC(x, x) HSIC(y, y)).

With the linear kernel, HSIC(x, y) is the squared Frobenius norm of the cross-covariance, so no n × n matrix is needed.
The plain form tends to 1 as the columns outnumber the rows, even under independence. The default uses the unbiased
HSIC, which does not.

Example:
    >>> import numpy as np, depbench
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> rotated = x @ np.array([[0.6, -0.8], [0.8, 0.6]])
    >>> round(depbench.estimate("cka", x, 5 * rotated).value, 3)
    1.0
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.options import check_between, check_choice, check_flag
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Estimator, Statistic
from depbench.estimators.diagnostics.bias import mostly_bias, within_chance
from depbench.estimators.hsic.kernels import Kernel
from depbench.estimators.hsic.statistic import hsic, permuted_hsic
from depbench.estimators.models.features import centred_indicators
from depbench.estimators.strata import WEIGHTINGS, by_strata
from depbench.estimators.testing.permutation import permuted_by_strata
from depbench.estimators.traits import Cost, Traits

# Of one row's share of a variable's variance. Among few rows any one can have such a share.
LEVERAGE = Doubt(
    "leverage",
    "One row holds {share:.0%} of a variable's variance, so the linear kernel sees little else. Use kernel='rbf'.",
    threshold=0.5,
)
_MIN_ROWS_FOR_LEVERAGE = 20
# Under independence, n times the debiased value stays below this in 99% of draws.
_CHANCE_OVER_ROWS = 6
# The bandwidth is the exact median over at most so many rows, so that no rotation changes it.
_MEDIAN_ROWS = 2000
# A variable whose debiased HSIC with itself is under this share of the biased one has no spread but for rounding.
_MIN_SPREAD = 1e-12
# In units of the typical row. A product of two HSICs holds eighth powers, which must not overflow.
_LARGEST = 1e30
# Multiplications that take a few seconds: in an estimate, and in each of a test's permutations.
_ESTIMATE_WORK = 10**10
_PERMUTATION_WORK = 10**7
_MIN_USEFUL_ROWS = 500


def _estimate_rows(data: Samples) -> int:
    return max(_MIN_USEFUL_ROWS, _ESTIMATE_WORK // data.width**2)


def _test_rows(data: Samples) -> int:
    return max(_MIN_USEFUL_ROWS, min(Cost().test_rows(data), _PERMUTATION_WORK // data.width**2))


@dataclass(frozen=True)
class Cka(Estimator):
    """HSIC(x, y) / √(HSIC(x, x) HSIC(y, y)): 1 if y is x rotated, scaled or shifted, and 0 under independence.

    Columns keep their own scales, since standardising each would undo the invariance to rotation. Text, and a variable
    that is one discrete column, enter as indicators. There is no interval.

    Attributes:
        kernel: ``"linear"``, which sees only linear dependence, or ``"rbf"``: exp(−‖u − u′‖² / (2σ²)).
        unbiased: From U-statistics, which can be negative. Otherwise from V-statistics, which are biased upward when
            the columns are many for the rows.
        width: σ, as a multiple of each variable's median distance between unequal rows.
        strata: How the levels of a discrete z are weighted: ``"frequency"`` or ``"uniform"``.
    """

    name: ClassVar[str] = "cka"
    traits: ClassVar[Traits] = Traits(
        "cka", "Centred kernel alignment", z="discrete", cost=Cost(_estimate_rows, _test_rows, permutation="reuse")
    )

    kernel: str = "linear"
    unbiased: bool = True
    width: float = 1.0
    strata: str = "frequency"

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, ("linear", "rbf"))
        check_flag("unbiased", self.unbiased)
        check_between("width", self.width)
        check_choice("strata", self.strata, WEIGHTINGS)

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        result = by_strata(self, data, self.strata, self._within)
        could_be_zero = abs(result.value) < _CHANCE_OVER_ROWS / len(data)
        return result.doubted(within_chance(result.value, could_be_zero, "an alignment"))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        return data, permuted_by_strata(self, data, self.strata, self._permuted)

    def _within(self, data: Samples) -> Estimate:
        x = _features(data.x)
        y = _features(data.y)
        value = self._alignment(x, y, self.unbiased)
        result = Estimate(value, "cka")
        if not self.unbiased:
            result = result.doubted(mostly_bias(value, self._alignment(x, y, unbiased=True)))
        if self.kernel == "linear":
            result = result.doubted(_leverage(x) or _leverage(y))
        return result

    def _alignment(self, x: Tensor, y: Tensor, unbiased: bool) -> float:
        if self.kernel == "rbf":
            return float(hsic(self._gaussian(x), self._gaussian(y), unbiased, normalize=True))
        return _linear_alignment(x, y, unbiased)(torch.arange(len(x), device=x.device))

    def _permuted(self, data: Samples) -> Statistic:
        x = _features(data.x)
        y = _features(data.y)
        if self.kernel == "rbf":
            return permuted_hsic(self._gaussian(x), self._gaussian(y), self.unbiased, normalize=True)
        return _linear_alignment(x, y, self.unbiased)

    def _gaussian(self, features: Tensor) -> Kernel:
        return Kernel(features / (self.width * _median_distance(features)), None, features.dtype)


def _features(variable: Variable) -> Tensor:
    """In float64, shape (n, k). Numbers are scaled together, so that their typical row is as long as a label's."""
    is_label = variable.is_text | (variable.width == 1)
    numbers = torch.cat([variable.continuous, variable.discrete_values[:, ~is_label]], 1).double()
    parts = [centred_indicators(column, torch.float64) for column in variable.discrete[:, is_label].T]
    if numbers.shape[1]:
        bounded = (numbers / _typical(numbers.abs().amax(1))).clamp(-_LARGEST, _LARGEST)
        parts.append(bounded / _typical(bounded.norm(dim=1)))
    return torch.cat(parts, 1)


def _typical(sizes: Tensor) -> float:
    """The median of those that are not 0, or 1 if all are."""
    values = sizes.cpu().numpy()
    positive = values[values > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def _median_distance(features: Tensor) -> float:
    step = math.ceil(len(features) / _MEDIAN_ROWS)
    return _typical(torch.pdist(features[::step]))


def _linear_alignment(x: Tensor, y: Tensor, unbiased: bool) -> Statistic:
    """As a function of an order of y. It holds no n × n matrix unless the columns are more than the rows."""
    x = _narrowed(x - x.mean(0))
    y = _narrowed(y - y.mean(0))
    spreads = _spread(x, unbiased) * _spread(y, unbiased)
    if spreads == 0:
        return lambda order: 0.0
    return lambda order: _linear_hsic(x, y[order], unbiased) / math.sqrt(spreads)


def _narrowed(centred: Tensor) -> Tensor:
    """At most n columns with the same Gram matrix."""
    if centred.shape[1] <= len(centred):
        return centred
    return torch.linalg.qr(centred.T, mode="r").R.T


def _spread(centred: Tensor, unbiased: bool) -> float:
    """HSIC of a variable with itself. Debiased, it is 0 if all rows but one are equal."""
    own = _linear_hsic(centred, centred, unbiased)
    return own if own > _MIN_SPREAD * float(centred.square().sum(1).mean()) ** 2 else 0.0


def _linear_hsic(x: Tensor, y: Tensor, unbiased: bool) -> float:
    """Of centred columns. With K = XXᵀ and L = YYᵀ, Σ K∘L is ‖XᵀY‖², and every row of K and of L sums to 0."""
    n = len(x)
    product = float((x.T @ y).square().sum())
    if not unbiased:
        return product / n**2
    x_diagonal = x.square().sum(1)
    y_diagonal = y.square().sum(1)
    # Without the diagonal, each row sums to minus its diagonal entry.
    diagonals = float(x_diagonal @ y_diagonal)
    totals = float(x_diagonal.sum() * y_diagonal.sum())
    return (product - diagonals * n / (n - 2) + totals / ((n - 1) * (n - 2))) / (n * (n - 3))


def _leverage(features: Tensor) -> Doubt | None:
    if len(features) < _MIN_ROWS_FOR_LEVERAGE:
        return None
    squares = (features - features.mean(0)).square().sum(1)
    share = float(squares.max() / squares.sum())
    return LEVERAGE.if_above(share, share=share)
