"""The truths of the development families, each by a second route."""

import math

import numpy as np
import pytest
from scipy import signal, special, stats

import depbench
from depbench.tasks.distributions import Sinusoid
from depbench.tasks.hard.catalog import FAMILIES
from depbench.tasks.hard.development import (
    Board,
    Clayton,
    Overdispersed,
    Parabola,
    Rings,
    Skewed,
    Thinned,
    bundled_digits,
)
from depbench.tasks.kernels import midpoints

from .second_routes import ROWS, assert_truths, of_density, of_images, of_labelled, second_route

COUNTS = np.arange(250)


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


OWN_ROUTES = {
    "hard-digits-2": lambda task: of_images(task, read_digits),
    "hard-digits-10": lambda task: of_images(task, read_digits),
    "hard-shapes-4": lambda task: of_images(task, read_shapes),
    "hard-gate-4": lambda task: of_labelled(task, gate),
    "hard-parity-2": lambda task: of_labelled(task, lambda x: x[:, 6] * x[:, 13] > 0),
    "hard-parity-3": lambda task: of_labelled(task, lambda x: x[:, 1] * x[:, 4] * x[:, 8] > 0),
}


@pytest.mark.parametrize(
    "name", [name for family in FAMILIES.values() if not family.is_held_out for name in family.tasks()]
)
def test_a_truth_holds_by_a_second_route(name):
    task = depbench.task(name)
    assert_truths(task, OWN_ROUTES.get(name, second_route)(task))
