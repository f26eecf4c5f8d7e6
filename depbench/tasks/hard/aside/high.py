"""High information, spread unevenly. A variant is named for its nats."""

from functools import partial

import numpy as np

from depbench.tasks.base import Task
from depbench.tasks.hard.pairs import pairs_holding
from depbench.tasks.parts.maps import bend, rotate


def _uneven(pairs: int, nats: float) -> Task:
    """The k-th pair holds 1/k as much as the first."""
    shares = 1 / np.arange(1, pairs + 1)
    return rotate(bend(pairs_holding(nats * shares / shares.sum()), seed=1), seed=1)


UNEVEN = {"5": partial(_uneven, 10, 5.0), "8": partial(_uneven, 20, 8.0)}
