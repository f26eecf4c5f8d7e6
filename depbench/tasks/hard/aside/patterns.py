"""Noise whose size depends on x."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from depbench.tasks.lattice import midpoints
from depbench.tasks.sampled import Tabulated


@dataclass(frozen=True)
class Fan(Tabulated):
    """x ~ U(−1, 1), and y is normal about 0 with the standard deviation ``spread`` of x."""

    spread: Callable[[np.ndarray], np.ndarray]

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.uniform(-1, 1, size=n)
        return x, self.spread(x) * generator.normal(size=n)

    def _weights(self) -> np.ndarray:
        edges = np.geomspace(1e-3, 30, 600)  # Of |y|, since its sign tells nothing.
        above = special.ndtr(-edges / self.spread(midpoints(-1, 1))[:, None])
        return -np.diff(above, prepend=0.5, append=0)


def _bow_tie(x: np.ndarray) -> np.ndarray:
    return 0.05 + np.abs(x)


def _beats(x: np.ndarray) -> np.ndarray:
    return np.exp(1.2 * np.sin(3 * math.pi * x))


FAN = {"bow": partial(Fan, _bow_tie), "beats": partial(Fan, _beats)}
