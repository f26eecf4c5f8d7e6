"""How a set of features of the code differs with s."""

from typing import NamedTuple

from torch import Tensor

from depbench.estimators.penalties.tracing import at_least
from depbench.estimators.penalties.weights import RowWeights


class Gap(NamedTuple):
    """Between features f and the contrasts b of s.

    Attributes:
        covariance: (..., contrasts, features). For white f, its squared norm is the chi-square information within f.
        chance: (..., 1, 1) the part of that squared norm that comes from pairing each row with itself.
    """

    covariance: Tensor
    chance: Tensor

    @property
    def information(self) -> Tensor:
        """The squared norm without its bias: (..., 1, 1)."""
        return inner(self.covariance, self.covariance) - self.chance


class Contrasts(NamedTuple):
    """Centred functions of s, ready to be multiplied with features.

    Attributes:
        weighted: (..., contrasts, n), each row's values times its share of the weight.
        sizes: (..., 1, n) what a row's squared distance from the features' mean adds to ``Gap.chance``.
    """

    weighted: Tensor
    sizes: Tensor
    weights: RowWeights

    @classmethod
    def of(cls, contrasts: Tensor, weights: RowWeights) -> "Contrasts":
        weighted = (weights.apply(contrasts) / weights.total).mT
        bessel = weights.effective / at_least(weights.effective - 1, 1)
        return cls(weighted, bessel * weighted.square().sum(-2, keepdim=True), weights)


def inner(first: Tensor, second: Tensor) -> Tensor:
    """Of two matrices: (..., a, b) -> (..., 1, 1)."""
    return (first * second).sum((-2, -1), keepdim=True)
