"""Curves and patterns in the plane of two scalars."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from depbench.tasks.lattice import NORMAL_REACH, midpoints
from depbench.tasks.sampled import Tabulated


@dataclass(frozen=True)
class Board(Tabulated):
    """Uniform on the dark squares of a chessboard with an even number of ``squares`` a side."""

    squares: int

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rank = generator.integers(self.squares, size=n)
        file = 2 * generator.integers(self.squares // 2, size=n) + rank % 2
        return (rank + generator.random(n)) / self.squares, (file + generator.random(n)) / self.squares

    def _weights(self) -> np.ndarray:
        colours = np.arange(self.squares) % 2
        return colours[:, None] == colours


@dataclass(frozen=True)
class Rings(Tabulated):
    """A point on one of several circles about 0, which are equally likely, plus normal ``noise``."""

    radii: tuple[float, ...]
    noise: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        radius = generator.choice(self.radii, size=n)
        angle = generator.uniform(0, 2 * math.pi, size=n)
        x_noise, y_noise = self.noise * generator.normal(size=(2, n))
        return radius * np.cos(angle) + x_noise, radius * np.sin(angle) + y_noise

    def _weights(self) -> np.ndarray:
        # Signs tell nothing, so one quadrant will do. Each ring has Rice's density.
        nodes = midpoints(0, max(self.radii) + NORMAL_REACH * self.noise, 300) / self.noise
        distance = np.hypot(nodes[:, None], nodes)
        radii = np.array(self.radii)[:, None, None] / self.noise
        return (np.exp(-((distance - radii) ** 2) / 2) * special.i0e(distance * radii)).sum(0)


BOARD = {"8": partial(Board, 8)}
RING = {"1": partial(Rings, (1.0,), 0.1), "2": partial(Rings, (0.5, 1.0), 0.04)}
