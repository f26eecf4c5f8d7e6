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

# At its own defaults, a peer takes ten minutes or more on 5,000 rows.
_TIMEOUT = 7200.0
_RUNNER = "depbench.suites.hard.runners:hard"

# These have a claim to be the best, or to know when they are wrong.
_LEADING = ("auto", "chi2-mc", "infonce")
_CHEAP = ("ksg", "cca", "echo", "chi2-quad", "chi2-kde")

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
    estimators = _estimators()
    leading = [*own, *((name, options) for name, options in estimators if name in _LEADING and "form" not in options)]
    cheap = [variant for variant in estimators if variant[0] in _CHEAP]
    others = [variant for variant in estimators if variant not in [*leading, *cheap]]
    aside = _tasks(set_aside=True)
    development = _tasks(set_aside=False)
    one_a_family = [next(iter(family.tasks())) for family in FAMILIES.values() if family.is_set_aside]
    return [
        _Stage(leading, [*aside, *development], [0]),
        _Stage(cheap, [*aside, *development], [0]),
        _Stage(others, aside, [0]),
        _Stage(_SCALED_DOWN_PEERS, one_a_family, [0]),
        _Stage(leading, aside, [1, 2]),
    ]


def _paper(own: Sequence[Variant]) -> list[_Stage]:
    tasks = [*_tasks(set_aside=True), *_tasks(set_aside=False)]
    return [
        _Stage([*own, *_estimators()], tasks, range(10), (1000, 5000, 20000)),
        _Stage([(name, {}) for name in PEERS], tasks, range(3)),
    ]


# From the methods that were asked for and that are not built in, to the stages in their running order.
_PRESETS: dict[str, Callable[[Sequence[Variant]], list[_Stage]]] = {
    "smoke": _smoke,
    "development": _development,
    "cpu": _cpu,
    "paper": _paper,
}


def hard_plan(request: Request) -> Plan:
    known = [*registry.paths("number"), *PEERS]
    request.check(known, (Estimator,))
    own: list[Variant] = [(name, {}) for name in dict.fromkeys(request.estimators) if name not in known]
    cells: list[Cell] = []
    for stage in _PRESETS[request.preset](own):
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
