"""A label that depends on the distance from 0 in a few columns among many. A variant is named for those few."""

from functools import partial

import numpy as np
from scipy import special

from depbench.tasks.hard.classes import Labelled


def _shell(used: np.ndarray, shells: int, classes: int) -> np.ndarray:
    """Equally likely shells about 0, which take the classes in turn."""
    share_inside = special.chdtr(used.shape[1], (used**2).sum(1))
    return (shells * share_inside).astype(int) % classes


def _shells(columns: int, used: tuple[int, ...], shells: int, classes: int) -> Labelled:
    return Labelled(columns, used, partial(_shell, shells=shells, classes=classes), classes, noise=0.05)


SHELL = {
    "2": partial(_shells, columns=20, used=(3, 15), shells=4, classes=2),
    "4": partial(_shells, columns=15, used=(0, 5, 6, 12), shells=3, classes=3),
}
