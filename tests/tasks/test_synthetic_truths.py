"""The truths of the synthetic families, each by a second route."""

import math

import numpy as np
import pytest
from scipy import signal, special, stats
from scipy.spatial.distance import cdist

import depbench
from depbench.tasks.distributions import Additive, Cross, Sinusoid
from depbench.tasks.hard import synthetic
from depbench.tasks.hard.catalog import FAMILIES
from depbench.tasks.hard.synthetic import (
    Board,
    Clayton,
    Fan,
    Overdispersed,
    Parabola,
    Rings,
    Skewed,
    Thinned,
    bundled_digits,
)
from depbench.tasks.kernels import midpoints
from depbench.tasks.parts import Masked

from .second_routes import ROWS, assert_truths, of_density, of_images, of_labelled, of_table, second_route

COUNTS = np.arange(250)
NORMAL_GRID = midpoints(-12, 12, 500)


@second_route.register
def _(task: Board):
    grid = midpoints(0, 1, 10 * task.squares)
    frequency = math.pi * task.squares
    return of_density(task, lambda x, y: np.sin(frequency * x) * np.sin(frequency * y) > 0, grid, grid)


@second_route.register
def _(task: Rings):
    centres = np.outer(task.radii, np.exp(1j * midpoints(0, 2 * math.pi, 200))).ravel()

    def density(x, y):
        return stats.norm.pdf(x, centres.real, task.noise) @ stats.norm.pdf(y, centres.imag[:, None], task.noise)

    grid = midpoints(-1.6, 1.6, 500)
    return of_density(task, density, grid, grid)


@second_route.register
def _(task: Parabola):
    def density(x, y):
        return stats.norm.pdf(y, x * x, task.noise)

    return of_density(task, density, midpoints(-1, 1, 200), midpoints(-1.5, 2.5, 400))


@second_route.register
def _(task: Sinusoid):
    grid = midpoints(-math.pi, math.pi, 200)
    return of_density(task, lambda x, y: 1 + np.sin(task.frequency * x) * np.sin(task.frequency * y), grid, grid)


@second_route.register
def _(task: Overdispersed):
    rates = midpoints(0, 200, 1000)

    def density(x, y):
        prior = stats.gamma.pdf(rates, task.shape, scale=task.scale)
        return prior * stats.poisson.pmf(x, rates) @ stats.poisson.pmf(y, rates[:, None])

    return of_density(task, density, COUNTS, COUNTS)


@second_route.register
def _(task: Thinned):
    def density(x, y):
        return stats.poisson.pmf(x, task.mean) * stats.binom.pmf(y, x, task.kept)

    return of_density(task, density, COUNTS, COUNTS)


@second_route.register
def _(task: Skewed):
    """By Monte Carlo, from each side's posterior of the scale."""
    scales = np.array(task.scales)[:, None, None]
    x_posterior, y_posterior = (
        special.softmax(stats.norm.logpdf(side, task.skew * scales, np.sqrt(scales)).sum(2), axis=0)
        for side in task.sample(ROWS, 0)
    )
    ratio = len(scales) * (x_posterior * y_posterior).sum(0)
    return np.log(ratio).mean(), ratio.mean() - 1


@second_route.register
def _(task: Clayton):
    """By Monte Carlo, from the copula's density. Ever smaller corners each add about as much to chi2."""

    def log_density(u):
        columns = u.shape[1]
        generator = np.log((u**-task.theta).sum(1) - columns + 1)
        constant = np.log1p(task.theta * np.arange(columns)).sum()
        return constant - (1 + task.theta) * np.log(u).sum(1) - (columns + 1 / task.theta) * generator

    x, y = task.sample(2 * ROWS, 0)
    for edge in (0.1, 0.01, 0.001):
        x_inside, y_inside = ((edge / 10 < side[:, 0]) & (side[:, 0] < edge) for side in (x, y))
        assert (x_inside & y_inside).mean() ** 2 / (x_inside.mean() * y_inside.mean()) > 0.3
    return (log_density(np.hstack([x, y])) - log_density(x) - log_density(y)).mean(), math.inf


def read_digits(images):
    known, labels = bundled_digits()
    label_of = {image.tobytes(): label for image, label in zip(known, labels, strict=True)}
    assert len(label_of) == len(known)
    return np.array([label_of[image.tobytes()] for image in np.floor(17 * images)])


