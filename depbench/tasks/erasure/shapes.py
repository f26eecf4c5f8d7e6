"""Laws on the line with mean 0 and variance 1, each as the increasing map that makes it from a standard normal."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import stats

# Maps are tabulated at these normal scores. One draw in 500 million lies beyond them, and is moved to the edge.
SCORES = np.linspace(-6.0, 6.0, 4801)
SCORE_SHARES = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()


def _peaks(centres: tuple[float, ...], width: float, probabilities: np.ndarray) -> np.ndarray:
    """The quantiles of an even mixture of normals."""
    grid = np.linspace(min(centres) - 7 * width, max(centres) + 7 * width, 20_001)
    below = stats.norm.cdf(grid[:, None], centres, width).mean(1)
    return np.interp(probabilities, below, grid)


def _left_skewed(probabilities: np.ndarray) -> np.ndarray:
    return -stats.gamma.isf(probabilities, 2)


_QUANTILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": stats.norm.ppf,
    "uniform": stats.uniform.ppf,
    "laplace": stats.laplace.ppf,
    "exponential": stats.expon.ppf,
    "right-skewed": stats.gamma(2).ppf,
    "left-skewed": _left_skewed,
    "two-humps": partial(_peaks, (-0.9, 0.9), 0.436),
    "two-peaks": partial(_peaks, (-0.95, 0.95), 0.3),
    "three-peaks": partial(_peaks, (-1.2, 0.0, 1.2), 0.3),
}


@cache
def shape_table(name: str) -> np.ndarray:
    """The quantiles of a shape at ``SCORES``."""
    quantiles = _QUANTILES[name](stats.norm.cdf(SCORES))
    centred = quantiles - SCORE_SHARES @ quantiles
    return centred / np.sqrt(SCORE_SHARES @ centred**2)
