"""Which estimator meets which tasks, and how often: the cells of ``hard``."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Plan
from depbench.suites.hard.runners import PEERS
from depbench.suites.problems import Problem
from depbench.suites.selection import Request, Variant
from depbench.suites.tasks.plan import listed_variants
from depbench.tasks.hard.catalog import FAMILIES, family_of

# At its own defaults, a peer needs about ten minutes on 5,000 rows.
_TIMEOUT = 7200.0
_RUNNER = "depbench.suites.hard.runners:hard"

# The cpu preset runs these on every task, and the next on those that are set aside.
_EVERYWHERE: list[Variant] = [("auto", {}), ("ksg", {}), ("cca", {})]
_SET_ASIDE_ONLY: list[Variant] = [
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
_SCALED_DOWN_PEERS: list[Variant] = [
    ("latentmi", {"epochs": 10, "batch": 128, "rate": 1e-3}),
    ("diffusion-mi", {"epochs": 100, "batch": 256, "rate": 2e-3, "decay": 0.99}),
]


@dataclass(frozen=True)
class _Stage:
    """Every variant on every task, at each of these seeds and sizes."""

    variants: Sequence[Variant]
    tasks: Sequence[str]
    seeds: Sequence[int]
    rows: Sequence[int] = (5000,)


def _tasks(set_aside: bool) -> list[str]:
    return [name for family in FAMILIES.values() if family.is_set_aside == set_aside for name in family.tasks()]


def _estimators() -> list[Variant]:
    """Those of chi2 and mi: most tasks have no truth in any other measure."""
    return [variant for variant in listed_variants() if registry.traits(variant[0]).is_information]


def _smoke(own: Sequence[Variant]) -> list[_Stage]:
    return [_Stage([*own, ("cca", {}), ("ksg", {})], ["hard-ring-1", "hard-drift-0"], [0], [200])]


def _development(own: Sequence[Variant]) -> list[_Stage]:
    return [_Stage([*own, *_estimators()], _tasks(set_aside=False), [0])]


def _cpu(own: Sequence[Variant]) -> list[_Stage]:
    """The most telling cells come first."""
    one_a_family = [next(iter(family.tasks())) for family in FAMILIES.values() if family.is_set_aside]
    return [
        _Stage([*own, *_EVERYWHERE, *_SET_ASIDE_ONLY], _tasks(set_aside=True), [0]),
        _Stage([*own, *_EVERYWHERE], _tasks(set_aside=False), [0]),
        _Stage(_SCALED_DOWN_PEERS, one_a_family, [0]),
    ]


def _paper(own: Sequence[Variant]) -> list[_Stage]:
    tasks = [*_tasks(set_aside=True), *_tasks(set_aside=False)]
    return [
        _Stage([*own, *_estimators()], tasks, range(10), (1000, 5000, 20000)),
        _Stage([(name, {}) for name in PEERS], tasks, range(3)),
    ]


# From the methods that were asked for and that a preset lacks, to the stages in their running order.
_PRESETS: dict[str, Callable[[Sequence[Variant]], list[_Stage]]] = {
    "smoke": _smoke,
    "development": _development,
    "cpu": _cpu,
    "paper": _paper,
}


def hard_plan(request: Request) -> Plan:
    request.check([*registry.paths("number"), *PEERS], (Estimator,))
    stages = _PRESETS[request.preset]
    listed = {name for stage in stages([]) for name, _ in stage.variants}
    own: list[Variant] = [(name, {}) for name in dict.fromkeys(request.estimators) if name not in listed]
    cells: list[Cell] = []
    for stage in stages(own):
        cells += _cells(request, replace(stage, variants=request.select(stage.variants)))
    return Plan(request.suite, request.preset, cells, _TIMEOUT, ordered=True)


def _cells(request: Request, stage: _Stage) -> Iterator[Cell]:
    for seed, size, task, (method, options) in product(stage.seeds, stage.rows, stage.tasks, stage.variants):
        family = family_of(task)
        assert family is not None
        params = {
            "family": family.name,
            "difficulty": family.kind,
            "set_aside": family.is_set_aside,
            "parameters": {},
            "options": options,
            "size": size,
        }
        code = (*registry.modules(PEERS.get(method, method), "number"), *Problem(task).code)
        yield Cell(request.suite, task, method, params, seed, _RUNNER, request.device, code, kind="hard")