def read_shapes(images):
    """By the ink: how much there is, and how much of it has ink on its right."""
    ink = images.reshape(-1, 11, 11) > 0.5
    neighbours = signal.convolve(ink.astype(int), [[[1, 1]]], "valid") == 2
    return 100 * ink.sum((1, 2)) + neighbours.sum((1, 2))


def gate(x):
    edge = stats.norm.ppf(2 / 3)
    picked = np.select([x[:, 17] < -edge, x[:, 17] < edge], [x[:, 4], x[:, 22]], x[:, 9])
    return np.sign(picked) * (np.abs(picked) > edge)


def normal_pair(x, y, rho):
    return np.exp(-(x * x - 2 * rho * x * y + y * y) / (2 * (1 - rho * rho)))


@second_route.register
def _(task: Additive):
    def density(x, y):
        return np.abs(y - x) < task.epsilon

    return of_density(task, density, midpoints(0, 1, 401), midpoints(-1, 2, 1300))


@second_route.register
def _(task: Cross):
    def density(x, y):
        return normal_pair(x, y, task.rho) + normal_pair(x, y, -task.rho)

    return of_density(task, density, NORMAL_GRID, NORMAL_GRID)


@second_route.register
def _(task: Fan):
    def density(x, y):
        return stats.norm.pdf(y, scale=task.spread(x))

    return of_density(task, density, midpoints(-1, 1, 200), midpoints(-14, 14, 2000))


@second_route.register
def _(task: Masked):
    """As one table, whose first row and column are the zeros."""
    x, y = task.sample(ROWS, 0)
    shares = stats.contingency.crosstab(x[:, 0] > 0, y[:, 0] > 0).count / ROWS
    assert shares == pytest.approx(task.masks.table, abs=0.005)
    shown = ((x > 0) & (y > 0))[:, 0]
    rho = task.base.base.rho
    assert np.corrcoef(np.log(x[shown, 0]), np.log(y[shown, 0]))[0, 1] == pytest.approx(rho, abs=0.01)
    both = normal_pair(NORMAL_GRID[:, None], NORMAL_GRID, rho)
    both /= both.sum()
    (neither, only_y), (only_x, share) = task.masks.table
    return of_table(np.block([[neither, only_y * both.sum(0)], [only_x * both.sum(1)[:, None], share * both]]))


def of_gratings(task):
    """No two classes come within the noise of each other, and the strongest wave tells each image's class."""
    cycles, phases = (each.ravel() for each in np.meshgrid(np.linspace(*synthetic.CYCLES, 11), midpoints(0, 6.28, 40)))
    angles = math.pi * np.arange(task.classes) / task.classes
    banks = [synthetic.gratings(np.full(len(cycles), angle), cycles, phases) for angle in angles]
    for index, bank in enumerate(banks[:-1]):
        # The margin covers the gratings between those of the grid.
        assert cdist(bank, np.vstack(banks[index + 1 :]), "chebyshev").min() > 2 * synthetic.NOISE + 0.7
    waves = np.vstack([bank[::7] for bank in banks])
    return of_images(task, lambda rows: (rows @ waves.T).argmax(1) // len(banks[0][::7]))


def shells(x, used, count):
    return np.searchsorted(stats.chi.ppf(np.arange(1, count) / count, len(used)), np.linalg.norm(x[:, used], axis=1))


OWN_ROUTES = {
    "hard-gratings-3": of_gratings,
    "hard-gratings-6": of_gratings,
    "hard-shell-2": lambda task: of_labelled(task, lambda x: shells(x, [3, 15], 4)),
    "hard-shell-4": lambda task: of_labelled(task, lambda x: shells(x, [0, 5, 6, 12], 3)),
    "hard-digits-2": lambda task: of_images(task, read_digits),
    "hard-digits-10": lambda task: of_images(task, read_digits),
    "hard-shapes-4": lambda task: of_images(task, read_shapes),
    "hard-gate-4": lambda task: of_labelled(task, gate),
    "hard-parity-2": lambda task: of_labelled(task, lambda x: x[:, 6] * x[:, 13] > 0),
    "hard-parity-3": lambda task: of_labelled(task, lambda x: x[:, 1] * x[:, 4] * x[:, 8] > 0),
}


@pytest.mark.parametrize(
    "name", [name for family in FAMILIES.values() if family.module == "synthetic" for name in family.tasks()]
)
def test_a_truth_holds_by_a_second_route(name):
    task = depbench.task(name)
    assert_truths(task, OWN_ROUTES.get(name, second_route)(task))
