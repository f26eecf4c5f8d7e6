"""Pairs of striped images with one orientation. A variant is named for the number of orientations."""

import math
from functools import partial

import numpy as np

from depbench.tasks.hard.classes import ImagePairs

PIXELS = 12
CYCLES = (1.5, 2.5)
# Gratings of two classes differ by more than twice this in some pixel, so an image tells its class.
NOISE = 0.4


def gratings(angles: np.ndarray, cycles: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """From three arrays (n,), n images of a sine wave: (n, PIXELS²)."""
    down, across = np.indices((PIXELS, PIXELS)).reshape(2, -1) / PIXELS
    along = np.outer(np.cos(angles), across) + np.outer(np.sin(angles), down)
    return np.sin(2 * math.pi * cycles[:, None] * along + phases[:, None])


def _paint(orientations: int, classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    cycles = generator.uniform(*CYCLES, size=len(classes))
    phases = generator.uniform(0, 2 * math.pi, size=len(classes))
    images = gratings(math.pi * classes / orientations, cycles, phases)
    return images + generator.uniform(-NOISE, NOISE, size=images.shape)


GRATINGS = {str(count): partial(ImagePairs, count, partial(_paint, count)) for count in (3, 6)}
