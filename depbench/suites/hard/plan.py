"""Which estimator meets which tasks, and how often: the cells of ``hard``. A task runs at its family's sample sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Plan
from depbench.suites.planning import RecordKind, listed_variants, plan_cells
from depbench.suites.problems import Problem
from depbench.suites.scoring import BASELINES
from depbench.suites.selection import Request, Variant
from depbench.tasks.hard.catalog import FAMILIES, Family, family_of

# At its own defaults, a baseline needs about ten minutes on 5,000 rows.
_TIMEOUT = 7200.0


@dataclass(frozen=True)
class _Stage:
    """Every variant on every task, with so many seeds. ``sizes`` picks the numbers of rows from the task's family."""

    variants: Sequence[Variant]
    tasks: Sequence[str]
    seeds: int
    sizes: Callable[[Family], Sequence[int]] = lambda family: family.rows


def _tasks(held_out: bool) -> list[str]:
    return [name for family in FAMILIES.values() if family.is_held_out == held_out for name in family.tasks()]


def _one_of_each_kind() -> list[str]:
    """Of the development tasks, the last of each kind's first family: a first task may be the family's null."""
    first_families: dict[str, Family] = {}
    for family in FAMILIES.values():
        if not family.is_held_out:
            first_families.setdefault(family.kind, family)
    return [list(family.tasks())[-1] for family in first_families.values()]


def _estimators() -> list[Variant]:
    """Those of chi2 and mi: most tasks have no truth in any other measure."""
    return [variant for variant in listed_variants() if registry.traits(variant[0]).is_information]


def _smoke(request: Request) -> list[_Stage]:
    """It needs no data."""
    tasks = ["hard-ring-1", "hard-drift-0", "hard-claims-amount"]
    return [_Stage([("cca", {}), ("ksg", {})], tasks, 1, lambda family: [200])]


def _development(request: Request) -> list[_Stage]:
    return [_Stage(_estimators(), _tasks(held_out=False), 1)]


def _held_out(request: Request) -> list[_Stage]:
    return [_Stage(_estimators(), _tasks(held_out=True), 3)]


def _cpu(request: Request) -> list[_Stage]:
    """The held-out cells come first. Any development task that is asked for runs too."""
    usual = _one_of_each_kind()
    tasks = [name for name in _tasks(held_out=False) if name in usual or name in request.tasks]
    variants = [(name, options) for name, options in _estimators() if "form" not in options]
    return [*_held_out(request), _Stage(variants, tasks, 3)]


def _with_a_large_sample(family: Family) -> Sequence[int]:
    """Only a synthetic task is sure to have that many rows."""
    return (*family.rows, 20_000) if family.module == "synthetic" else family.rows


def _paper(request: Request) -> list[_Stage]:
    tasks = [*_tasks(held_out=True), *_tasks(held_out=False)]
    return [
        _Stage(_estimators(), tasks, 10, _with_a_large_sample),
        _Stage([(name, {}) for name in BASELINES], tasks, 3, lambda family: family.rows[-1:]),
    ]


# Each gives its stages in their running order.
_PRESETS: dict[str, Callable[[Request], list[_Stage]]] = {
    "smoke": _smoke,
    "development": _development,
    "held-out": _held_out,
    "cpu": _cpu,
    "paper": _paper,
}


def hard_plan(request: Request) -> Plan:
    request.check([*registry.paths("number"), *BASELINES], (Estimator,))
    stages = _PRESETS[request.preset](request)
    listed = {name for stage in stages for name, _ in stage.variants}
    own: list[Variant] = [(name, {}) for name in dict.fromkeys(request.estimators) if name not in listed]
    cells = {cell.key: cell for stage in stages for cell in _cells(request, stage, own)}
    return Plan(request.suite, request.preset, list(cells.values()), _TIMEOUT, ordered=True)


def _cells(request: Request, stage: _Stage, own: Sequence[Variant]) -> list[Cell]:
    """Seed by seed, so that a run that is cut off has met every task."""
    kind = RecordKind("hard", _describe)
    variants = [*own, *request.select(stage.variants)]
    cells: list[Cell] = []
    for name in stage.tasks:
        cells += plan_cells(request, kind, [Problem(name)], variants, stage.sizes(_family(name)), stage.seeds)
    return sorted(cells, key=lambda cell: cell.seed)


def _family(name: str) -> Family:
    family = family_of(name)
    assert family is not None
    return family


def _describe(problem: Problem) -> dict[str, Any]:
    family = _family(problem.name)
    return {"family": family.name, "difficulty": family.kind, "set_aside": family.is_held_out, "parameters": {}}
