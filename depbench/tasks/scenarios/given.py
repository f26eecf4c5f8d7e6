"""Independent rows, and a z that acts on both sides."""

import numpy as np
from numpy.random import Generator

from depbench.tasks.scenarios.base import Draw, as_text, coin, correlated, curved, widening


def four_levels(random: Generator, rows: int, effect: float) -> Draw:
    """Four levels of z set the mean and the spread of both sides."""
    z = random.integers(4, size=rows)
    first, second = correlated(random, rows, effect)
    return Draw(z + (1 + z) * first, z**2 + (1 + z) * second, z)


def many_sites(random: Generator, rows: int, effect: float) -> Draw:
    """Sites of five rows on average set the mean of both sides."""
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
    """One column sets the mean and the spread of both sides; what is left depends by a square."""
    z = random.normal(size=rows)
    first, second = curved(random, rows, effect)
    spread = 0.3 + np.abs(z)
    return Draw(z**2 + spread * first, np.cos(2 * z) + spread * second, z)


def bent_2(random: Generator, rows: int, effect: float) -> Draw:
    """The sum of two columns plus noise goes through a cube on one side, and through tanh on the other."""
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
    """Both sides follow a sine of one direction in five columns."""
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
