"""Every estimator on every named task: the cells of ``tasks``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from depbench.estimators.base import Estimator
from depbench.estimators.registry import ESTIMATORS
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request, Variant, module_of
from depbench.tasks.catalog import FAMILIES

SCORE_TEST = "score"
# The true hsic belongs to one kernel, so that one is stated. Its test keeps the default.
ESTIMATES: list[Variant] = [(name, {"bandwidth": 1.0} if name == "hsic" else {}) for name in ESTIMATORS]
TESTS: list[Variant] = [(name, {}) for name in (*ESTIMATORS, SCORE_TEST)]
# Tests for each seed and task, under independence and under dependence. They follow the cost of one test: some fit
# nothing, the neural ones fit once, and the rest fit again for every permutation.
_REPEATS = {
    **dict.fromkeys(("hsic", "dcor", "cca", "ksg", SCORE_TEST), (100, 50)),
    **dict.fromkeys(("mine", "nwj", "infonce", "smile", "club"), (75, 20)),
    **dict.fromkeys(("chi2-mc", "chi2-quad"), (40, 4)),
}
_OTHER_REPEATS = (50, 8)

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
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}


@dataclass(frozen=True)
class Problem:
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Testing:
    """Each cell runs ``repeats`` tests. With 19 permutations, an exact test rejects 5% of the time."""

    repeats: int
    rows: int = 100
    permutations: int = 19


def _cells(
    request: Request, problems: Sequence[Problem], variants: Sequence[Variant], seeds: int, use: str, **params: Any
) -> list[Cell]:
    return [
        Cell(
            request.suite,
            problem.name,
            method,
            {
                "use": use,
                "family": _FAMILY_OF.get(problem.name, "other"),
                "parameters": problem.parameters,
                "options": options,
                **params,
            },
            seed,
            f"depbench.suites.tasks.runners:{use}",
            request.device,
            (*module_of(method, ESTIMATORS), *module_of(problem.name, {})),
            kind=use,
        )
        for problem, (method, options), seed in product(problems, variants, range(seeds))
    ]


def accuracy_cells(
    request: Request, problems: Sequence[Problem], variants: Sequence[Variant], rows: Sequence[int], seeds: int
) -> list[Cell]:
    return [cell for size in rows for cell in _cells(request, problems, variants, seeds, "accuracy", size=size)]


def rejection_cells(
    request: Request, problems: Sequence[Problem], variants: Sequence[Variant], testing: Testing, seeds: int
) -> list[Cell]:
    params = {"size": testing.rows, "repeats": testing.repeats, "permutations": testing.permutations}
    return _cells(request, problems, variants, seeds, "rejections", **params)


@dataclass(frozen=True)
class _Grid:
    """``effort`` multiplies the tests' repeats. Each seed holds every task, so the first few make a whole run."""

    tasks: Sequence[str]
    rows: Sequence[int]
    seeds: int
    effort: float
    nulls: Sequence[str] = _NULLS
    alternatives: Sequence[str] = _ALTERNATIVES


_GRIDS = {
    "smoke": _Grid(("1v1-bimodal-0.75", "independent-groups-0.1"), (200,), 1, 0.07, _NULLS[:1], _ALTERNATIVES[:1]),
    "cpu": _Grid(list(_FAMILY_OF), (5000,), 8, 1),
    "paper": _Grid(list(_FAMILY_OF), (500, 5000, 20000), 20, 4),
}


def tasks_plan(request: Request) -> Plan:
    request.check([name for name, _ in TESTS], (Estimator,))
    grid = _GRIDS[request.preset]
    problems = [Problem(name) for name in grid.tasks]
    cells = accuracy_cells(request, problems, request.select(ESTIMATES, Estimator), grid.rows, grid.seeds)
    for variant in request.select(TESTS, Estimator):
        for names, count in zip((grid.nulls, grid.alternatives), _REPEATS.get(variant[0], _OTHER_REPEATS), strict=True):
            if repeats := int(grid.effort * count):
                cells += rejection_cells(request, list(map(Problem, names)), [variant], Testing(repeats), grid.seeds)
    return Plan(request.suite, request.preset, cells, timeout=1800.0)
