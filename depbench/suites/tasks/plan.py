"""Every estimator on every named task: the cells of ``tasks``."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.traits import PermutationCost, Role
from depbench.harness.cells import Cell, Plan
from depbench.suites.problems import Problem, check_problem
from depbench.suites.selection import Request, Variant
from depbench.tasks.catalog import FAMILY_OF

TIMEOUT = 1800.0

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

# Options under which a method is also listed: for another measure, or as its paper describes it.
_OTHER_FORMS: dict[str, dict[str, Any]] = {
    "auto": {"measure": "chi2"},
    "mine": {"form": "published"},
    "nwj": {"form": "published"},
    "infonce": {"form": "published"},
    "smile": {"form": "published"},
}

# For each kind of record, the role in which it uses its method. The runner and its module have the kind's name.
_ROLES: dict[str, Role] = {"accuracy": "number", "rejections": "test"}


@dataclass(frozen=True)
class Testing:
    """Each cell runs ``repeats`` tests. With 19 permutations, an exact test rejects 5% of the time."""

    repeats: int
    rows: int = 100
    permutations: int = 19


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
    cells = accuracy_cells(request, problems, request.select(variants, Estimator), grid.rows, grid.seeds)
    tests: list[Variant] = [(name, {}) for name in registry.paths("test")]
    for variant in request.select(tests, Estimator):
        cells += _cells_of_test(request, grid, variant)
    return Plan(request.suite, request.preset, cells, TIMEOUT)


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
            cells += rejection_cells(request, problems, [variant], Testing(repeats), grid.seeds)
    return cells


def accuracy_cells(
    request: Request, problems: Sequence[Problem], variants: Sequence[Variant], rows: Sequence[int], seeds: int
) -> list[Cell]:
    cells = []
    for size in rows:
        cells += _cells(request, "accuracy", problems, variants, seeds, {"size": size})
    return cells


def rejection_cells(
    request: Request, problems: Sequence[Problem], variants: Sequence[Variant], testing: Testing, seeds: int
) -> list[Cell]:
    sizes = {"size": testing.rows, "repeats": testing.repeats, "permutations": testing.permutations}
    return _cells(request, "rejections", problems, variants, seeds, sizes)


def _cells(
    request: Request,
    kind: str,
    problems: Sequence[Problem],
    variants: Sequence[Variant],
    seeds: int,
    sizes: dict[str, Any],
) -> list[Cell]:
    runner = f"depbench.suites.tasks.{kind}:{kind}"
    cells = []
    for problem, (method, options) in product(problems, variants):
        family = FAMILY_OF.get(problem.name, "other")
        params = {"use": kind, "family": family, "parameters": problem.parameters, "options": options, **sizes}
        code = (*registry.modules(method, _ROLES[kind]), *problem.code)
        cell = Cell(request.suite, problem.name, method, params, 0, runner, request.device, code, kind=kind)
        cells += cell.repeated(seeds)
    return cells
