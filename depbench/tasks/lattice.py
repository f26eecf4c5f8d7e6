"""A law on fine nodes, for the measures that depend on distances and so have few closed forms."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist


def midpoints(low: float, high: float, count: int = 800) -> np.ndarray:
    return low + (high - low) * (np.arange(count) + 0.5) / count


@dataclass(frozen=True)
class Lattice:
    """The nodes of x (a, dim) and of y (b, dim), and the probability of each pair (a, b)."""

    x: np.ndarray
    y: np.ndarray
    mass: np.ndarray

    @staticmethod
    def of(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> "Lattice":
        """From scalar nodes, and weights that need not sum to 1."""
        return Lattice(x[:, None].astype(float), y[:, None].astype(float), weights / weights.sum())

    def hsic(self, bandwidth: float, normalize: bool) -> float:
        first, second = (np.exp(-cdist(side, side, "sqeuclidean") / (2 * bandwidth**2)) for side in (self.x, self.y))
        return self._alignment(first, second, normalize)

    def dcor(self) -> float:
        return math.sqrt(max(0.0, self._alignment(cdist(self.x, self.x), cdist(self.y, self.y), True)))

    def _alignment(self, first: np.ndarray, second: np.ndarray, normalize: bool) -> float:
        """Σ k(x, x′) l(y, y′) e(x, y) e(x′, y′), where e is the joint mass less the product of its margins."""

        def covariance(first: np.ndarray, second: np.ndarray, mass: np.ndarray) -> float:
            excess = mass - np.outer(mass.sum(1), mass.sum(0))
            return float((first @ excess @ second * excess).sum())

        value = covariance(first, second, self.mass)
        for gram, axis in ((first, 1), (second, 0)) if normalize else ():
            value /= math.sqrt(covariance(gram, gram, np.diag(self.mass.sum(axis))))
        return value
