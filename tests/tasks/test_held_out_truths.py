"""The families that are held out: the draw that chose them, and their truths. No estimator runs here."""

import math
import random

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import depbench
from depbench.tasks.distributions import Additive, Cross
from depbench.tasks.hard import held_out
from depbench.tasks.hard.catalog import FAMILIES, REGISTRY
from depbench.tasks.hard.held_out import Fan
from depbench.tasks.kernels import midpoints
from depbench.tasks.parts import Masked

from .second_routes import ROWS, assert_truths, of_density, of_images, of_labelled, of_table, second_route

NORMAL_GRID = midpoints(-12, 12, 500)


def test_a_seeded_draw_set_one_family_of_each_kind_aside():
    draws = random.Random(0)
    drawn = [sorted(families)[int(3 * draws.random())] for families in REGISTRY.values()]
    assert [name for name, family in FAMILIES.items() if family.is_held_out] == drawn
    assert [len(families) for families in REGISTRY.values()] == [3] * 10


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
    cycles, phases = (each.ravel() for each in np.meshgrid(np.linspace(*held_out.CYCLES, 11), midpoints(0, 6.28, 40)))
    angles = math.pi * np.arange(task.classes) / task.classes
    banks = [held_out.gratings(np.full(len(cycles), angle), cycles, phases) for angle in angles]
    for index, bank in enumerate(banks[:-1]):
        # The margin covers the gratings between those of the grid.
        assert cdist(bank, np.vstack(banks[index + 1 :]), "chebyshev").min() > 2 * held_out.NOISE + 0.7
    waves = np.vstack([bank[::7] for bank in banks])
    return of_images(task, lambda rows: (rows @ waves.T).argmax(1) // len(banks[0][::7]))


def shells(x, used, count):
    return np.searchsorted(stats.chi.ppf(np.arange(1, count) / count, len(used)), np.linalg.norm(x[:, used], axis=1))


OWN_ROUTES = {
    "hard-gratings-3": of_gratings,
    "hard-gratings-6": of_gratings,
    "hard-shell-2": lambda task: of_labelled(task, lambda x: shells(x, [3, 15], 4)),
    "hard-shell-4": lambda task: of_labelled(task, lambda x: shells(x, [0, 5, 6, 12], 3)),
}


@pytest.mark.parametrize(
    "name", [name for family in FAMILIES.values() if family.is_held_out for name in family.tasks()]
)
def test_a_truth_holds_by_a_second_route(name):
    task = depbench.task(name)
    assert_truths(task, OWN_ROUTES.get(name, second_route)(task))
