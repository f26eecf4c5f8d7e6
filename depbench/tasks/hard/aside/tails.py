"""Uniform noise in several columns. A variant is named for the columns of a side."""

from functools import partial

from depbench.tasks.additive import Additive
from depbench.tasks.parts.blocks import side_by_side

SLAB = {"3": partial(side_by_side, *[Additive(0.25)] * 3), "5": partial(side_by_side, *[Additive(0.75)] * 5)}
