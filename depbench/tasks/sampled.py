"""Tasks that offer rows, but not their conditionals."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.discrete import Table

Sides = tuple[Tensor, Tensor, Tensor]


class Sampled(Task):
    """A task that an estimator sees through samples alone."""

    def conditionals(self) -> Conditionals:
        raise UnsupportedError("This task offers samples only: pass the x and y of task.sample(n).")

    @abstractmethod
    def _draw(self, n: int, random: Random) -> Sides: ...


class Simulated(Sampled):
    """A task without a z, whose rows come from NumPy's generator."""

    @abstractmethod
    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]: ...

    def _draw(self, n: int, random: Random) -> Sides:
        x, y = self._rows(n, np.random.default_rng(random.seed()))
        return as_side(x, random), as_side(y, random), no_columns(n, random)


class Tabulated(Simulated):
    """A task whose truth is a sum over a table: of its levels, or of cells so fine that the sum is a quadrature."""

    @abstractmethod
    def _weights(self) -> np.ndarray:
        """Proportional to the probability of each cell, with x down and y across."""

    def _chi2(self) -> float:
        return Table(self._weights()).truth("chi2")

    def _mi(self) -> float:
        return Table(self._weights()).truth("mi")


def as_side(values: np.ndarray, random: Random) -> Tensor:
    """Rows of any shape as (n, columns)."""
    return random.place(torch.tensor(values.reshape(len(values), -1)))


def no_columns(n: int, random: Random) -> Tensor:
    """The z of a task that has none."""
    return random.place(torch.empty(n, 0))
