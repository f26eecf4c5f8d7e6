"""The parts, on a user's own task whose rows can be counted."""

import numpy as np
import pytest
from scipy import stats

import depbench

from .second_routes import of_labels


class Dice:
    """y is x in half the rows, and else a new throw. Its sides are lists, and are never 0."""

    def sample(self, n, seed):
        x, other, coin = np.random.default_rng(seed).integers(1, [4, 4, 3], size=(n, 3)).T
        return list(x), list(np.where(coin == 1, x, other))

    def truth(self, measure, **options):
        return {"mi": (2 * np.log(2) + np.log(0.5)) / 3, "chi2": 0.5}.get(measure)


def counted(task):
    """The truths of a task with few distinct rows, from a large sample."""
    sides = task.sample(60_000, 0)
    return of_labels(*((side @ np.cos(np.arange(side.shape[1]))).round(9) for side in sides))


@pytest.mark.parametrize(
    "build",
    [
        depbench.side_by_side,
        lambda task: depbench.side_by_side(task, depbench.task("table-2x2")),
        lambda task: depbench.rotate(depbench.bend(depbench.side_by_side(task, task))),
        lambda task: depbench.embed(task, columns=6, private=0),
        depbench.mask,
        lambda task: depbench.mask(task, [[3, 1], [2, 6]]),
    ],
)
def test_a_composed_truth_is_that_of_its_rows(build):
    task = build(Dice())
    assert counted(task) == pytest.approx((task.truth("mi"), task.truth("chi2")), rel=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_bending_keeps_each_columns_order_and_rotating_keeps_lengths(seed):
    base = depbench.task("gaussian", dim=5)
    x = base.sample(50, seed)[0]
    bent = depbench.bend(base, seed).sample(50, seed)[0]
    turned = depbench.rotate(base, seed).sample(50, seed)[0]
    assert (bent.argsort(0) == x.argsort(0)).all() and not np.allclose(bent, x)
    assert turned @ turned.T == pytest.approx(x @ x.T) and not np.allclose(turned, x)


def test_private_noise_fills_its_dimensions_and_is_not_shared():
    x, y = depbench.embed(depbench.task("gaussian", rho=0.0), columns=6, private=5).sample(4000, 0)
    correlations = stats.spearmanr(x, y).statistic
    assert np.abs(correlations[:6, 6:]).max() < 0.06 and np.linalg.eigvalsh(correlations)[0] > 0.5


def test_a_confounder_links_the_sides_only_while_it_is_ignored():
    x, y, z = (side[:, 0] for side in depbench.confound(depbench.task("gaussian", rho=0.0)).sample(200_000, 0))
    near = np.abs(z - 0.3) < 0.02
    assert np.corrcoef(x, y)[0, 1] > 0.4 and abs(np.corrcoef(x[near], y[near])[0, 1]) < 0.06


def test_a_z_passes_through_every_part():
    base = depbench.task("partial-gaussian")
    task = depbench.confound(depbench.mask(depbench.embed(depbench.side_by_side(base, base), 12)), columns=3)
    assert [side.shape for side in task.sample(7, 0)] == [(7, 12), (7, 12), (7, 5)]
    assert task.truth("mi") == pytest.approx(base.truth("mi") / 2)


class OnlyMi(Dice):
    def truth(self, measure):
        return {"mi": 0.2}.get(measure)


class Words(Dice):
    def sample(self, n, seed):
        return ["a"] * n, ["b"] * n


class Short(Dice):
    def sample(self, n, seed):
        return [1] * n, [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: depbench.rotate("cross"), "'cross' is not a task. Pass what depbench.task"),
        (lambda: depbench.bend(Dice), "is not a task"),
        (lambda: depbench.side_by_side(), "at least one task"),
        (lambda: depbench.rotate(Words()), r"Words.sample\(n, seed\) must return .* rows of numbers"),
        (lambda: depbench.rotate(Short()), r"Short.sample\(n, seed\) must return"),
        (lambda: depbench.rotate(OnlyMi()).truth("chi2"), "does not know its chi2"),
        (lambda: depbench.embed(Dice(), columns=5), "columns must be a whole number of at least 9"),
        (lambda: depbench.confound(Dice(), columns=0), "columns must be a whole number"),
        (lambda: depbench.mask(Dice(), 0.5), "2 × 2 table"),
        (lambda: depbench.mask(Dice(), [[1, 1], [1, 0]]), "last is above 0"),
        (lambda: depbench.mask(depbench.task("table-2x2")).sample(50), "never all zero"),
        (lambda: depbench.estimate("chi2-mc", depbench.side_by_side(Dice())), "offers samples only"),
        (lambda: depbench.task("hard-ring-3"), "Did you mean 'hard-ring-"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(depbench.InputError, match=message):
        call()
