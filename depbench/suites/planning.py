"""The one planner of cells on tasks with a known truth: every method on every task, at each size and seed.

A suite says which, and with a ``RecordKind`` how its records describe a task. ``scoring`` runs the cells of estimates,
and ``tests.runners`` those of tests.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from depbench.core.errors import InputError
from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.estimators import registry
from depbench.estimators.traits import Role
from depbench.harness.cells import Cell
from depbench.suites.problems import Problem
from depbench.suites.scoring import BASELINES, COEFFICIENT
from depbench.suites.selection import Request, Variant
from depbench.tasks.base import MEASURES
from depbench.tasks.catalog import FAMILY_OF

# Seconds after which a cell of ``tasks`` or of a user's own suite counts as hung.
TIMEOUT = 1800.0

# Enough to show that a task can draw, and that its variables fit together.
_TRIAL_ROWS = 8

# Options under which a method is also listed: for another measure, or as its paper describes it.
_OTHER_FORMS: dict[str, dict[str, Any]] = {
    "auto": {"measure": "chi2"},
    "mine": {"form": "published"},
    "nwj": {"form": "published"},
    "infonce": {"form": "published"},
    "smile": {"form": "published"},
}


@dataclass(frozen=True)
class RecordKind:
    """What the cells of one kind of record hold and run.

    Attributes:
        describe: The params that a cell has besides ``options`` and ``size``. They are part of its key.
        role: What the runner uses its method as.
    """

    name: str
    describe: Callable[[Problem], Mapping[str, Any]]
    runner: str = "depbench.suites.scoring:accuracy"
    role: Role = "number"


def _named_task(use: str, problem: Problem) -> dict[str, Any]:
    return {"use": use, "family": FAMILY_OF.get(problem.name, "other"), "parameters": problem.parameters}


ACCURACY = RecordKind("accuracy", lambda problem: _named_task("accuracy", problem))


def rejections(repeats: int, permutations: int) -> RecordKind:
    """Cells that each run ``repeats`` tests. With 19 permutations, an exact test rejects 5% of the time."""

    def describe(problem: Problem) -> dict[str, Any]:
        return {**_named_task("rejections", problem), "repeats": repeats, "permutations": permutations}

    return RecordKind("rejections", describe, "depbench.suites.tests.runners:task_rates", "test")


def plan_cells(
    request: Request,
    kind: RecordKind,
    problems: Sequence[Problem],
    variants: Sequence[Variant],
    sizes: Sequence[int],
    seeds: int,
) -> list[Cell]:
    """Seed by seed, so that the first few make a whole run."""
    cells = []
    has_own_measure = [kind.role == "number" and _has_own_measure(*variant) for variant in variants]
    for size, problem, (place, (method, options)) in product(sizes, problems, enumerate(variants)):
        params = {**kind.describe(problem), "options": options, "size": size}
        code = (*registry.modules(BASELINES.get(method, method), kind.role), *problem.code)
        is_built_in = ":" not in problem.name  # Only a user's task can know the truth in a user's measure.
        name = COEFFICIENT if has_own_measure[place] and is_built_in else kind.name
        cells.append(Cell(request.suite, problem.name, method, params, 0, kind.runner, request.device, code, kind=name))
    return [replace(cell, seed=seed) for seed in range(seeds) for cell in cells]


def _has_own_measure(method: str, options: Mapping[str, Any]) -> bool:
    """Whether a user's method declares a measure that no built-in task knows."""
    if method in registry.REGISTRY or method in BASELINES:
        return False
    return registry.estimator(method, **options).measure not in MEASURES


def scored_variants() -> list[Variant]:
    """Every built-in estimator, with the options under which a task can know its truth."""
    return [(name, dict(registry.traits(name).scored_options)) for name in registry.paths("number")]


def listed_variants() -> list[Variant]:
    """Those, each followed by its other form if it has one."""
    variants = []
    for name, options in scored_variants():
        variants.append((name, options))
        if name in _OTHER_FORMS:
            variants.append((name, {**options, **_OTHER_FORMS[name]}))
    return variants


def check_problem(problem: Problem, rows: int = _TRIAL_ROWS) -> None:
    """Build the task and draw a few rows, so that a mistake shows before any cell draws ``rows`` of them."""
    built = problem.build()
    try:
        variables = built.sample(_TRIAL_ROWS, 0)
    except InputError:
        raise
    except Exception as error:  # Whatever a user's class raises is bad input, not a fault here.
        raise InputError(f"{problem.name}: sample(n, seed) raised {type(error).__name__}: {error}") from error
    if not _are_variables(variables):
        raise InputError(f"{problem.name}: sample(n, seed) must return (x, y) or (x, y, z), each with n rows.")
    columns = sum(math.prod(np.shape(variable)[1:]) for variable in variables)
    refuse_above(rows * columns, MAX_ELEMENTS, f"numbers in one sample of {problem.name}", "Use fewer rows.")


def _are_variables(variables: object) -> bool:
    if not isinstance(variables, Collection) or len(variables) not in (2, 3):
        return False
    return all(isinstance(variable, Sized) and len(variable) == _TRIAL_ROWS for variable in variables)


def own_problems(request: Request, besides: Collection[str] = ()) -> list[Problem]:
    """The user's own tasks that the request names, checked."""
    problems = [Problem(name) for name in request.tasks if ":" in name and name not in besides]
    for problem in problems:
        check_problem(problem)
    return problems
