"""Crosses side by side, then rotated. A variant is named for the number of blocks."""

from functools import partial

from depbench.tasks.base import Task
from depbench.tasks.gaussian import Cross
from depbench.tasks.parts.blocks import side_by_side
from depbench.tasks.parts.maps import rotate


def _crosses(count: int, rho: float) -> Task:
    return rotate(side_by_side(*[Cross(rho)] * count), seed=count)


CROSSES = {"2": partial(_crosses, 2, 0.9), "4": partial(_crosses, 4, 0.85)}
