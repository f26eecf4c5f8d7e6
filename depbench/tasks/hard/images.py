"""Same-class pairs of real images for the ``hard`` suite: how the images are read, and the development families.

Images are halved in each direction, to about 200 pixels. A variant is named for its nats.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depbench.downstream.data import catalog, collections
from depbench.tasks.base import Task
from depbench.tasks.pairs import ClassPairs


@dataclass(frozen=True)
class ImageSet:
    """``rows`` (n, columns) describe the images. ``labels`` has each one's class as ``y``, and its other conditions."""

    rows: np.ndarray
    labels: pd.DataFrame
    checksum: str

    def where(self, is_kept: ArrayLike) -> "ImageSet":
        return replace(self, rows=self.rows[np.asarray(is_kept)], labels=self.labels[is_kept])

    def components(self, count: int, max_fitted_rows: int = 5000) -> "ImageSet":
        """The leading principal components, whose axes are fitted to the first rows without their labels."""
        fitted = self.rows[:max_fitted_rows]
        _, axes = np.linalg.eigh(np.cov(fitted, rowvar=False))
        leading = axes[:, ::-1][:, :count]
        return replace(self, rows=(self.rows - fitted.mean(0)) @ leading)

    def pairs(self, flip: float = 0.0, pairs: int = 1) -> Task:
        return ClassPairs(self.rows, self.labels["y"], flip, pairs, self.checksum)


@cache
def mnist(digits: tuple[int, ...]) -> ImageSet:
    """These digits of the training set, at 14 × 14."""
    from depbench.downstream.data.digits import load_mnist  # Here, because listing the tasks imports this module.

    train, _ = load_mnist()
    is_kept = np.isin(train.y.numpy(), digits)
    blocks = train.pixels.numpy()[is_kept].reshape(-1, 14, 2, 14, 2)
    rows = blocks.mean((2, 4)).reshape(len(blocks), -1) / 255
    return ImageSet(rows, pd.DataFrame({"y": train.y.numpy()[is_kept]}), catalog.checksum("mnist"))


@cache
def collection(name: str) -> ImageSet:
    """The user's copy of ``coil20`` or ``yaleb``. Copies differ in size, so the checksum is that of the pixels."""
    layout = collections.COLLECTIONS[name]
    height, width = layout.size
    size = (height // 2, width // 2)
    pixels, names = collections.read_images(layout.find(name), re.compile(layout.pattern), size)
    checksum = hashlib.sha256(pixels.tobytes()).hexdigest()[:16]
    return ImageSet(pixels.reshape(len(pixels), -1) / 255, pd.DataFrame(names).astype(int), checksum)


def _mnist_pixels(digits: tuple[int, ...], flip: float) -> Task:
    return mnist(digits).pairs(flip)


def _coil_pixels() -> Task:
    return collection("coil20").pairs()


def _coil_components(count: int, flip: float, pairs: int) -> Task:
    return collection("coil20").components(count).pairs(flip, pairs)


MNIST_PIXELS = {"0.3": partial(_mnist_pixels, (0, 1), 0.27), "1.6": partial(_mnist_pixels, (0, 1, 3, 4, 6), 0.0)}
COIL_PIXELS = {"3": _coil_pixels}
COIL_PCS = {"1.5": partial(_coil_components, 16, 0.33, 1), "6": partial(_coil_components, 12, 0.0, 2)}
