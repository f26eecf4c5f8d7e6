"""Which tests keep their level, which find most, and which recover graphs: the cells of ``tests``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from depbench.core.errors import unknown_name
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request
from depbench.suites.tests import tunnel
from depbench.suites.tests.baselines import BASELINES
from depbench.suites.tests.discovery import ADAPTER, GRAPHS
from depbench.suites.tests.runners import ALL_SCENARIOS
from depbench.tasks.scenarios import SCENARIOS

_RUNNERS = {
    "test-rates": "depbench.suites.tests.runners:scenario_rates",
    "test-cost": "depbench.suites.tests.runners:scenario_rates",
    "test-tunnel": "depbench.suites.tests.runners:tunnel_rates",
    "test-graph": "depbench.suites.tests.discovery:graph_errors",
}

# The parts of the suite are the families of scenarios, the light tunnel's two tasks, and the graphs.
_WITHOUT_Z = ("no-z", "oscillation", "wide", "light-tunnel-pairs")
_CONTINUOUS_Z = ("continuous-z", "real-z", "mixed-types", "few-rows", "wide-z", "beyond-mean", "light-tunnel", "graphs")
_LINKED_ROWS = ("serial", "subjects")
_EVERY_PART = (*_WITHOUT_Z, "discrete-z", *_CONTINUOUS_Z, *_LINKED_ROWS)
# The parts that each method of the presets is run on. Any other method is run on all, and skips what it cannot do.
_PARTS = {
    "auto": _EVERY_PART,
    "hsic": (*_WITHOUT_Z, "discrete-z", *_LINKED_ROWS),
    "dcor": _WITHOUT_Z,
    "hyppo": _WITHOUT_Z,
    "xi": _WITHOUT_Z,
    "fisher-z": (*_WITHOUT_Z, "discrete-z", *_CONTINUOUS_Z),
    "cmi-knn": (*_WITHOUT_Z, "discrete-z", *_CONTINUOUS_Z),
    "gcm": ("discrete-z", *_CONTINUOUS_Z),
    "rcit": ("discrete-z", *_CONTINUOUS_Z),
    "kci": _CONTINUOUS_Z,
}
# The scenarios that are timed, with one and with three columns of z.
_TIMED_SCENARIOS = ("curve-1", "mixture-3")
# PC's level, and enough permutations to reach it.
_SEARCH = {"level": 0.01, "permutations": 199}


@dataclass(frozen=True)
class _Grid:
    """One preset. Every method gets the same draws, but for those that are ``slow`` on 1,000 rows.

    Attributes:
        draws: Of a development scenario, the tables without dependence and those with it.
        held_out_draws: The same of a held-out scenario.
        linked_draws: The same where the rows depend on each other.
        untold_draws: The tables of dependent rows that are tested as if their rows were independent.
        tunnel_draws: The most questions of each kind about the light tunnel, which needs its data.
        graph_seeds: The tables of each of ``graphs``. They have ``variables`` columns.
        rows: Of the light tunnel and of the graphs.
        slow: These methods recover no graphs, and get so many of the light tunnel's questions.
        timed_rows: By method, the sizes at which it is timed, on ``timed_draws`` tables.
    """

    scenarios: tuple[str, ...]
    draws: tuple[int, int]
    held_out_draws: tuple[int, int]
    linked_draws: tuple[int, int]
    untold_draws: int
    permutations: int
    tunnel_draws: int = 0
    graphs: tuple[str, ...] = ()
    graph_seeds: int = 1
    variables: int = 8
    rows: int = 1000
    slow: Mapping[str, int] = field(default_factory=dict)
    timed_rows: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    timed_draws: int = 1


_GRIDS = {
    "smoke": _Grid(
        scenarios=("linear", "wave", "four-levels", "curve-1", "small-trial", "series-98", "subjects"),
        draws=(3, 3),
        held_out_draws=(3, 3),
        linked_draws=(3, 3),
        untold_draws=3,
        permutations=19,
        graphs=("graph-classes",),
        variables=4,
        rows=200,
        timed_rows={"auto": (500,)},
    ),
    "cpu": _Grid(
        scenarios=tuple(ALL_SCENARIOS),
        draws=(30, 25),
        held_out_draws=(100, 50),
        linked_draws=(100, 25),
        untold_draws=10,
        permutations=59,
        tunnel_draws=50,
        graphs=tuple(GRAPHS),
        graph_seeds=4,
        slow={"kci": 15, "gcm": 50, "cmi-knn": 50},
        timed_rows={
            **dict.fromkeys(["kci", "cmi-knn"], (500, 2000)),
            **dict.fromkeys(["rcit", "gcm", "fisher-z"], (500, 2000, 10_000)),
            "auto": (500, 2000, 10_000, 100_000),
        },
    ),
    "paper": _Grid(
        scenarios=tuple(ALL_SCENARIOS),
        draws=(1000, 500),
        held_out_draws=(1000, 500),
        linked_draws=(1000, 500),
        untold_draws=200,
        permutations=999,
        tunnel_draws=200,
        graphs=tuple(GRAPHS),
        graph_seeds=20,
        timed_rows={
            **dict.fromkeys(["kci", "cmi-knn"], (500, 2000, 4000)),
            **dict.fromkeys(["auto", "rcit", "gcm", "fisher-z"], (500, 2000, 10_000, 100_000)),
        },
        timed_draws=5,
    ),
}


def _first_of_each_family() -> tuple[str, ...]:
    """The quick suite's scenarios: the first of each simulated family with independent rows."""
    first: dict[str, str] = {}
    for name, scenario in SCENARIOS.items():
        first.setdefault(scenario.family, name)
    return tuple(name for family, name in first.items() if family not in _LINKED_ROWS)


