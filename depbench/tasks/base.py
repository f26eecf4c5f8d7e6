"""What every task is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.options import check_between, check_choice, check_count
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.lattice import Lattice

MEASURES = ("chi2", "mi", "hsic", "dcor")


class Task(ABC):
    """A distribution of (x, y) that knows how dependent they are."""

    @abstractmethod
    def conditionals(self) -> Conditionals:
        """The distributions, without the truth: all that an estimator may see."""

    @abstractmethod
    def _chi2(self) -> float: ...

    @abstractmethod
    def _mi(self) -> float: ...

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return self._lattice_for("hsic").hsic(bandwidth, normalize)

    def _dcor(self) -> float:
        return self._lattice_for("dcor").dcor()

    def _lattice(self) -> Lattice | None:
        """The law on fine nodes, where each side has one degree of freedom."""
        return None

    def _lattice_for(self, measure: str) -> Lattice:
        if (lattice := self._lattice()) is None:
            raise UnsupportedError(f"This task does not know its {measure}.")
        return lattice

    def _draw(self, n: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        return self.conditionals().sample(n, random)

    def sample(self, n: int, seed: int | None = 0) -> tuple[np.ndarray, ...]:
        """``(x, y)`` as arrays of shape (n, dim); ``(x, y, z)`` for a conditional task."""
        check_count("n", n)
        # Offset from the estimators' stream, so that one seed for both does not tie a model to its data.
        return tuple(side.numpy() for side in self._draw(n, Random(Random(seed).seed())) if side.shape[1])

    def truth(self, measure: str, bandwidth: float | None = None, normalize: bool = False) -> float:
        """The true ``"chi2"``, ``"mi"`` (nats), ``"dcor"``, or ``"hsic"`` with Gaussian kernels of this bandwidth."""
        check_choice("measure", measure, MEASURES)
        if measure in ("chi2", "mi"):
            return float(self._chi2() if measure == "chi2" else self._mi())
        if bandwidth is not None:
            check_between("bandwidth", bandwidth)
        if abs(self._mi()) < 1e-14:  # Under independence every measure is 0, whatever its kernel.
            return 0.0
        if measure == "dcor":
            return float(self._dcor())
        if bandwidth is None:
            raise UnsupportedError("The true hsic depends on the kernel: give a bandwidth.")
        return float(self._hsic(bandwidth, normalize))


@dataclass(frozen=True)
class Law:
    """A ``Conditional`` from two functions."""

    density: Callable[[Tensor, Tensor], Tensor]
    draw: Callable[[Tensor, Random], Tensor]
    levels: int | None = None
    dim: int = 1

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor:
        return self.density(value, given).reshape(len(value))

    def sample(self, given: Tensor, random: Random) -> Tensor:
        return self.draw(given, random).reshape(len(given), self.dim).to(given)


def categorical(levels: int, probabilities: Callable[[Tensor], Tensor]) -> Law:
    """A discrete law from its probabilities: given (n, k) -> (n, levels)."""
    return Law(
        lambda value, given: probabilities(given).gather(1, value.long()).log(),
        lambda given, random: random.categorical(probabilities(given)),
        levels,
    )


def chi2_of_gaussian(mi: float) -> float:
    """CHI2 Eq. 21, through mi = ½ log(1 + chi2)."""
    return math.expm1(2 * mi) if mi < 350 else math.inf
