"""95% intervals for a mean, a proportion and a root mean square, and the slope of a power law."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_TAILS = (0.025, 0.975)  # Of a 95% interval.
_BOOTSTRAP_DRAWS = 400  # Ten fall in each tail, which is enough for a band in a figure.


class Mean(NamedTuple):
    """A mean with its 95% interval, whose ends are NaN for fewer than two values."""

    value: float
    low: float
    high: float

    @property
    def has_interval(self) -> bool:
        return self.low <= self.high


UNDEFINED = Mean(math.nan, math.nan, math.nan)


def mean_interval(values: ArrayLike, overlap: float = 0.0) -> Mean:
    """A t interval. Give it paired differences to compare two methods.

    Folds of a cross-validation share training rows, so their spread understates the error. ``overlap``, the
    ratio of test rows to the others, is added to 1/n in the variance to make up for that.
    """
    data = np.asarray(values, dtype=float)
    data = data[~np.isnan(data)]
    if len(data) == 0:
        return UNDEFINED
    if len(data) == 1:
        return Mean(float(data[0]), math.nan, math.nan)
    margin = stats.t.ppf(_TAILS[1], len(data) - 1) * data.std(ddof=1) * math.sqrt(1 / len(data) + overlap)
    return Mean(float(data.mean()), float(data.mean() - margin), float(data.mean() + margin))


def share_interval(flags: ArrayLike) -> Mean:
    """The share of ones, with Wilson's score interval. Unlike a t interval, it has a width at 17 of 17.

    Values between 0 and 1 vary less than flags of the same mean, so for those the interval is conservative.
    """
    data = np.asarray(flags, dtype=float)
    data = data[~np.isnan(data)]
    if len(data) == 0:
        return UNDEFINED
    share = float(data.mean())
    shrinkage = stats.norm.ppf(_TAILS[1]) ** 2 / len(data)
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return Mean(share, 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin)


def rms(values: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def rms_band(values: ArrayLike) -> Mean:
    """The root mean square, with a bootstrap interval over the values."""
    data = np.asarray(values, dtype=float)
    draws = np.random.default_rng(0).choice(data, (_BOOTSTRAP_DRAWS, len(data)))
    low, high = np.quantile(np.sqrt(np.mean(draws**2, axis=1)), _TAILS)
    return Mean(rms(data), low, high)


def log_slope(sizes: ArrayLike, errors: ArrayLike) -> float:
    """The exponent of error against size: −½ is the Monte-Carlo rate."""
    x = np.asarray(sizes, dtype=float)
    y = np.asarray(errors, dtype=float)
    usable = np.isfinite(y) & (y > 0)
    if usable.sum() < 2:
        return math.nan
    slope, _ = np.polyfit(np.log(x[usable]), np.log(y[usable]), 1)
    return float(slope)
