"""Every estimator on every named task: the cells of ``tasks``."""

from collections.abc import Sequence
from dataclasses import dataclass

from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.traits import PermutationCost
from depbench.harness.cells import Cell, Plan
from depbench.suites.planning import (
    ACCURACY,
    TIMEOUT,
    check_problem,
    listed_variants,
    plan_cells,
    rejections,
    scored_variants,
)
from depbench.suites.problems import Problem
from depbench.suites.selection import Request, Variant
from depbench.tasks.catalog import FAMILY_OF

_TEST_ROWS = 100
_PERMUTATIONS = 19
# Tests for each seed and task, under independence and under dependence, by what one permutation costs.
_REPEATS: dict[PermutationCost, tuple[int, int]] = {
    "reuse": (100, 50),
    "train-once": (75, 20),
    "refit": (50, 8),
    "slow-refit": (40, 4),
}

_NULLS = (
    "independent-1v1-normal-0.75",
    "independent-student-identity-2-2-1",
    "independent-groups-0.1",
    "confounded-strata",
)
# Weak enough at this size that the tests differ.
_ALTERNATIVES = (
    "cross-0.7",
    "sinusoid-2",
    "student-identity-2-2-2",
    "spiral-multinormal-sparse-25-25-2-2.0",
    "groups-0.02",
    "flipped-strata",
)


@dataclass(frozen=True)
class _Grid:
    """``effort`` multiplies the tests' repeats. Each seed holds every task, so the first few make a whole run."""

    tasks: Sequence[str]
    rows: Sequence[int]
    seeds: int
    effort: float
    nulls: Sequence[str] = _NULLS
    alternatives: Sequence[str] = _ALTERNATIVES
    every_form: bool = True


_GRIDS = {
    "smoke": _Grid(
        ("1v1-bimodal-0.75", "independent-groups-0.1"), (200,), 1, 0.07, _NULLS[:1], _ALTERNATIVES[:1], every_form=False
    ),
    "cpu": _Grid(list(FAMILY_OF), (5000,), 8, 1),
    "paper": _Grid(list(FAMILY_OF), (500, 5000, 20000), 20, 4),
}


def tasks_plan(request: Request) -> Plan:
    request.check([*registry.paths("number"), *registry.paths("test")], (Estimator,))
    grid = _GRIDS[request.preset]
    problems = [*map(Problem, grid.tasks), *_added_problems(request, grid)]
    variants = listed_variants() if grid.every_form else scored_variants()
    cells = plan_cells(request, ACCURACY, problems, request.select(variants, Estimator), grid.rows, grid.seeds)
    tests: list[Variant] = [(name, {}) for name in registry.paths("test")]
    for variant in request.select(tests, Estimator):
        cells += _cells_of_test(request, grid, variant)
    return Plan(request.suite, request.preset, cells, TIMEOUT)


def _added_problems(request: Request, grid: _Grid) -> list[Problem]:
    """The tasks that were asked for and that the preset lacks: a user's own, or any other that has a name."""
    in_preset = {*grid.tasks, *grid.nulls, *grid.alternatives}
    added = [Problem(name) for name in request.tasks if name not in in_preset]
    for problem in added:
        check_problem(problem)
    return added


def _cells_of_test(request: Request, grid: _Grid, variant: Variant) -> list[Cell]:
    cost = registry.tester(variant[0]).traits.cost.permutation
    cells = []
    for names, full_repeats in zip((grid.nulls, grid.alternatives), _REPEATS[cost], strict=True):
        repeats = int(grid.effort * full_repeats)
        if repeats:
            problems = [Problem(name) for name in names]
            cells += plan_cells(
                request, rejections(repeats, _PERMUTATIONS), problems, [variant], [_TEST_ROWS], grid.seeds
            )
    return cells
