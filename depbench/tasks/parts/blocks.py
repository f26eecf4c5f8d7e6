"""Independent tasks side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.parts.adapter import as_task
from depbench.tasks.sampled import Sampled, Sides


def side_by_side(*tasks: Any) -> Task:
    """One task whose x, y and z hold the columns of several, each drawn on its own.

    Their mi add up, and their 1 + chi2 multiply.

    Args:
        *tasks: Built-in tasks, or your own objects with ``sample`` and ``truth``. One may come more than once.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> band = depbench.task("additive", epsilon=0.25)
        >>> band.truth("chi2"), depbench.side_by_side(band, band).truth("chi2")
        (2.0, 8.0)
    """
    if not tasks:
        raise InputError("side_by_side needs at least one task.")
    return SideBySide([as_task(task) for task in tasks])


@dataclass(frozen=True)
class SideBySide(Sampled):
    blocks: Sequence[Task]

    def _draw(self, n: int, random: Random) -> Sides:
        drawn = [block._draw(n, random) for block in self.blocks]
        x, y, z = (torch.cat(side, 1) for side in zip(*drawn, strict=True))
        return x, y, z

    def _chi2(self) -> float:
        return math.prod(1 + block._chi2() for block in self.blocks) - 1

    def _mi(self) -> float:
        return sum(block._mi() for block in self.blocks)
