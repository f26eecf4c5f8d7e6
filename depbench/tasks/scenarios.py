"""Scenarios of the ``tests`` suite: tables in which an effect size turns the dependence from none to some.

These are simulated, and have at most five columns of z. ``depbench.suites.tests`` adds scenarios with real, mixed and
wide covariates, and the held-out ones.

Example:
    >>> table = SCENARIOS["curve-1"].sample(seed=0, dependent=False)
    >>> table.x.shape, table.z.shape, table.groups is None
    ((500,), (500,), True)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import ndtr


@dataclass(frozen=True)
class Draw:
    """One table. ``groups`` and ``serial`` say how its rows depend on each other."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray | pd.DataFrame | None = None
    groups: np.ndarray | None = None
    serial: bool = False


@dataclass(frozen=True)
class Scenario:
    """A way to draw tables in which x and y are independent given z exactly when the effect is 0.

    Attributes:
        family: The kind of difficulty.
        draw: From a generator, the number of rows and the effect. Its docstring describes the scenario.
        effect: One that a good test finds in 50 to 90% of tables of ``rows`` rows.
        held_out: Whether it was held out while ``auto`` was developed.
        data_set: The real data set that it draws rows from, if any.
    """

    family: str
    draw: Callable[[Generator, int, float], Draw]
    effect: float
    rows: int = 500
    held_out: bool = False
    data_set: str | None = None

    @property
    def description(self) -> str:
        return self.draw.__doc__ or ""

    def sample(self, seed: int, dependent: bool, rows: int | None = None) -> Draw:
        return self.draw(np.random.default_rng(seed), rows or self.rows, self.effect * dependent)


