"""Which tests keep their level, and which find most: the cells of ``tests``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from depbench.core.errors import unknown_name
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request
from depbench.suites.tests.runners import BASELINES
from depbench.tasks.scenarios import SCENARIOS

_RUNNER = "depbench.suites.tests.runners:scenario_rates"

_WITHOUT_Z = ("no-z", "oscillation", "wide")
_LINKED_ROWS = ("serial", "subjects")
_EVERY_FAMILY = (*_WITHOUT_Z, "discrete-z", "continuous-z", *_LINKED_ROWS)
# The families that each method of the presets is run on. Any other method is run on all, and skips what it cannot do.
_FAMILIES = {
    "auto": _EVERY_FAMILY,
    "hsic": (*_WITHOUT_Z, "discrete-z", *_LINKED_ROWS),
    "dcor": _WITHOUT_Z,
    "hyppo": _WITHOUT_Z,
    "kci": ("continuous-z",),
    "rcit": ("discrete-z", "continuous-z"),
}
# The scenarios that are timed, with one and with three columns of z.
_TIMED_SCENARIOS = ("curve-1", "mixture-3")


@dataclass(frozen=True)
class _Grid:
    """One preset.

    Attributes:
        null_draws: By method, the tables without dependence of each scenario; ``other_null_draws`` for the rest.
        linked_null_draws: The same for every method, where the rows depend on each other.
        dependent_draws: The tables with dependence, which are the same for every method.
        untold_draws: The tables of dependent rows that are tested as if their rows were independent.
        timed_rows: By method, the sizes at which it is timed, on ``timed_draws`` tables.
    """

    scenarios: tuple[str, ...]
    null_draws: Mapping[str, int]
    other_null_draws: int
    linked_null_draws: int
    dependent_draws: int
    untold_draws: int
    permutations: int
    timed_rows: Mapping[str, tuple[int, ...]]
    timed_draws: int


_SMOKE_SCENARIOS = ("linear", "wave", "four-levels", "curve-1", "series-98", "subjects")
_GRIDS = {
    "smoke": _Grid(_SMOKE_SCENARIOS, {}, 3, 3, 3, 3, 19, {"auto": (500,)}, 1),
    "cpu": _Grid(
        scenarios=tuple(SCENARIOS),
        null_draws={"auto": 200, "hsic": 40},
        other_null_draws=20,
        linked_null_draws=200,
        dependent_draws=30,
        untold_draws=10,
        permutations=59,
        timed_rows={"auto": (500, 2000, 10_000, 100_000), "kci": (500, 2000), "rcit": (500, 2000, 10_000)},
        timed_draws=1,
    ),
    "paper": _Grid(
        scenarios=tuple(SCENARIOS),
        null_draws={},
        other_null_draws=1000,
        linked_null_draws=1000,
        dependent_draws=500,
        untold_draws=200,
        permutations=999,
        timed_rows={"auto": (500, 2000, 10_000, 100_000), "kci": (500, 2000, 4000), "rcit": (500, 2000, 100_000)},
        timed_draws=5,
    ),
}

# For the quick suite: every held-out scenario without z, and the cheapest with a continuous one.
_QUICK_SCENARIOS = ("crossed", "long-tail", "zeros", "chirp", "wide-factors", "tariff-1")
_QUICK = _Grid(_QUICK_SCENARIOS, {}, 12, 0, 12, 0, 39, {}, 0)
_QUICK_SMOKE = _Grid(("linear",), {}, 2, 0, 2, 0, 19, {}, 0)


def tests_plan(request: Request) -> Plan:
    grid = _GRIDS[request.preset]
    cells: list[Cell] = []
    for method in request.estimators or _FAMILIES:
        _check_is_a_test(method)
        cells += _rate_cells(request, grid, method)
        cells += _cost_cells(request, grid, method)
    return Plan(request.suite, request.preset, cells, timeout=3600.0)


def quick_cells(request: Request) -> list[Cell]:
    """A few scenarios, for those of the named methods that are tests."""
    grid = _QUICK_SMOKE if request.preset == "smoke" else _QUICK
    cells: list[Cell] = []
    for method, _ in request.select([(name, {}) for name in registry.paths("test")], Estimator):
        cells += _rate_cells(request, grid, method)
    return cells


def _check_is_a_test(method: str) -> None:
    if method in BASELINES:
        return
    if not registry.is_known(method):
        raise unknown_name("test", method, {*BASELINES, *registry.paths("test")})
    registry.tester(method)


def _rate_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    for name in grid.scenarios:
        scenario = SCENARIOS[name]
        if scenario.family not in _FAMILIES.get(method, _EVERY_FAMILY):
            continue
        null_draws = grid.null_draws.get(method, grid.other_null_draws)
        if scenario.family in _LINKED_ROWS:
            null_draws = grid.linked_null_draws
        settings = [
            {"dependent": False, "draws": null_draws, "told": True},
            {"dependent": True, "draws": grid.dependent_draws, "told": True},
        ]
        if scenario.family in _LINKED_ROWS:
            settings.append({"dependent": False, "draws": grid.untold_draws, "told": False})
        for setting in settings:
            yield _cell(request, grid, "test-rates", name, method, {**setting, "rows": scenario.rows})


def _cost_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    for name in _TIMED_SCENARIOS:
        for rows in grid.timed_rows.get(method, ()):
            setting = {"dependent": True, "draws": grid.timed_draws, "told": True, "rows": rows}
            yield _cell(request, grid, "test-cost", name, method, setting)


def _cell(request: Request, grid: _Grid, kind: str, task: str, method: str, setting: Mapping[str, object]) -> Cell:
    params = {**setting, "permutations": grid.permutations}
    if method in BASELINES:
        return Cell(request.suite, task, method, params, 0, _RUNNER, "cpu", kind=kind)
    code = tuple(registry.modules(method, "test"))
    return Cell(request.suite, task, method, params, 0, _RUNNER, request.device, code, kind=kind)
