"""Counts with many levels. A variant is named for the columns of a side."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats

from depbench.tasks.parts.blocks import side_by_side
from depbench.tasks.sampled import Tabulated

# The sums stop here. What lies beyond changes no task's chi2 in its sixth digit.
_LEVELS = np.arange(400)


@dataclass(frozen=True)
class Overdispersed(Tabulated):
    """Two Poisson counts with one rate, which is gamma with this ``shape`` and ``scale``."""

    shape: float
    scale: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rate = generator.gamma(self.shape, self.scale, size=n)
        return generator.poisson(rate), generator.poisson(rate)

    def _weights(self) -> np.ndarray:
        x = _LEVELS[:, None]
        x_mass = stats.nbinom.pmf(x, self.shape, 1 / (1 + self.scale))
        return x_mass * stats.nbinom.pmf(_LEVELS, self.shape + x, (1 + self.scale) / (1 + 2 * self.scale))


@dataclass(frozen=True)
class Thinned(Tabulated):
    """x is a Poisson count of events, and y counts those that are ``kept``, each by chance."""

    mean: float
    kept: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.poisson(self.mean, size=n)
        return x, generator.binomial(x, self.kept)

    def _weights(self) -> np.ndarray:
        y_mass = stats.poisson.pmf(_LEVELS, self.mean * self.kept)
        dropped_mass = stats.poisson.pmf(_LEVELS, self.mean * (1 - self.kept))
        dropped = _LEVELS[:, None] - _LEVELS
        return np.where(dropped >= 0, y_mass * dropped_mass[dropped], 0)


OVERDISPERSED = {"1": partial(Overdispersed, 2.0, 4.0)}
THINNED = {
    "1": partial(Thinned, 60.0, 0.65),
    "3": partial(side_by_side, Thinned(3.0, 0.5), Thinned(10.0, 0.4), Thinned(30.0, 0.3)),
}
