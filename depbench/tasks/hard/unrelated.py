"""Independent sides of any shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depbench.tasks.sampled import Simulated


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
