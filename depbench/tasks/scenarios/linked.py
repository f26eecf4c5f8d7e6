"""Rows that depend on each other: time series, and several rows of each subject."""

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from depbench.tasks.scenarios.base import Draw, coin, correlated

_SUBJECTS = 30


def _autoregressive(shocks: np.ndarray, persistence: float) -> np.ndarray:
    """Stationary AR(1) series of variance 1 along the last axis, from standard normal shocks."""
    scaled = shocks * np.sqrt(1 - persistence**2)
    scaled[..., 0] = shocks[..., 0]
    return lfilter([1], [1, -persistence], scaled)


def series_80(random: Generator, rows: int, effect: float) -> Draw:
    """Two AR(1) series at 0.8, with correlated shocks."""
    x, y = _autoregressive(np.array(correlated(random, rows, effect)), 0.8)
    return Draw(x, y, serial=True)


def series_98(random: Generator, rows: int, effect: float) -> Draw:
    """Two AR(1) series at 0.98, with correlated shocks."""
    x, y = _autoregressive(np.array(correlated(random, rows, effect)), 0.98)
    return Draw(x, y, serial=True)


def regimes(random: Generator, rows: int, effect: float) -> Draw:
    """A flag that seldom switches, against returns whose volatility drifts slowly."""
    slow_x, slow_y = _autoregressive(random.normal(size=(2, rows)), 0.95)
    flag = slow_x > 0
    return Draw(flag, effect * flag + slow_y / 2 + np.exp(slow_y / 2) * random.normal(size=rows), serial=True)


def weather(random: Generator, rows: int, effect: float) -> Draw:
    """A slow z acts on both sides, whose noises are AR(1) at 0.9."""
    z = _autoregressive(random.normal(size=rows), 0.95)
    first, second = _autoregressive(np.array(correlated(random, rows, effect)), 0.9)
    return Draw(z + 0.7 * first, z**2 + 0.7 * second, z, serial=True)


def _equal_subjects(rows: int) -> np.ndarray:
    return np.arange(rows) * _SUBJECTS // rows


def subjects(random: Generator, rows: int, effect: float) -> Draw:
    """Thirty subjects with large means of their own. Means and noises are correlated alike."""
    subject = _equal_subjects(rows)
    means = np.array(correlated(random, _SUBJECTS, effect))
    x, y = means[:, subject] + 0.3 * np.array(correlated(random, rows, effect))
    return Draw(x, y, groups=subject)


def treatment(random: Generator, rows: int, effect: float) -> Draw:
    """Thirty subjects of unequal size, each treated or not as a whole."""
    subject = np.sort(random.choice(_SUBJECTS, rows, p=random.dirichlet(np.full(_SUBJECTS, 2.0))))
    treated = random.permutation(_SUBJECTS) % 2
    means = effect * treated + random.normal(size=_SUBJECTS)
    return Draw(treated[subject], means[subject] + random.normal(size=rows), groups=subject)


def diaries(random: Generator, rows: int, effect: float) -> Draw:
    """Thirty subjects of unequal size, each with a drifting score and a flag whose odds drift too."""
    subject = np.sort(random.choice(_SUBJECTS, rows, p=random.dirichlet(np.ones(_SUBJECTS))))
    drifts = _autoregressive(random.normal(size=(2, rows)), 0.7)
    score, logits = random.normal(size=(2, _SUBJECTS))[:, subject] + drifts
    return Draw(np.exp(score / 2), coin(random, logits + effect * score), groups=subject)
