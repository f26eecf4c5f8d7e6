"""The erasure tasks by name. ``penalty("auto")`` was designed on those in ``DEVELOPMENT``, and on no other."""

from collections.abc import Callable
from functools import cache

import torch

from depbench.core.errors import unknown_name
from depbench.tasks.erasure.base import ErasureTask, diagonal_axes
from depbench.tasks.erasure.fairness import FairClassification
from depbench.tasks.erasure.groups import GivenLabel, Group, Groups
from depbench.tasks.erasure.quantity import Quantity


def _moments() -> ErasureTask:
    """Two groups that differ in mean, spread and correlation."""
    first = Group(0.5, scales=(1, 1, 0.5, 1.5))
    second = Group(0.5, means=(1.5, 0.5), scales=(1, 1.5, 1.5, 0.6, 1, 0.7))
    return Groups(6, [first, second])


def _mean() -> ErasureTask:
    """Three groups that differ in mean alone."""
    return Groups(4, [Group(0.4, means=(1.2, 0)), Group(0.35, means=(-0.6, 1)), Group(0.25, means=(-0.6, -1, 0.5))])


def _spread() -> ErasureTask:
    """Two groups that differ in spread alone."""
    return Groups(8, [Group(0.5, scales=(0.5, 0.6, 1.8, 1.5)), Group(0.5, scales=(1.7, 1.6, 0.7, 0.5))])


def _correlation() -> ErasureTask:
    """Standard normal columns in both groups. Each pair has a correlation of 0.8 in one, and of −0.8 in the other."""
    scales = (1.8**0.5, 0.2**0.5)
    return Groups(6, [Group(0.5, scales=scales * 3), Group(0.5, scales=scales[::-1] * 3)], diagonal_axes)


def _rare() -> ErasureTask:
    """One row in twenty is of a group with another mean and spread."""
    return Groups(5, [Group(0.95), Group(0.05, means=(2, 1), scales=(1, 0.5, 2))])


def _wide() -> ErasureTask:
    """Differences of mean and spread on four axes of 64."""
    return Groups(64, [Group(0.5, scales=(1, 1, 0.5, 2)), Group(0.5, means=(2, 1), scales=(1, 1, 2, 0.6))])


def _embedding() -> ErasureTask:
    """Differences of mean and spread on three axes of 384."""
    return Groups(384, [Group(0.5, scales=(1, 0.5, 2)), Group(0.5, means=(2,), scales=(1, 2.5, 0.6))])


def _given_label() -> ErasureTask:
    """The label moves x and predicts s. The difference of the groups' means changes its sign with the label."""
    first = Groups(6, [Group(0.7, means=(-1, 0.6)), Group(0.3, means=(-1, -0.9), scales=(1, 1, 1.8))])
    second = Groups(6, [Group(0.3, means=(1, -0.9), scales=(1, 1, 1, 0.5)), Group(0.7, means=(1, 0.6))])
    return GivenLabel(first, second)


def _continuous() -> ErasureTask:
    """A quantity moves one mean along a line and one along a wave, and stretches one axis."""
    return Quantity(5, means=[lambda s: 0.8 * s, lambda s: 0.7 * torch.sin(2 * s)], scales=[lambda s: (0.4 * s).exp()])


def _circle() -> ErasureTask:
    """A quantity turns the mean round a circle, and moves spread from one axis to another."""
    means = [lambda s: 1.2 * torch.cos(1.5 * s), lambda s: 1.2 * torch.sin(1.5 * s)]
    scales = [lambda s: 1 + 0.5 * torch.tanh(s), lambda s: 1 - 0.5 * torch.tanh(s)]
    return Quantity(8, means, scales)


def _shape() -> ErasureTask:
    """Three groups with one mean and covariance, that differ in shape on two axes."""
    peaked = Group(1 / 3, shapes=("two-peaks", "two-peaks"))
    edged = Group(1 / 3, shapes=("exponential", "uniform"))
    return Groups(4, [Group(1 / 3), peaked, edged])


def _shape_everywhere() -> ErasureTask:
    """Three groups with one mean and covariance, that differ in shape on every axis."""
    return Groups(4, [Group(1 / 3, shapes=(shape,) * 4) for shape in ("normal", "two-humps", "exponential")])


def _skew() -> ErasureTask:
    """Two groups that lean opposite ways on three axes."""
    return Groups(6, [Group(0.5, shapes=(shape,) * 3) for shape in ("right-skewed", "left-skewed")])


def _peaks() -> ErasureTask:
    """Three groups that have their peaks and heavy tails on different axes of eight."""
    first = Group(0.4, shapes=("two-humps", "laplace", "uniform"))
    second = Group(0.3, shapes=("laplace", "two-humps", "right-skewed"))
    third = Group(0.3, shapes=("three-peaks", "normal", "two-humps"))
    return Groups(8, [first, second, third])


TASKS: dict[str, Callable[[], ErasureTask]] = {
    "moments": _moments,
    "mean": _mean,
    "spread": _spread,
    "correlation": _correlation,
    "rare": _rare,
    "wide": _wide,
    "embedding": _embedding,
    "given-label": _given_label,
    "continuous": _continuous,
    "circle": _circle,
    "shape": _shape,
    "shape-everywhere": _shape_everywhere,
    "skew": _skew,
    "peaks": _peaks,
    "parity": FairClassification,
}
DEVELOPMENT = ("moments", "continuous", "shape", "shape-everywhere")
SHAPE_ALONE = ("shape", "shape-everywhere", "skew", "peaks")


@cache
def erasure_task(name: str) -> ErasureTask:
    if name not in TASKS:
        raise unknown_name("erasure task", name, TASKS)
    return TASKS[name]()
