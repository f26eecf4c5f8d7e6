"""Independent rows and no z: smooth dependence, fine oscillation, and one signal among many columns."""

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr

from depbench.tasks.scenarios.base import Draw, as_text, correlated, curved, widening

_WIDE_COLUMNS = 200


def linear(random: Generator, rows: int, effect: float) -> Draw:
    """A Gaussian pair."""
    return Draw(*correlated(random, rows, effect))


def parabola(random: Generator, rows: int, effect: float) -> Draw:
    """y follows x²."""
    return Draw(*curved(random, rows, effect))


def funnel(random: Generator, rows: int, effect: float) -> Draw:
    """The spread of y follows x."""
    return Draw(*widening(random, rows, effect))


def shared_scale(random: Generator, rows: int, effect: float) -> Draw:
    """Three heavy-tailed columns a side, whose scales are correlated."""
    x_scale, y_scale = np.exp(correlated(random, rows, effect))
    x, y = random.normal(size=(2, rows, 3))
    return Draw(x * x_scale[:, None], y * y_scale[:, None])


def vectors(random: Generator, rows: int, effect: float) -> Draw:
    """Five Gaussian pairs."""
    x, y = correlated(random, 5 * rows, effect)
    return Draw(x.reshape(rows, 5), y.reshape(rows, 5))


def rare_flags(random: Generator, rows: int, effect: float) -> Draw:
    """Two flags, each set on 3% of the rows."""
    x, y = ndtr(correlated(random, rows, effect))
    return Draw(x < 0.03, y < 0.03)


def zeros(random: Generator, rows: int, effect: float) -> Draw:
    """Two amounts that are 0 on 70% of the rows, and log-normal on the rest."""
    is_spent = ndtr(correlated(random, rows, effect)) > 0.7
    x, y = is_spent * random.lognormal(size=(2, rows))
    return Draw(x, y)


def long_tail(random: Generator, rows: int, effect: float) -> Draw:
    """Thirty labels with Zipf's frequencies, against a count whose rate differs by label."""
    shares = 1 / np.arange(1, 31)
    codes = random.choice(30, rows, p=shares / shares.sum())
    return Draw(as_text(codes), random.poisson(np.exp(effect * random.normal(size=30))[codes]))


def crossed(random: Generator, rows: int, effect: float) -> Draw:
    """y follows the product of the signs of two of four columns."""
    x = random.uniform(-1, 1, (rows, 4))
    return Draw(x, effect * np.sign(x[:, 0] * x[:, 1]) + random.laplace(size=rows))


def wave(random: Generator, rows: int, effect: float) -> Draw:
    """y follows ten periods of a sine of x."""
    x = random.uniform(-np.pi, np.pi, rows)
    return Draw(x, effect * np.sin(10 * x) + random.normal(size=rows))


def board(random: Generator, rows: int, effect: float) -> Draw:
    """A density ∝ 1 + effect · sin 4x sin 4y on a square."""
    x, y = random.uniform(-np.pi, np.pi, (2, rows))
    # Turning y over changes the sign of the product, and keeps both margins.
    is_kept = 2 * random.uniform(size=rows) < 1 + effect * np.sin(4 * x) * np.sin(4 * y)
    return Draw(x, np.where(is_kept, y, -y))


def chirp(random: Generator, rows: int, effect: float) -> Draw:
    """y follows a wave that quickens along an exponential x."""
    x = random.exponential(size=rows)
    return Draw(x, effect * np.cos(12 * np.sqrt(x) + 2 * x) + random.normal(size=rows))


def _among_noise(random: Generator, signal: np.ndarray) -> np.ndarray:
    x = random.normal(size=(len(signal), _WIDE_COLUMNS))
    x[:, random.integers(_WIDE_COLUMNS)] = signal
    return x


def wide_mean(random: Generator, rows: int, effect: float) -> Draw:
    """One of 200 columns moves the mean of y."""
    signal, y = correlated(random, rows, effect)
    return Draw(_among_noise(random, signal), y)


def wide_spread(random: Generator, rows: int, effect: float) -> Draw:
    """A flag changes the spread of one of 200 columns."""
    flag = random.uniform(size=rows) < 0.5
    return Draw(_among_noise(random, np.exp(effect * flag) * random.normal(size=rows)), flag)


def wide_factors(random: Generator, rows: int, effect: float) -> Draw:
    """200 columns that share five factors; y follows the square of what is one column's own."""
    own, y = curved(random, rows, effect)
    factors = random.normal(size=(rows, 5)) @ random.normal(size=(5, _WIDE_COLUMNS))
    return Draw(_among_noise(random, own) + 0.2 * factors, y)
