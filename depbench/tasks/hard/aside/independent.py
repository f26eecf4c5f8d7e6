"""Independent sides with many columns. A variant is named for the columns of a side."""

from functools import partial

import numpy as np

from depbench.tasks.hard.unrelated import Unrelated


def _clusters(n: int, generator: np.random.Generator) -> np.ndarray:
    """Eight clusters in 100 columns."""
    centres = np.random.default_rng(0).normal(size=(8, 100))
    return centres[generator.integers(len(centres), size=n)] + generator.normal(size=(n, centres.shape[1]))


def _walks(n: int, generator: np.random.Generator) -> np.ndarray:
    """A random walk of 200 steps in each row."""
    return generator.laplace(size=(n, 200)).cumsum(1)


MANY = {"100": partial(Unrelated, _clusters), "200": partial(Unrelated, _walks)}
