"""A task at one setting of its parameters: its seeds, its rows and its truth."""

import json
import math
from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from depbench.core.errors import InputError
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.randomness import derive_seed
from depbench.tasks.registry import task, task_code
from depbench.tasks.truth import true_value

if TYPE_CHECKING:
    from depbench.suites.selection import Request

# Enough to show that a task can draw, and that its sides fit together.
_TRIAL_ROWS = 8


@dataclass(frozen=True)
class Problem:
    """A task's name, or a user's ``module:Class``, with its parameters."""

    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def code(self) -> tuple[str, ...]:
        """What a cell on it loads by name."""
        return task_code(self.name)

    def build(self) -> Any:
        return task(self.name, **self.parameters)

    def seed(self, repeat: int, *purpose: object) -> int:
        """It does not depend on the method, so that comparisons are paired."""
        return derive_seed(self.name, self.parameters, repeat, *purpose)

    def truth(self, measure: str, options: Mapping[str, Any] | None = None) -> float:
        """The true value. It raises ``UnsupportedError`` if the task does not know it."""
        return _remembered_truth(json.dumps([self.name, self.parameters, measure, options or {}]))


@lru_cache(maxsize=1024)
def _remembered_truth(question: str) -> float:
    """Some truths take an integral, and every seed asks again."""
    name, parameters, measure, options = json.loads(question)
    return true_value(task(name, **parameters), measure, options)


def check_problem(problem: Problem, rows: int = _TRIAL_ROWS) -> None:
    """Build the task and draw a few rows, so that a mistake shows before any cell draws ``rows`` of them."""
    built = problem.build()
    try:
        sides = built.sample(_TRIAL_ROWS, 0)
    except InputError:
        raise
    except Exception as error:  # Whatever a user's class raises is bad input, not a fault here.
        raise InputError(f"{problem.name}: sample(n, seed) raised {type(error).__name__}: {error}") from error
    if not _are_sides(sides):
        raise InputError(f"{problem.name}: sample(n, seed) must return (x, y) or (x, y, z), each with n rows.")
    columns = sum(math.prod(np.shape(side)[1:]) for side in sides)
    refuse_above(rows * columns, MAX_ELEMENTS, f"numbers in one sample of {problem.name}", "Use fewer rows.")


def _are_sides(sides: object) -> bool:
    if not isinstance(sides, Collection) or len(sides) not in (2, 3):
        return False
    return all(isinstance(side, Sized) and len(side) == _TRIAL_ROWS for side in sides)


def own_problems(request: "Request", besides: Collection[str] = ()) -> list[Problem]:
    """The user's own tasks that the request names, checked."""
    problems = [Problem(name) for name in request.tasks if ":" in name and name not in besides]
    for problem in problems:
        check_problem(problem)
    return problems
