"""The kinds of task that the development and the held-out families of the ``hard`` suite share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depbench.tasks.base import Simulated
from depbench.tasks.distributions import Gaussian, Table
from depbench.tasks.kernels import midpoints
from depbench.tasks.responses import Response


class Tabulated(Simulated):
    """A task whose truth is a sum over a table: of its levels, or of cells so fine that the sum is a quadrature."""

    @abstractmethod
    def _weights(self) -> np.ndarray:
        """Proportional to the probability of each cell, with x down and y across."""

    def _chi2(self) -> float:
        return Table(self._weights()).truth("chi2")

    def _mi(self) -> float:
        return Table(self._weights()).truth("mi")


@dataclass(frozen=True)
class ImagePairs(Simulated):
    """Two images of one class, drawn apart. The classes are equally likely.

    ``paint`` maps classes (n,) to images (n, ...). No image may be possible in two classes: then each image tells the
    class, mi is log(classes), and chi2 is classes − 1.
    """

    classes: int
    paint: Callable[[np.ndarray, np.random.Generator], np.ndarray]

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        classes = generator.integers(self.classes, size=n)
        return self.paint(classes, generator), self.paint(classes, generator)

    def _chi2(self) -> float:
        return self.classes - 1

    def _mi(self) -> float:
        return math.log(self.classes)


@dataclass(frozen=True)
class Labelled(Tabulated):
    """x is standard normal, and y is a label that ``rule`` reads from its ``used`` columns.

    The rule must give each of its ``classes`` equally often. In a share ``noise`` of rows, y is another class.
    """

    columns: int
    used: tuple[int, ...]
    rule: Callable[[np.ndarray], np.ndarray]
    classes: int
    noise: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.normal(size=(n, self.columns))
        is_wrong = generator.random(n) < self.noise
        steps = generator.integers(1, self.classes, size=n)
        return x, (self.rule(x[:, self.used]) + is_wrong * steps) % self.classes

    def _weights(self) -> np.ndarray:
        return np.where(np.eye(self.classes), 1 - self.noise, self.noise / (self.classes - 1))


@dataclass(frozen=True)
class Unrelated(Simulated):
    """x and y are two draws of n rows from ``side``."""

    side: Callable[[int, np.random.Generator], np.ndarray]

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self.side(n, generator), self.side(n, generator)

    def _chi2(self) -> float:
        return 0.0

    def _mi(self) -> float:
        return 0.0


def pairs_holding(nats: ArrayLike) -> Gaussian:
    """Independent pairs of standard normal columns, one for each of these mutual informations."""
    correlations = np.sqrt(-np.expm1(-2 * np.asarray(nats, dtype=np.float64)))
    cross = np.diag(correlations)
    own = np.eye(len(cross))
    return Gaussian(len(cross), covariance=np.block([[own, cross], [cross, own]]))


@dataclass(frozen=True)
class HeavyTailed(Simulated):
    """A score from the SciPy distribution ``law``. x is ``shown`` of it, and y is the ``response`` to it.

    The tail of the law must be heavier than the response's noise. Then an extreme y tells x as closely as any other
    does, each further stretch of the tail adds as much to chi2 as the last or more, and chi2 is infinite.
    """

    law: Any
    response: Response
    shown: Callable[[np.ndarray], np.ndarray] = np.asarray

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scores = self.law.rvs(size=(n, 1), random_state=generator)
        return self.shown(scores), self.response.draw(scores, generator).astype(float)

    def _chi2(self) -> float:
        return math.inf

    def _mi(self) -> float:
        scores = midpoints(*self.law.interval(1 - 1e-6))[:, None]
        _, masses = self.response.cells(scores)
        return Table(self.law.pdf(scores) * masses).truth("mi")


# Columns for made-up tables

# The rows of a made-up table. A sample can be no larger.
POPULATION = 50_000


def categories(
    generator: np.random.Generator, levels: int, trait: np.ndarray | float = 0.0, skew: float = 0.5
) -> pd.Categorical:
    """A column whose k-th commonest level has a share of about k^−skew. Each level leans its own way with ``trait``."""
    popularity = -skew * np.log(1 + generator.permutation(levels))
    logits = popularity + np.outer(trait, generator.normal(scale=0.7, size=levels))
    return pd.Categorical((logits + generator.gumbel(size=(POPULATION, levels))).argmax(1))


def ratings(generator: np.random.Generator, levels: int, trait: np.ndarray) -> np.ndarray:
    """A standard normal trait with as much noise again, on a scale from 1 to ``levels``."""
    return np.digitize(generator.normal(trait), np.linspace(-1.8, 1.8, levels - 1)) + 1


def flags(generator: np.random.Generator, log_odds: np.ndarray | float) -> pd.Categorical:
    return pd.Categorical(generator.logistic(log_odds, size=POPULATION) > 0)
