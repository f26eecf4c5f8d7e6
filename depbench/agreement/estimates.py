"""Estimates and tests on a device, against the CPU in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.estimators.api import estimate
from depbench.estimators.testing.api import independence_test
from depbench.harness.cells import Cell, Outcome
from depbench.suites.timing.tolerance import FIT_TOLERANCE, DisagreementError, relative_error
from depbench.tasks.registry import task

_ROWS = 600
# Each has a strong dependence, so that a relative error means something.
_TASKS = {
    "scalars": partial(task, "gaussian", rho=0.7),
    "vectors": partial(task, "gaussian", rho=0.6, dim=3),
    "groups": partial(task, "groups"),
    "table": partial(task, "table"),
}
_GIVEN = {
    "labels": lambda: torch.arange(_ROWS) % 2,
    "a quantity": lambda: torch.linspace(-1, 1, _ROWS, dtype=torch.float64),
}
SIDES = tuple(_TASKS)
PROBLEMS = ("scalars given labels", "vectors", "groups given labels", "table", "scalars given a quantity")
TEST_PROBLEMS = ("scalars given labels", "vectors")

_PERMUTATIONS = 19


def compare_estimate(cell: Cell) -> Outcome:
    def value_on(device: str, dtype: str) -> float:
        return estimate(cell.method, *_sample(cell.task, device), dtype=dtype).value

    return _compare(value_on, cell.device)


def compare_known(cell: Cell) -> Outcome:
    """From a task's known conditionals."""

    def value_on(device: str, dtype: str) -> float:
        return estimate(cell.method, _TASKS[cell.task](), device=device, dtype=dtype).value

    return _compare(value_on, cell.device)


def compare_test(cell: Cell) -> Outcome:
    expected = independence_test(cell.method, *_sample(cell.task, "cpu"), permutations=_PERMUTATIONS)
    found = independence_test(cell.method, *_sample(cell.task, cell.device), permutations=_PERMUTATIONS)
    relative_error(found.pvalue, expected.pvalue, FIT_TOLERANCE, "The p-value")
    return Outcome({"error": relative_error(found.statistic, expected.statistic, FIT_TOLERANCE, "The statistic")})


def _compare(value_on: Callable[[str, str], float], device: str) -> Outcome:
    expected = value_on("cpu", "float64")
    errors = {}
    for dtype in ("float64", "float32"):
        try:
            found = value_on(device, dtype)
        except UnsupportedError as error:  # Or the cell would count as skipped.
            raise DisagreementError(f"In {dtype} it refuses what the CPU takes: {error}") from error
        errors[f"error_{dtype}"] = relative_error(found, expected, FIT_TOLERANCE, f"The estimate in {dtype}")
    return Outcome(errors)


def _sample(problem: str, device: str) -> list[Tensor]:
    """x and y, and z if the problem's name has a "given"."""
    sides, _, given = problem.partition(" given ")
    columns: list[Any] = list(_TASKS[sides]().sample(_ROWS, seed=0))
    if given:
        columns.append(_GIVEN[given]())
    return [torch.as_tensor(column, device=device) for column in columns]
