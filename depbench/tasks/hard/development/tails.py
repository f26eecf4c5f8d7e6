"""Tail dependence and skewed scale mixtures. A variant is named for the columns of a side."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from depbench.tasks.sampled import Simulated, Tabulated


@dataclass(frozen=True)
class Clayton(Simulated):
    """One Clayton copula over ``dim`` columns of x and as many of y: small values come together."""

    dim: int
    theta: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        frailty = generator.gamma(1 / self.theta, size=(n, 1))
        lomax = generator.exponential(size=(2, n, self.dim)) / frailty
        x, y = (1 + lomax) ** (-1 / self.theta)
        return x, y

    def _chi2(self) -> float:
        # With tail dependence, each halving of the corner at 0 adds the same to the integral.
        return math.inf

    def _mi(self) -> float:
        shape = 1 / self.theta

        def lomax_entropy(columns: int) -> float:
            mean_log = special.digamma(shape + columns) - special.digamma(shape)
            return (shape + columns) * mean_log + math.lgamma(shape) - math.lgamma(shape + columns)

        return 2 * lomax_entropy(self.dim) - lomax_entropy(2 * self.dim)


@dataclass(frozen=True)
class Skewed(Tabulated):
    """Every column is skew · w + √w · N(0, 1), where the scale w is shared and is any one of ``scales``."""

    dim: int
    skew: float = 0.4
    scales: tuple[float, ...] = (0.1, 0.3, 1.0, 3.0, 10.0)

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scale = generator.choice(self.scales, size=(n, 1))
        x, y = self.skew * scale + np.sqrt(scale) * generator.normal(size=(2, n, self.dim))
        return x, y

    def _weights(self) -> np.ndarray:
        # A side bears on w through its squared length alone, which over w is a non-central chi-square.
        scales = np.array(self.scales)[:, None]
        edges = np.geomspace(1e-6, 1e3, 1500)
        below = special.chndtr(edges / scales, self.dim, self.dim * self.skew**2 * scales)
        cells = np.diff(below, prepend=0, append=1).clip(min=0)
        return cells.T @ cells


COPULA = {"1": partial(Clayton, 1, 4.0), "3": partial(Clayton, 3, 2.0)}
SKEWED = {"3": partial(Skewed, 3)}
