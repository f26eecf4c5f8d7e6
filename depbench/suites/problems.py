"""A task at one setting of its parameters: its seeds, its rows and its truth."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from depbench.core.randomness import derive_seed
from depbench.harness.cells import Cell
from depbench.tasks.base import Task, true_value
from depbench.tasks.registry import task, task_code

# The params of a cell that are not its task's, where those are not kept apart under "parameters".
_NOT_THE_TASKS = ("options", "access", "size")


@dataclass(frozen=True)
class Problem:
    """A task's name, or a user's ``module:Class``, with its parameters."""

    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, cell: Cell) -> "Problem":
        if "access" in cell.params:
            return cls(cell.task, {name: value for name, value in cell.params.items() if name not in _NOT_THE_TASKS})
        return cls(cell.task, cell.params["parameters"])

    @property
    def code(self) -> tuple[str, ...]:
        """What a cell on it loads by name."""
        return task_code(self.name)

    def build(self) -> Any:
        return task(self.name, **self.parameters)

    def checksum(self) -> str | None:
        """That of the real data that a built-in task reads, for its record."""
        built = self.build()
        return built.checksum if isinstance(built, Task) else None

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
