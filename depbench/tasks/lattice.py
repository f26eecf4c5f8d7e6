"""A law on fine nodes, for the measures that depend on distances and so have few closed forms."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

# Nodes a side. Gaussian truths by the lattice then agree with their closed forms to three digits or more.
NODES = 800

# Standard deviations to either side of a normal's mean, beyond which it has a mass of 3e-12.
NORMAL_REACH = 7


def midpoints(low: float, high: float, count: int = NODES) -> np.ndarray:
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
        x_gram = gaussian_gram(self.x, bandwidth)
        y_gram = gaussian_gram(self.y, bandwidth)
        return self._alignment(x_gram, y_gram, normalize)

    def dcor(self) -> float:
        squared = self._alignment(cdist(self.x, self.x), cdist(self.y, self.y), normalize=True)
        return math.sqrt(max(0.0, squared))

    def _alignment(self, x_gram: np.ndarray, y_gram: np.ndarray, normalize: bool) -> float:
        value = _covariance(x_gram, y_gram, self.mass)
        if normalize:
            value /= math.sqrt(_covariance(x_gram, x_gram, np.diag(self.mass.sum(1))))
            value /= math.sqrt(_covariance(y_gram, y_gram, np.diag(self.mass.sum(0))))
        return value


def gaussian_gram(nodes: np.ndarray, bandwidth: float) -> np.ndarray:
    """exp(−‖u − u′‖² / 2σ²) between nodes (a, dim): (a, a)."""
    return np.exp(-cdist(nodes, nodes, "sqeuclidean") / (2 * bandwidth**2))


def _covariance(x_gram: np.ndarray, y_gram: np.ndarray, mass: np.ndarray) -> float:
    """Σ k(x, x′) l(y, y′) e(x, y) e(x′, y′), where e is the joint mass less the product of its margins."""
    excess = mass - np.outer(mass.sum(1), mass.sum(0))
    return float((x_gram @ excess @ y_gram * excess).sum())
