"""The cells of ``quick``: a small ``gaussian``, ``fairness``, ``dsf`` and ``diva``, with nothing to download."""

from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Plan
from depbench.suites.diva import plan as diva
from depbench.suites.dsf import plan as dsf
from depbench.suites.fairness.plan import METHODS, Sweep, at, fairness_cells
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
# Neither sweep has the baselines.
_SWEEP = Sweep(3, {"odds": at(250, 1, 10), "parity": at(250, 1, 10)}, rounds=25, bounds=(), svm_costs=0)
_SMOKE_SWEEP = Sweep(1, {"odds": at(250, 1)}, rounds=5, bounds=(), svm_costs=0)

_SIZES = {"smoke": (GRIDS["smoke"], _SMOKE_SWEEP), "cpu": (_GRID, _SWEEP), "paper": (_GRID, _SWEEP)}


def quick_plan(request: Request) -> Plan:
    request.check([*METHODS, *dsf.METHODS, *diva.METHODS], (Estimator, Penalty))
    grid, sweep = _SIZES[request.preset]
    cells = [
        *truth_cells(request, grid),
        *fairness_cells(request, {"generated": sweep}),
        *dsf.quick_cells(request),
        *diva.quick_cells(request),
    ]
    return Plan(request.suite, request.preset, cells)
