"""The tasks' optima against numerical solvers that know nothing of their formulas."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.tasks.erasure import SHAPE_ALONE, TASKS, GivenLabel, Group, Groups, Quantity, erasure_task


def solved(first, second):
    """The mean squared distance under the best assignment."""
    costs = cdist(first, second, "sqeuclidean")
    return costs[linear_sum_assignment(costs)].mean()


def paired(first, second):
    return float((first - second).double().square().sum(1).mean())


def variance(task, rows, distance):
    """Σ over pairs of groups of p p′ W₂²: no output that is independent of s has a smaller error.

    The groups are drawn from one stream, so that the solver is not biased upwards by the gaps between rows.
    """
    if isinstance(task, GivenLabel):
        return np.mean([variance(part, rows, distance) for part in task.by_label])
    if isinstance(task, Quantity):
        values, shares = np.polynomial.hermite_e.hermegauss(12)
        shares = shares / shares.sum()
    else:
        values, shares = np.arange(len(task.shares)), task.shares
    samples = [task.given(torch.tensor(value).expand(rows), Random(0)) for value in values]
    pairs = combinations(range(len(values)), 2)
    return sum(shares[one] * shares[other] * distance(samples[one], samples[other]) for one, other in pairs)


@pytest.mark.parametrize("name", [name for name in TASKS if name != "parity"])
def test_a_transport_solver_finds_the_optimum_and_nothing_cheaper(name):
    task = erasure_task(name)
    assert variance(task, 150, solved) == pytest.approx(variance(task, 150, paired), rel=1e-6)
    assert variance(task, 40_000 if task.columns < 64 else 10_000, paired) == pytest.approx(task.optimum(), rel=0.03)


def test_the_solver_agrees_on_independent_samples():
    """Within their sampling error, and the upward bias that the gaps between rows cause."""
    task = Groups(2, [Group(0.3, means=(1,), shapes=("two-peaks", "exponential")), Group(0.7, scales=(2, 0.4))])
    x, s, *_ = task.draw(2600, Random(0), balanced=True)
    assert 0.3 * 0.7 * solved(x[s == 0][:1200], x[s == 1][:1200]) == pytest.approx(task.optimum(), rel=0.15)


def test_gaussian_groups_have_the_closed_form():
    task = Groups(3, [Group(0.25, means=(2,)), Group(0.75, scales=(1, 3))])
    assert task.optimum() == pytest.approx(0.25 * 0.75 * (2**2 + 2**2), rel=1e-6)


@pytest.mark.parametrize("name", SHAPE_ALONE)
def test_groups_that_differ_in_shape_have_one_mean_and_covariance(name):
    task = erasure_task(name)
    x, s, *_ = task.draw(60_000, Random(0))
    for label in range(task.levels["s"]):
        assert x[s == label].mean(0).abs().max() < 0.03
        assert (x[s == label].T.cov() - torch.eye(task.columns)).abs().max() < 0.07


def test_correlation_is_all_that_differs_in_its_task():
    x, s, *_ = erasure_task("correlation").draw(40_000, Random(0))
    for label, correlation in enumerate((0.8, -0.8)):
        pair = torch.tensor([[1, correlation], [correlation, 1]])
        assert (x[s == label].T.cov() - torch.block_diag(pair, pair, pair)).abs().max() < 0.04


@pytest.mark.parametrize(("name", "share"), [("rare", 0.05), ("parity", 0.4)])
def test_a_balanced_draw_evens_the_groups(name, share):
    task = erasure_task(name)
    assert task.draw(20_000, Random(0)).s.double().mean() == pytest.approx(share, abs=0.01)
    assert task.draw(20_000, Random(0), balanced=True).s.double().mean() == pytest.approx(0.5, abs=0.01)


def test_the_fair_frontier_is_that_of_a_linear_programme():
    task = erasure_task("parity")
    rows = 4000
    stakes = task.stakes(task.draw(rows, Random(0)).x)
    parity = stakes.parity - stakes.parity.mean()
    for gap in (0.0, 0.1):
        best = linprog((1 - 2 * stakes.label).numpy(), parity[None].numpy(), [gap * rows], bounds=(0, 1))
        error = float(stakes.label.mean()) + best.fun / rows
        assert error == pytest.approx(task.least_error(gap), abs=0.008)
    assert task.optimum() > task.least_error(1.0) + 0.02


def test_the_stakes_give_the_error_and_gap_that_counting_does():
    task = erasure_task("parity")
    x, s, _, y = task.draw(100_000, Random(0))
    stakes = task.stakes(x)
    answers = stakes.label > 0.5
    error, gap = stakes.error_and_gap(answers, torch.full((len(x),), 1 / len(x), dtype=torch.float64))
    assert error == pytest.approx(float((answers != y).double().mean()), abs=0.004)
    assert gap == pytest.approx(float(answers[s == 0].double().mean() - answers[s == 1].double().mean()), abs=0.01)


def test_an_unknown_task_is_named():
    with pytest.raises(InputError, match="Did you mean 'shape'"):
        erasure_task("shap")
