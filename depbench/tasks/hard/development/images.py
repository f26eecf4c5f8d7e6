"""Pairs of images of one class. A variant is named for the number of classes."""

from functools import cache, partial

import numpy as np

from depbench.tasks.hard.classes import ImagePairs

_CANVAS = 11
_GLYPH = 7
# Ink is always brighter than this and paper never is, so an image tells its shape.
INK = 0.5


@cache
def bundled_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 1,797 digits that scikit-learn ships, as whole grey levels (1797, 64), and their classes."""
    from sklearn.datasets import load_digits  # Here, because listing the tasks imports this module.

    return load_digits(return_X_y=True)


def _digits(classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Noise below one grey level makes every row new, and rounding down gives the digit back."""
    images, labels = bundled_digits()
    by_class = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    starts = counts.cumsum() - counts
    chosen = by_class[starts[classes] + generator.integers(counts[classes])]
    return (images[chosen] + generator.random((len(classes), images.shape[1]))) / 17


def _glyphs() -> np.ndarray:
    """A square, a diamond, a plus and a cross: (4, 7, 7)."""
    reach = _GLYPH // 2
    down, across = np.abs(np.indices((_GLYPH, _GLYPH)) - reach)
    return np.stack([np.maximum(down, across) == reach, down + across == reach, down * across == 0, down == across])


def _shapes(classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The class's glyph, at any of 25 places and at any brightness, on noisy paper."""
    n = len(classes)
    images = generator.uniform(0, INK, size=(n, _CANVAS, _CANVAS))
    brightness = generator.uniform(INK, 2 * INK, size=(n, 1, 1))
    rows, columns = generator.integers(_CANVAS - _GLYPH + 1, size=(2, n, 1)) + np.arange(_GLYPH)
    images[np.arange(n)[:, None, None], rows[:, :, None], columns[:, None, :]] += brightness * _glyphs()[classes]
    return images


DIGITS = {"2": partial(ImagePairs, 2, _digits), "10": partial(ImagePairs, 10, _digits)}
SHAPES = {"4": partial(ImagePairs, 4, _shapes)}
