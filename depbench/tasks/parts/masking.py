"""Sides that are sometimes zero: a point mass beside a density."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.discrete import Table
from depbench.tasks.parts.adapter import as_task
from depbench.tasks.sampled import Sampled, Sides


def mask(task: Any, weights: ArrayLike = ((1, 1), (1, 1))) -> Task:
    """A task in which x, y or both are zero in some rows, chosen without regard to the values.

    With p the share of rows that show both sides, mi is that of the two masks plus p times the old mi. chi2 is that
    of the masks plus the old chi2 times p² / (p(x is shown) p(y is shown)).

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``. No side may be all zero in a row.
        weights: How often each case occurs, as ``[[neither, only y], [only x, both]]`` of what is shown. By default
            each side is shown in half the rows, independently.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> depbench.mask(depbench.task("additive", epsilon=0.1)).truth("chi2")
        1.25
    """
    try:
        masks = Table(weights)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights of mask must be a 2 × 2 table of non-negative numbers: {weights!r}.") from error
    if masks.table.shape != (2, 2) or masks.table[1, 1] == 0:
        raise InputError(f"The weights of mask must be a 2 × 2 table whose last is above 0: {weights!r}.")
    return Masked(as_task(task), masks)


@dataclass(frozen=True)
class Masked(Sampled):
    """``masks`` is the joint law of whether x is shown and whether y is."""

    base: Task
    masks: Table

    def _draw(self, n: int, random: Random) -> Sides:
        x, y, z = self.base._draw(n, random)
        if not (x.any(1) & y.any(1)).all():
            raise InputError("mask needs a task whose sides are never all zero: such rows would pass for masked ones.")
        shows_x, shows_y, _ = self.masks._draw(n, random)
        return x.where(shows_x == 1, 0.0), y.where(shows_y == 1, 0.0), z

    def _chi2(self) -> float:
        shares = self.masks.table
        weight = shares[1, 1] ** 2 / (np.sum(shares[1]) * np.sum(shares[:, 1]))
        return self.masks._chi2() + weight * self.base._chi2()

    def _mi(self) -> float:
        return self.masks._mi() + self.masks.table[1, 1] * self.base._mi()
