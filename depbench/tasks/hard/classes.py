"""Tasks whose sides share one of a few classes, and nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depbench.tasks.sampled import Simulated, Tabulated


@dataclass(frozen=True)
class ImagePairs(Simulated):
    """Two images of one class, drawn apart. The classes are equally likely.

    ``paint`` maps classes (n,) to images (n, ...). No image may be possible in two classes: then each side tells the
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
