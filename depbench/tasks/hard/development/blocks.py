"""Uncorrelated blocks side by side, then rotated. A variant is named for the number of blocks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from depbench.tasks.base import Task
from depbench.tasks.lattice import NORMAL_REACH, midpoints
from depbench.tasks.parts.blocks import side_by_side
from depbench.tasks.parts.maps import rotate
from depbench.tasks.sampled import Tabulated
from depbench.tasks.sinusoid import Sinusoid


@dataclass(frozen=True)
class Parabola(Tabulated):
    """x ~ U(−1, 1), and y = x² plus normal ``noise``."""

    noise: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.uniform(-1, 1, size=n)
        return x, x**2 + self.noise * generator.normal(size=n)

    def _weights(self) -> np.ndarray:
        x = midpoints(0, 1, 300)
        y = midpoints(-NORMAL_REACH * self.noise, 1 + NORMAL_REACH * self.noise, 300)
        return np.exp(-(((y - x[:, None] ** 2) / self.noise) ** 2) / 2)


def _rotated(block: Task, count: int) -> Task:
    return rotate(side_by_side(*[block] * count), seed=count)


PARABOLAS = {"4": partial(_rotated, Parabola(0.15), 4)}
WAVES = {"2": partial(_rotated, Sinusoid(2), 2), "3": partial(_rotated, Sinusoid(1), 3)}
