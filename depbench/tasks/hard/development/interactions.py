"""A label that depends on an interaction of a few columns among many. A variant is named for those few."""

from functools import partial

import numpy as np
from scipy import special

from depbench.tasks.hard.classes import Labelled


def _parity(used: np.ndarray) -> np.ndarray:
    return (used > 0).sum(1) % 2


def _gate(used: np.ndarray) -> np.ndarray:
    """The first column's third picks one of the other three, and that one's third is the label."""
    thirds = np.digitize(special.ndtr(used), [1 / 3, 2 / 3])
    return thirds[np.arange(len(used)), 1 + thirds[:, 0]]


GATE = {"4": partial(Labelled, columns=30, used=(17, 4, 22, 9), rule=_gate, classes=3, noise=0.1)}
PARITY = {
    "2": partial(Labelled, columns=20, used=(6, 13), rule=_parity, classes=2, noise=0.01),
    "3": partial(Labelled, columns=10, used=(1, 4, 8), rule=_parity, classes=2, noise=0.05),
}
