"""Known distributions of one column given a row's *scores*, as in a generalised linear model.

Scores have the shape (n, k). The first is a location, on a scale where the noise has a spread of about 1. A response
draws values, and lists the probability of each of its *cells*: its levels, or nodes so close that a sum over them is
the integral.

Example:
    >>> import numpy as np
    >>> values, masses = Rating(cuts=(0.0,)).cells(np.array([[0.0], [2.0]]))
    >>> values.tolist(), masses.round(2).tolist()
    ([0, 1], [[0.5, 0.5], [0.12, 0.88]])
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from depbench.tasks.kernels import NORMAL_REACH

# The value of each cell (c,), and its probability in each row (n, c).
Cells = tuple[np.ndarray, np.ndarray]


class Response(ABC):
    """The distribution of a column given scores. It ``is_categorical`` if its values have no order."""

    is_categorical = False

    @abstractmethod
    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """A value for each row."""

    @abstractmethod
    def cells(self, scores: np.ndarray) -> Cells:
        """The cells, which are the same for all of these rows."""


@dataclass(frozen=True)
class Normal(Response):
    """The first score plus normal noise. A second score, if there is one, is the log of the noise's spread.

    With a ``log_scale``, the column is log-normal: it shows exp(log_scale · that).
    """

    log_scale: float | None = None

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return self._shown(generator.normal(scores[:, 0], self._spreads(scores)))

    def cells(self, scores: np.ndarray) -> Cells:
        means = scores[:, 0]
        spreads = self._spreads(scores)
        reach = NORMAL_REACH * spreads
        # At two nodes to a standard deviation, the trapezoid rule is exact for a normal density to rounding.
        nodes = np.arange((means - reach).min(), (means + reach).max(), spreads.min() / 2)
        log_densities = -(((nodes - means[:, None]) / spreads[:, None]) ** 2) / 2
        return self._shown(nodes), special.softmax(log_densities, axis=1)

    def _spreads(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores[:, 1:].sum(1))

    def _shown(self, values: np.ndarray) -> np.ndarray:
        return values if self.log_scale is None else np.exp(self.log_scale * values)


@dataclass(frozen=True)
class Censored(Response):
    """The score plus standard normal noise, read by an instrument that shows ``low`` to ``high``: a Tobit model."""

    low: float
    high: float

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return generator.normal(scores[:, 0]).clip(self.low, self.high)

    def cells(self, scores: np.ndarray) -> Cells:
        edges = np.linspace(self.low, self.high, 400)
        values = np.concatenate([[self.low], (edges[1:] + edges[:-1]) / 2, [self.high]])
        return values, np.diff(special.ndtr(edges - scores), prepend=0, append=1)


@dataclass(frozen=True)
class Count(Response):
    """A negative binomial count whose mean is exp(score). The larger ``shape`` is, the nearer it is to Poisson."""

    shape: float

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        rates = generator.gamma(self.shape, np.exp(scores[:, 0]) / self.shape)
        return generator.poisson(rates)

    def cells(self, scores: np.ndarray) -> Cells:
        success = self.shape / (self.shape + np.exp(scores))
        levels = np.arange(stats.nbinom.isf(1e-10, self.shape, success.min()) + 1)
        masses = stats.nbinom.pmf(levels, self.shape, success)
        return levels, masses / masses.sum(1, keepdims=True)


@dataclass(frozen=True)
class ZeroInflated(Response):
    """Zero, with the last score as its log odds. Otherwise ``base``, of the other scores, which is never negative."""

    base: Response

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        is_zero = generator.random(len(scores)) < special.expit(scores[:, -1])
        return np.where(is_zero, 0, self.base.draw(scores[:, :-1], generator))

    def cells(self, scores: np.ndarray) -> Cells:
        values, masses = self.base.cells(scores[:, :-1])
        positive = (1 - special.expit(scores[:, -1:])) * masses[:, values > 0]
        zero = 1 - positive.sum(1, keepdims=True)
        return np.append(0, values[values > 0]), np.hstack([zero, positive])


@dataclass(frozen=True)
class Rating(Response):
    """How many of the ``cuts`` lie below the score plus logistic noise: an ordered logit. One cut gives a flag."""

    cuts: tuple[float, ...]

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return np.searchsorted(self.cuts, generator.logistic(scores[:, 0]))

    def cells(self, scores: np.ndarray) -> Cells:
        below = special.expit(np.array(self.cuts) - scores)
        return np.arange(len(self.cuts) + 1), np.diff(below, prepend=0, append=1)


@dataclass(frozen=True)
class Choice(Response):
    """One of so many ``levels``, by a multinomial logit.

    Each level has a place among the scores, drawn once from a normal distribution with the deviation ``spread``. Its
    logit is minus half its squared distance from the row, plus a popularity that follows Zipf's law.
    """

    levels: int
    spread: float
    is_categorical = True

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """(n, k) -> (n, levels)."""
        fixed = np.random.default_rng(0)
        places = fixed.normal(scale=self.spread, size=(self.levels, scores.shape[1]))
        popularity = -np.log(1 + fixed.permutation(self.levels))
        return popularity - ((scores[:, None] - places) ** 2).sum(2) / 2

    def draw(self, scores: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return generator.gumbel(self.logits(scores)).argmax(1)

    def cells(self, scores: np.ndarray) -> Cells:
        return np.arange(self.levels), special.softmax(self.logits(scores), axis=1)
