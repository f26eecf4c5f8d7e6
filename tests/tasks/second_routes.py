"""Each hard task's (mi, chi2) by another route than its own, which also ties the truth to the rows that it draws."""

import math
from functools import singledispatch

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

from depbench.core.randomness import Random
from depbench.tasks.distributions import Gaussian
from depbench.tasks.hard.base import Unrelated
from depbench.tasks.parts import Confounded, Padded, SideBySide
from depbench.tasks.transforms import Mapped

ROWS = 100_000


def ratios(weights):
    joint = weights / weights.sum()
    product = np.outer(joint.sum(1), joint.sum(0))
    return joint, joint / np.where(product > 0, product, 1)


def of_table(weights):
    joint, ratio = ratios(weights)
    return special.xlogy(joint, ratio).sum(), (joint * ratio).sum() - 1


def of_labels(first, second):
    return of_table(stats.contingency.crosstab(first.ravel(), second.ravel()).count)


def of_density(task, density, x, y):
    """By a sum over even grids. The task's own rows must have the same mean ratio, capped against rare corners."""
    weights = density(x[:, None], y)
    joint, ratio = ratios(weights)
    rows = task.sample(ROWS, 0)
    cells = [np.searchsorted((grid[1:] + grid[:-1]) / 2, side[:, 0]) for grid, side in zip((x, y), rows, strict=True)]
    capped = ratio.clip(max=10)
    assert capped[*cells].mean() == pytest.approx((joint * capped).sum(), rel=0.01)
    return of_table(weights)


def assert_locally_injective(function, point):
    steps = 1e-6 * torch.eye(len(point), dtype=point.dtype)
    jacobian = (function(point + steps) - function(point - steps)) / 2e-6
    assert torch.linalg.matrix_rank(jacobian, atol=1e-4) == len(point)


@singledispatch
def second_route(task):
    raise AssertionError(f"{type(task).__name__} has no second route.")


@second_route.register
def _(task: Mapped):
    x, y, _ = task.base._draw(1, Random(0))
    assert_locally_injective(task.x_map, x[0])
    assert_locally_injective(task.y_map, y[0])
    return second_route(task.base)


@second_route.register
def _(task: Padded):
    return second_route(task.base)


@second_route.register
def _(task: Confounded):
    """At each z, an action is affine and of full rank."""
    x, y, _ = task.base._draw(50, Random(0))
    z = Random(1).normal(50, task.columns)
    for action, side in ((task.x_action, x), (task.y_action, y)):
        assert torch.allclose(action(side, z) + action(-side, z), 2 * action(0 * side, z))
        assert_locally_injective(lambda rows, action=action: action(rows, z[:1]), side[0])
    return second_route(task.base)


@second_route.register
def _(task: SideBySide):
    found = {id(block): block for block in task.blocks}
    found = {key: second_route(block) for key, block in found.items()}
    mi, chi2 = np.transpose([found[id(block)] for block in task.blocks])
    return mi.sum(), np.expm1(np.log1p(chi2).sum())


@second_route.register
def _(task: Gaussian):
    """By the canonical correlations."""
    covariance = task.covariance
    assert np.cov(np.hstack(task.sample(4000, 0)).T) == pytest.approx(covariance, abs=0.1)
    x_root = linalg.cholesky(covariance[: task.dim, : task.dim], lower=True)
    y_root = linalg.cholesky(covariance[task.dim :, task.dim :], lower=True)
    correlations = linalg.svdvals(linalg.inv(x_root) @ covariance[: task.dim, task.dim :] @ linalg.inv(y_root).T)
    return -np.log1p(-(correlations**2)).sum() / 2, np.prod(1 / (1 - correlations**2)) - 1


@second_route.register
def _(task: Unrelated):
    """The sides' lengths share no more than two shuffled columns would."""
    lengths = [np.linalg.norm(side, axis=1) for side in task.sample(3000, 0)]
    assert abs(stats.spearmanr(*lengths).statistic) < 3 / math.sqrt(3000)
    return 0, 0


def of_images(task, read):
    """``read`` tells an image's class. It must agree on both sides in every row, and see the classes equally often."""
    x, y = task.sample(3000, 0)
    first = read(x)
    assert (first == read(y)).all()
    return of_labels(first, first)


def of_labelled(task, rule):
    x, y = task.sample(ROWS, 0)
    return of_labels(rule(x), y)


def assert_truths(task, found):
    assert (task.truth("mi"), task.truth("chi2")) == pytest.approx(found, rel=0.015, abs=1e-12)
