"""Which estimator meets which tasks, and how often: the cells of ``hard``."""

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
from depbench.tasks.hard.catalog import FAMILIES, family_of

# At its own defaults, a baseline needs about ten minutes on 5,000 rows.
_TIMEOUT = 7200.0

# The cpu preset runs these on every task, and the next on those that are held out.
_EVERYWHERE: list[Variant] = [("auto", {}), ("ksg", {}), ("cca", {})]
_HELD_OUT_ONLY: list[Variant] = [
    ("auto", {"measure": "chi2"}),
    ("chi2-mc", {}),
    ("chi2-quad", {}),
    ("chi2-kde", {}),
    ("echo", {}),
    ("infonce", {}),
    ("infonce", {"form": "published"}),
    ("mine", {}),
    ("mine", {"form": "published"}),
    ("nwj", {}),
    ("nwj", {"form": "published"}),
    ("smile", {}),
    ("smile", {"form": "published"}),
]

# About half a minute a task on one core, with larger steps to make up for fewer. They were set on a Gaussian task.
_SCALED_DOWN_BASELINES: list[Variant] = [
    ("latentmi", {"epochs": 10, "batch": 128, "rate": 1e-3}),
    ("diffusion-mi", {"epochs": 100, "batch": 256, "rate": 2e-3, "decay": 0.99}),
]


@dataclass(frozen=True)
class _Stage:
    """Every variant on every task, with so many seeds at each of these sizes."""

    variants: Sequence[Variant]
    tasks: Sequence[str]
    seeds: int = 1
    rows: Sequence[int] = (5000,)


def _tasks(held_out: bool) -> list[str]:
    return [name for family in FAMILIES.values() if family.is_held_out == held_out for name in family.tasks()]


def _estimators() -> list[Variant]:
    """Those of chi2 and mi: most tasks have no truth in any other measure."""
    return [variant for variant in listed_variants() if registry.traits(variant[0]).is_information]


def _smoke(own: Sequence[Variant]) -> list[_Stage]:
    return [_Stage([*own, ("cca", {}), ("ksg", {})], ["hard-ring-1", "hard-drift-0"], rows=[200])]


def _development(own: Sequence[Variant]) -> list[_Stage]:
    return [_Stage([*own, *_estimators()], _tasks(held_out=False))]


def _cpu(own: Sequence[Variant]) -> list[_Stage]:
    """The most telling cells come first."""
    one_a_family = [next(iter(family.tasks())) for family in FAMILIES.values() if family.is_held_out]
    return [
        _Stage([*own, *_EVERYWHERE, *_HELD_OUT_ONLY], _tasks(held_out=True)),
        _Stage([*own, *_EVERYWHERE], _tasks(held_out=False)),
        _Stage(_SCALED_DOWN_BASELINES, one_a_family),
    ]


def _paper(own: Sequence[Variant]) -> list[_Stage]:
    tasks = [*_tasks(held_out=True), *_tasks(held_out=False)]
    return [
        _Stage([*own, *_estimators()], tasks, 10, (1000, 5000, 20000)),
        _Stage([(name, {}) for name in BASELINES], tasks, 3),
    ]


# From the methods that were asked for and that a preset lacks, to the stages in their running order.
_PRESETS: dict[str, Callable[[Sequence[Variant]], list[_Stage]]] = {
    "smoke": _smoke,
    "development": _development,
    "cpu": _cpu,
    "paper": _paper,
}


def hard_plan(request: Request) -> Plan:
    request.check([*registry.paths("number"), *BASELINES], (Estimator,))
    stages = _PRESETS[request.preset]
    listed = {name for stage in stages([]) for name, _ in stage.variants}
    own: list[Variant] = [(name, {}) for name in dict.fromkeys(request.estimators) if name not in listed]
    cells: list[Cell] = []
    for stage in stages(own):
        problems = [Problem(name) for name in stage.tasks]
        variants = request.select(stage.variants)
        cells += plan_cells(request, RecordKind("hard", _describe), problems, variants, stage.rows, stage.seeds)
    return Plan(request.suite, request.preset, cells, _TIMEOUT, ordered=True)


def _describe(problem: Problem) -> dict[str, Any]:
    family = family_of(problem.name)
    assert family is not None
    return {"family": family.name, "difficulty": family.kind, "set_aside": family.is_held_out, "parameters": {}}
