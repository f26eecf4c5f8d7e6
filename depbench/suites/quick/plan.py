"""The cells of ``quick``: a small ``gaussian``, ``fairness``, ``dsf`` and ``diva``, with nothing to download."""

from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Plan
from depbench.suites.diva import plan as diva
from depbench.suites.dsf import plan as dsf
from depbench.suites.fairness.cells import fairness_cells
from depbench.suites.fairness.plan import METHODS, QUICK_SMOKE_SWEEP, QUICK_SWEEP
from depbench.suites.gaussian.plan import BEYOND_GAUSSIAN, DRAWS, GRIDS, ROWS, Grid, truth_cells
from depbench.suites.selection import Request

_GRID = Grid(
    rhos=(0.0, 0.5, 0.7, 0.9),
    rows=(50, 500, ROWS),
    draws=(64, 1024, DRAWS),
    depths=(2, 4, 8, 16, 64, 256),
    seeds=5,
    known_seeds=10,
    others=BEYOND_GAUSSIAN[1:3],
)

_SIZES = {"smoke": (GRIDS["smoke"], QUICK_SMOKE_SWEEP), "cpu": (_GRID, QUICK_SWEEP), "paper": (_GRID, QUICK_SWEEP)}


def quick_plan(request: Request) -> Plan:
    request.check([*METHODS, *dsf.METHODS, *diva.METHODS], (Estimator, Penalty))
    grid, sweep = _SIZES[request.preset]
    cells = [
        *truth_cells(request, grid),
        *fairness_cells(request, [sweep]),
        *dsf.quick_cells(request),
        *diva.quick_cells(request),
    ]
    return Plan(request.suite, request.preset, cells)