def correlated(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """Two standard normal noises whose correlation is the effect."""
    first, other = random.normal(size=(2, rows))
    return first, effect * first + math.sqrt(1 - effect**2) * other


def curved(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The second noise follows the square of the first."""
    first, other = random.normal(size=(2, rows))
    return first, effect * (first**2 - 1) / math.sqrt(2) + other


def widening(random: Generator, rows: int, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The second noise's spread follows the first."""
    first, other = random.normal(size=(2, rows))
    return first, np.exp(effect * first) * other


def coin(random: Generator, logits: np.ndarray) -> np.ndarray:
    return random.logistic(size=logits.shape) < logits


def as_text(codes: np.ndarray) -> np.ndarray:
    return np.char.add("label ", codes.astype(str))


# Independent rows and no z: smooth dependence, fine oscillation, and one signal among many columns.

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
    """Three heavy-tailed columns per variable, whose scales are correlated."""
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


# Independent rows, and a z that acts on both x and y.


def four_levels(random: Generator, rows: int, effect: float) -> Draw:
    """Four levels of z set the mean and the spread of both x and y."""
    z = random.integers(4, size=rows)
    first, second = correlated(random, rows, effect)
    return Draw(z + (1 + z) * first, z**2 + (1 + z) * second, z)


def many_sites(random: Generator, rows: int, effect: float) -> Draw:
    """Sites of five rows on average set the mean of both x and y."""
    site = random.integers(rows // 5, size=rows)
    means = 2 * random.normal(size=rows // 5)[site]
    first, second = correlated(random, rows, effect)
    return Draw(means + first, means + second, as_text(site))


def three_labels(random: Generator, rows: int, effect: float) -> Draw:
    """Three columns of labels together set the odds of a flag and of a rating."""
    codes = random.integers(3, size=(rows, 3))
    level = random.normal(size=(3, 3, 3))[tuple(codes.T)]
    first, second = correlated(random, rows, effect)
    return Draw(level + first > 0.5, np.digitize(level + second, [-1.5, -0.5, 0.5, 1.5]), as_text(codes))


def curve_1(random: Generator, rows: int, effect: float) -> Draw:
    """x = z + noise, and y = z + sin 2z + noise."""
    z = random.normal(size=rows)
    first, second = correlated(random, rows, effect)
    return Draw(z + 0.5 * first, z + np.sin(2 * z) + 0.5 * second, z)


def spread_1(random: Generator, rows: int, effect: float) -> Draw:
    """One column sets the mean and the spread of both x and y; what is left depends by a square."""
    z = random.normal(size=rows)
    first, second = curved(random, rows, effect)
    spread = 0.3 + np.abs(z)
    return Draw(z**2 + spread * first, np.cos(2 * z) + spread * second, z)


def bent_2(random: Generator, rows: int, effect: float) -> Draw:
    """The sum of two columns plus noise goes through a cube on one variable, and through tanh on the other."""
    z = random.normal(size=(rows, 2))
    first, second = correlated(random, rows, effect)
    return Draw((z.sum(1) + 0.5 * first) ** 3, np.tanh(z.sum(1) + 0.5 * second), z)


def flags_2(random: Generator, rows: int, effect: float) -> Draw:
    """Two columns set the odds of two flags."""
    z = random.normal(size=(rows, 2))
    logits = 2 * np.sin(2 * z[:, 0]) + z[:, 0] * z[:, 1] - 1
    x = coin(random, logits)
    return Draw(x, coin(random, logits + effect * x), z)


def mixture_3(random: Generator, rows: int, effect: float) -> Draw:
    """Three columns act by a curve, a product and a shared spread; what is left depends in its spread."""
    z = random.normal(size=(rows, 3))
    first, second = widening(random, rows, effect)
    mean = np.sin(2 * z[:, 0]) + z[:, 1] * z[:, 2]
    spread = 0.5 * np.exp(0.4 * z[:, 1])
    return Draw(mean + spread * first, mean + np.abs(z[:, 2]) + spread * second, z)


def index_5(random: Generator, rows: int, effect: float) -> Draw:
    """Both x and y follow a sine of one direction in five columns."""
    z = random.normal(size=(rows, 5))
    direction = random.normal(size=5)
    index = z @ direction / np.linalg.norm(direction)
    first, second = correlated(random, rows, effect)
    return Draw(np.sin(2 * index) + 0.4 * first, np.sin(2 * index) + 0.3 * index**2 + 0.4 * second, z)


def tariff_1(random: Generator, rows: int, effect: float) -> Draw:
    """A skewed z acts through a logarithm, a kink and a jump, under skewed noise."""
    z = random.lognormal(size=rows)
    first, second = np.exp(0.5 * np.array(correlated(random, rows, effect)))
    return Draw(np.log(z) + (z > 2) + 0.6 * first, np.minimum(z, 3) + (z > 2) + 0.6 * second, z)


def counts_2(random: Generator, rows: int, effect: float) -> Draw:
    """Two columns and a label set the rates of two counts, with slopes that differ by label."""
    numbers = random.uniform(-1.5, 1.5, (rows, 2))
    codes = random.integers(4, size=rows)
    rate = np.exp(0.8 + (codes - 1.5) * 0.4 * numbers[:, 0] + 0.6 * np.cos(2 * numbers[:, 1]))
    shared = random.poisson(effect * rate)
    x, y = shared + random.poisson((1 - effect) * rate, (2, rows))
    return Draw(x, y, np.column_stack([numbers, codes]))


def network_3(random: Generator, rows: int, effect: float) -> Draw:
    """A random network of eight tanh units on three columns sets both means and a shared spread."""
    z = random.normal(size=(rows, 3))
    hidden = np.tanh(z @ random.normal(size=(3, 8)) + random.normal(size=8))
    shared, x_own, y_own, log_spread = random.normal(size=(4, 8)) @ hidden.T / np.sqrt(8)
    first, second = 0.4 * np.exp(0.5 * log_spread) * np.array(curved(random, rows, effect))
    return Draw(shared + 0.5 * x_own + first, shared + 0.5 * y_own + second, z)


def heavy_4(random: Generator, rows: int, effect: float) -> Draw:
    """Four correlated, heavy-tailed columns act by a norm and a maximum, under heavy-tailed noise."""
    z = random.standard_t(4, (rows, 4)) + random.normal(size=(rows, 1))
    first, second = np.sinh(correlated(random, rows, effect))
    mean = np.linalg.norm(z, axis=1)
    return Draw(mean + 0.5 * first, 0.5 * mean + z[:, :2].max(1) + 0.5 * second, z)


def friedman_5(random: Generator, rows: int, effect: float) -> Draw:
    """Friedman's function of five uniform columns sets both means, and one column sets both spreads."""
    z = random.uniform(size=(rows, 5))
    mean = 10 * np.sin(np.pi * z[:, 0] * z[:, 1]) + 20 * (z[:, 2] - 0.5) ** 2 + 10 * z[:, 3] + 5 * z[:, 4]
    first, second = (0.5 + z[:, 4]) * np.array(correlated(random, rows, effect))
    return Draw(mean + first, np.sqrt(mean + 5) * 6 + second, z)


# Rows that depend on each other: time series, and several rows of each subject.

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
    """A slow z acts on both x and y, whose noises are AR(1) at 0.9."""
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


SCENARIOS = {
    "linear": Scenario("no-z", linear, 0.11),
    "parabola": Scenario("no-z", parabola, 0.15),
    "funnel": Scenario("no-z", funnel, 0.11),
    "shared-scale": Scenario("no-z", shared_scale, 0.2),
    "vectors": Scenario("no-z", vectors, 0.09),
    "rare-flags": Scenario("no-z", rare_flags, 0.45),
    "zeros": Scenario("no-z", zeros, 0.2),
    "long-tail": Scenario("no-z", long_tail, 0.22),
    "crossed": Scenario("no-z", crossed, 0.4),
    "wave": Scenario("oscillation", wave, 0.4),
    "board": Scenario("oscillation", board, 0.6),
    "chirp": Scenario("oscillation", chirp, 0.4),
    "wide-mean": Scenario("wide", wide_mean, 0.22),
    "wide-spread": Scenario("wide", wide_spread, 0.4),
    "wide-factors": Scenario("wide", wide_factors, 0.35),
    "four-levels": Scenario("discrete-z", four_levels, 0.12),
    "many-sites": Scenario("discrete-z", many_sites, 0.13),
    "three-labels": Scenario("discrete-z", three_labels, 0.2),
    "curve-1": Scenario("continuous-z", curve_1, 0.13),
    "spread-1": Scenario("continuous-z", spread_1, 0.2),
    "bent-2": Scenario("continuous-z", bent_2, 0.15),
    "flags-2": Scenario("continuous-z", flags_2, 0.7),
    "mixture-3": Scenario("continuous-z", mixture_3, 0.2),
    "index-5": Scenario("continuous-z", index_5, 0.15),
    "tariff-1": Scenario("continuous-z", tariff_1, 0.14),
    "counts-2": Scenario("continuous-z", counts_2, 0.15),
    "network-3": Scenario("continuous-z", network_3, 0.25),
    "heavy-4": Scenario("continuous-z", heavy_4, 0.18),
    "friedman-5": Scenario("continuous-z", friedman_5, 0.16),
    "series-80": Scenario("serial", series_80, 0.2),
    "series-98": Scenario("serial", series_98, 0.5),
    "regimes": Scenario("serial", regimes, 0.7),
    "weather": Scenario("serial", weather, 0.2),
    "subjects": Scenario("subjects", subjects, 0.4, rows=900),
    "treatment": Scenario("subjects", treatment, 1.0, rows=900),
    "diaries": Scenario("subjects", diaries, 0.4, rows=900),
}