_QUICK = _Grid(_first_of_each_family(), (12, 12), (0, 0), (0, 0), untold_draws=0, permutations=39)
_QUICK_SMOKE = replace(_QUICK, scenarios=("linear",), draws=(2, 2), permutations=19)


def tests_plan(request: Request) -> Plan:
    """What is held out comes first, so that a run which is cut short has it. The methods of a task run side by side."""
    grid = _GRIDS[request.preset]
    cells: list[Cell] = []
    for method in request.estimators or _PARTS:
        _check_is_a_test(method)
        for part in (_rate_cells, _graph_cells, _tunnel_cells, _cost_cells):
            cells += part(request, grid, method)
    cells.sort(key=lambda cell: (_is_development(cell), cell.task, cell.seed))
    return Plan(request.suite, request.preset, cells, timeout=3600.0, ordered=True)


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


def _is_development(cell: Cell) -> bool:
    """No method is developed on the light tunnel."""
    simulated = ALL_SCENARIOS.get(cell.task) or GRAPHS.get(cell.task)
    return simulated is not None and not simulated.held_out


def _runs_on(method: str, part: str) -> bool:
    return part in _PARTS.get(method, _EVERY_PART)


def _rate_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    for name in grid.scenarios:
        scenario = ALL_SCENARIOS[name]
        if not _runs_on(method, scenario.family):
            continue
        shared = {"rows": scenario.rows, "permutations": grid.permutations}
        counts = grid.held_out_draws if scenario.held_out else grid.draws
        if scenario.family in _LINKED_ROWS:
            counts = grid.linked_draws
        for dependent, draws in zip((False, True), counts, strict=True):
            yield _cell(request, "test-rates", name, method, dependent=dependent, draws=draws, told=True, **shared)
        if scenario.family in _LINKED_ROWS:
            untold = {"dependent": False, "draws": grid.untold_draws, "told": False}
            yield _cell(request, "test-rates", name, method, **untold, **shared)


def _tunnel_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    shared = {"rows": grid.rows, "permutations": grid.permutations}
    for task in tunnel.DESCRIPTIONS:
        if not grid.tunnel_draws or not _runs_on(method, task):
            continue
        for dependent in (False, True):
            draws = min(len(tunnel.questions(task, dependent)), grid.slow.get(method, grid.tunnel_draws))
            yield _cell(request, "test-tunnel", task, method, dependent=dependent, draws=draws, **shared)


def _graph_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    if method in grid.slow or not _runs_on(method, "graphs"):
        return
    for name in grid.graphs:
        cell = _cell(request, "test-graph", name, method, rows=grid.rows, variables=grid.variables, **_SEARCH)
        yield from replace(cell, code=(*cell.code, ADAPTER)).repeated(grid.graph_seeds)


def _cost_cells(request: Request, grid: _Grid, method: str) -> Iterator[Cell]:
    shared = {"dependent": True, "draws": grid.timed_draws, "told": True, "permutations": grid.permutations}
    for name in _TIMED_SCENARIOS:
        for rows in grid.timed_rows.get(method, ()):
            yield _cell(request, "test-cost", name, method, rows=rows, **shared)


def _cell(request: Request, kind: str, task: str, method: str, **params: object) -> Cell:
    if method in BASELINES:
        return Cell(request.suite, task, method, params, 0, _RUNNERS[kind], "cpu", kind=kind)
    code = tuple(registry.modules(method, "test"))
    return Cell(request.suite, task, method, params, 0, _RUNNERS[kind], request.device, code, kind=kind)
