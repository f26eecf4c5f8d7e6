"""The cells of ``quick``: a small part of each of several suites, with nothing to download."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Plan
from depbench.suites.diva import plan as diva
from depbench.suites.dsf import plan as dsf
from depbench.suites.erasure import plan as erasure
from depbench.suites.fairness.plan import METHODS, QUICK_SMOKE_SWEEP, QUICK_SWEEP, Sweep, fairness_cells
from depbench.suites.gaussian.plan import DRAWS, USUAL_FORMS, Grid, truth_cells
from depbench.suites.planning import ACCURACY, own_problems, plan_cells, scored_variants
from depbench.suites.problems import Problem
from depbench.suites.selection import Request
from depbench.suites.tests import plan as tests
from depbench.tasks.catalog import FAMILIES

# The middle task of each family of the suite tasks, but for the independent one. The rule knows nothing of any method.
_TASKS = tuple(names[len(names) // 2] for family, names in FAMILIES.items() if family != "independent")


class _Sizes(NamedTuple):
    """One preset: the tasks and rows of the estimates, the grid of Gaussians, and the fairness pipeline's sweep."""

    tasks: Sequence[str]
    rows: int
    gaussians: Grid
    sweep: Sweep


_SMOKE = _Sizes(
    _TASKS[:1],
    200,
    Grid((0.5,), (100, 200), (256, 1024), (4,), seeds=1, known_seeds=1, dims=(1,)),
    QUICK_SMOKE_SWEEP,
)
_FULL = _Sizes(
    _TASKS,
    2000,
    Grid((0.7,), (100, 500, 2000), (256, 2048, DRAWS), (2, 8, 64), seeds=5, known_seeds=5, dims=(1,)),
    replace(QUICK_SWEEP, criteria=("parity",)),
)
_SIZES = {"smoke": _SMOKE, "cpu": _FULL, "paper": _FULL}


def _estimates(request: Request) -> list[Cell]:
    sizes = _SIZES[request.preset]
    problems = [*map(Problem, sizes.tasks), *own_problems(request)]
    variants = request.select(scored_variants(), Estimator)
    return plan_cells(request, ACCURACY, problems, variants, [sizes.rows], seeds=1)


def _gaussians(request: Request) -> list[Cell]:
    """Each method in its usual form alone, from samples."""
    grid = _SIZES[request.preset].gaussians
    return truth_cells(request, grid, USUAL_FORMS)


def _fairness(request: Request) -> list[Cell]:
    return fairness_cells(request, [_SIZES[request.preset].sweep])


class _Part(NamedTuple):
    """``cells`` plans it for the methods that a request names, and by default it runs ``methods``.

    ``if_named`` run here too when a request names them, although they are usual in another part.
    """

    cells: Callable[[Request], list[Cell]]
    methods: tuple[str, ...]
    if_named: tuple[str, ...] = ()


# The slowest cells come first, so that the workers end together.
_PARTS = (
    _Part(erasure.quick_cells, ("auto", "hsic", "cca")),
    _Part(
        _fairness,
        ("auto", "chi2-mc", "hsic", "trees"),
        if_named=("chi2-quad", "chi2-kde", "echo", "cca", "dcor", "infonce"),
    ),
    _Part(_estimates, ("auto", "ksg", "cca", "infonce")),
    _Part(tests.quick_cells, ("auto", "hsic", "dcor")),
    _Part(_gaussians, ("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic")),
)
_USUAL_METHODS = {method for part in _PARTS for method in part.methods}
# These would double the time, so they run only if their data set or one of their own methods is named.
_ON_REQUEST = {"digits-rot": dsf.quick_cells, "rotated-digits": diva.quick_cells}


def quick_plan(request: Request) -> Plan:
    """Naming one of the usual methods narrows the suite. Any other runs wherever it can."""
    request.check([*METHODS, *dsf.METHODS, *diva.METHODS], (Estimator, Penalty))
    further = [name for name in request.estimators if name not in _USUAL_METHODS]
    cells = []
    for part in _PARTS:
        usual = [name for name in part.methods if name in request.estimators or not request.estimators]
        usual += [name for name in part.if_named if name in request.estimators]
        if usual or further:
            cells += part.cells(replace(request, estimators=(*usual, *further)))
    for task, planner in _ON_REQUEST.items():
        if task in request.tasks:
            cells += planner(request)
        elif further:
            cells += planner(replace(request, estimators=further))
    return Plan(request.suite, request.preset, cells, ordered=True)
