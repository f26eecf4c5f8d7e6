"""A user's own task, as one that the parts can take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from depbench.core.errors import InputError
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.sampled import Sampled, Sides, as_side, no_columns
from depbench.tasks.truth import true_value


@dataclass(frozen=True)
class _Own(Sampled):
    own: Any

    def _draw(self, n: int, random: Random) -> Sides:
        drawn = self.own.sample(n, random.seed())
        rule = f"{type(self.own).__name__}.sample(n, seed) must return (x, y) or (x, y, z), each n rows of numbers"
        try:
            sides = [np.array(side, dtype=np.float64, ndmin=1) for side in drawn]
        except (TypeError, ValueError) as error:
            raise InputError(f"{rule}: {error}.") from error
        if len(sides) not in (2, 3) or any(len(side) != n for side in sides):
            raise InputError(f"{rule}.")
        x, y, *z = (as_side(side, random) for side in sides)
        return x, y, z[0] if z else no_columns(n, random)

    def _chi2(self) -> float:
        return true_value(self.own, "chi2", {})

    def _mi(self) -> float:
        return true_value(self.own, "mi", {})


def as_task(task: Any) -> Task:
    """A built-in task as it is, or any object with ``sample`` and ``truth`` as a task."""
    if isinstance(task, Task):
        return task
    has_methods = all(callable(getattr(task, method, None)) for method in ("sample", "truth"))
    if isinstance(task, type) or not has_methods:
        raise InputError(
            f"{task!r} is not a task. Pass what depbench.task(name) returns, or an object with the methods "
            "sample(n, seed) and truth(measure)."
        )
    return _Own(task)


def widths(task: Task) -> tuple[int, int]:
    """The columns of x and of y."""
    x, y, _ = task._draw(2, Random(0))
    return x.shape[1], y.shape[1]
