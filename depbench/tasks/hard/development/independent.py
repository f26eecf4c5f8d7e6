"""Independent sides with heavy tails. A variant is named for the columns of a side."""

from functools import partial

import numpy as np

from depbench.tasks.hard.unrelated import Unrelated


def _pareto(n: int, generator: np.random.Generator) -> np.ndarray:
    """It has no mean."""
    return generator.pareto(0.7, size=n)


def _cauchy(n: int, generator: np.random.Generator) -> np.ndarray:
    """Five columns whose extremes come together."""
    return generator.normal(size=(n, 5)) / generator.normal(size=(n, 1))


def _purchases(n: int, generator: np.random.Generator) -> np.ndarray:
    """Thirty log-normal amounts, about a tenth of which are not zero. Busy rows have more of them, and larger."""
    activity = generator.lognormal(size=(n, 1))
    is_bought = generator.random((n, 30)) < activity / (activity + 12)
    return is_bought * activity * generator.lognormal(size=(n, 30))


HEAVY = {"1": partial(Unrelated, _pareto), "5": partial(Unrelated, _cauchy)}
SPARSE = {"30": partial(Unrelated, _purchases)}
