"""What every task is: a distribution of (x, y), perhaps given z, that knows how dependent they are.

A ``Task`` gives its conditional distributions and its true mi and chi2. A ``Sampled`` one can only draw rows. A user's
own task needs neither class, only ``sample`` and ``truth``, and ``true_value`` asks any of them for its truth.
"""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depbench.core.conditionals import Conditionals
from depbench.core.errors import UnsupportedError
from depbench.core.options import MAX_ELEMENTS, check_between, check_choice, check_count
from depbench.core.randomness import Random
from depbench.tasks.kernels import Lattice

INFORMATION_MEASURES = ("chi2", "mi")
MEASURES = (*INFORMATION_MEASURES, "hsic", "dcor")

# An information this near 0 is what rounding leaves of a difference of log-determinants.
ROUNDING = 1e-14

# Above this mi, exp(2 mi) is about to overflow a float64.
_LARGEST_FINITE_MI = 350


class Task(ABC):
    """A distribution of (x, y) that knows how dependent they are.

    Attributes:
        checksum: That of the real data that its rows come from. None if they are simulated.
    """

    checksum: str | None = None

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
        """The distribution on fine nodes, where each variable has one degree of freedom."""
        return None

    def _lattice_for(self, measure: str) -> Lattice:
        lattice = self._lattice()
        if lattice is None:
            raise UnsupportedError(f"This task does not know its {measure}.")
        return lattice

    def _draw(self, n: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        return self.conditionals().sample(n, random)

    def sample(self, n: int, seed: int | None = 0) -> tuple[np.ndarray, ...]:
        """Draw rows.

        Args:
            n: How many.
            seed: Fixes them. None draws a fresh one.

        Returns:
            ``(x, y)`` as arrays of shape (n, dim), or ``(x, y, z)`` for a conditional task. The tables of the ``hard``
            suite give data frames of numbers, in which categorical columns have the dtype ``category``.

        Example:
            >>> import depbench
            >>> [variable.shape for variable in depbench.task("partial-gaussian").sample(5)]
            [(5, 1), (5, 1), (5, 1)]
        """
        check_count("n", n, most=MAX_ELEMENTS)
        # Offset from the estimators' stream, so that one seed for both does not tie a model to its data.
        random = Random(Random(seed).seed())
        return tuple(variable.numpy() for variable in self._draw(n, random) if variable.shape[1])

    def truth(self, measure: str, bandwidth: float | None = None, normalize: bool = False) -> float:
        """The true dependence between x and y, given z if there is one.

        Args:
            measure: ``"chi2"``, ``"mi"`` (nats), ``"dcor"`` or ``"hsic"``.
            bandwidth: For ``"hsic"``, that of both Gaussian kernels.
            normalize: For ``"hsic"``, divide by the geometric mean of each variable's HSIC with itself.

        Returns:
            The value, which for chi2 may be infinite.

        Raises:
            UnsupportedError: This task does not know it.

        Example:
            >>> import depbench
            >>> depbench.task("additive", epsilon=0.1).truth("chi2")
            5.0
        """
        check_choice("measure", measure, MEASURES)
        if measure in INFORMATION_MEASURES:
            value = float(self._mi() if measure == "mi" else self._chi2())
            return 0.0 if abs(value) < ROUNDING else value
        if bandwidth is not None:
            check_between("bandwidth", bandwidth)
        if abs(self._mi()) < ROUNDING:  # Under independence every measure is 0, whatever its kernel.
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
    """A discrete distribution from its probabilities: given (n, k) -> (n, levels)."""

    def density(value: Tensor, given: Tensor) -> Tensor:
        return probabilities(given).gather(1, value.long()).log()

    def draw(given: Tensor, random: Random) -> Tensor:
        return random.categorical(probabilities(given))

    return Law(density, draw, levels)


def chi2_of_gaussian(mi: float) -> float:
    """CHI2 Eq. 21, through mi = ½ log(1 + chi2)."""
    return math.expm1(2 * mi) if mi < _LARGEST_FINITE_MI else math.inf


# Tasks that offer rows, but not their conditionals

Variables = tuple[Tensor, Tensor, Tensor]


class Sampled(Task):
    """A task that an estimator sees through samples alone."""

    def conditionals(self) -> Conditionals:
        raise UnsupportedError("This task offers samples only: pass the x and y of task.sample(n).")

    @abstractmethod
    def _draw(self, n: int, random: Random) -> Variables: ...


class Simulated(Sampled):
    """A task without a z, whose rows come from NumPy's generator."""

    @abstractmethod
    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]: ...

    def _draw(self, n: int, random: Random) -> Variables:
        x, y = self._rows(n, np.random.default_rng(random.seed()))
        return as_variable(x, random), as_variable(y, random), no_columns(n, random)


def as_variable(values: np.ndarray, random: Random) -> Tensor:
    """Rows of any shape as (n, columns)."""
    return random.place(torch.tensor(values.reshape(len(values), -1)))


def no_columns(n: int, random: Random) -> Tensor:
    """The z of a task that has none."""
    return random.place(torch.empty(n, 0))


# The truth of any task, built in or a user's own


def true_value(task: Any, measure: str, options: Mapping[str, Any]) -> float:
    """The task's truth in this measure, under the options that select it, such as a bandwidth.

    Raises:
        UnsupportedError: The task does not know it.
    """
    value = _asked(task, measure, options)
    if value is None and _is_independent(task):
        return 0.0  # Any measure is 0 under independence.
    if value is None:
        raise UnsupportedError(f"This task does not know its {measure}.")
    if measure in INFORMATION_MEASURES and abs(value) < ROUNDING:  # A true hsic can be far smaller.
        return 0.0
    return value


def _is_independent(task: Any) -> bool:
    mi = _asked(task, "mi", {})
    return mi is not None and abs(mi) < ROUNDING


def _asked(task: Any, measure: str, options: Mapping[str, Any]) -> float | None:
    """None for a measure that the task has not heard of, or options that its ``truth`` does not take."""
    if isinstance(task, Task) and measure not in MEASURES:
        return None
    try:
        inspect.signature(task.truth).bind(measure, **options)
    except TypeError:
        return None
    value = task.truth(measure, **options)
    return None if value is None else float(value)
