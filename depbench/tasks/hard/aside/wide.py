"""A signal that is no larger than the noise in any other direction. A variant is named for the columns of a side."""

from functools import partial

from depbench.tasks.base import Task
from depbench.tasks.hard.pairs import pairs_holding
from depbench.tasks.parts.maps import embed


def _haystack(columns: int, nats: tuple[float, ...]) -> Task:
    return embed(pairs_holding(nats), columns, private=columns - len(nats), seed=2)


HAYSTACK = {"100": partial(_haystack, 100, (0.8, 0.7)), "200": partial(_haystack, 200, (0.8,))}
