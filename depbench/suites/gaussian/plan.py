"""Estimators against known truth: the cells of ``gaussian``."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Plan
from depbench.suites.planning import RecordKind, own_problems, plan_cells
from depbench.suites.problems import Problem
from depbench.suites.selection import Request, Variant

USUAL_FORMS: list[Variant] = [
    ("chi2-mc", {}),
    ("chi2-quad", {}),
    ("chi2-kde", {}),
    ("echo", {}),
    ("hsic", {"bandwidth": 1.0}),
]
ON_SAMPLES: list[Variant] = [
    *USUAL_FORMS,
    ("chi2-mc", {"debias": False, "proposal": "marginal"}),
    ("chi2-kde", {"variant": "mary"}),
    ("hsic", {"bandwidth": 1.0, "unbiased": False}),
]
MONTE_CARLO: list[Variant] = [("chi2-mc", {}), ("chi2-mc", {"proposal": "marginal"})]
QUADRATURE: list[Variant] = [("chi2-quad", {})]
ECHO: list[Variant] = [("echo", {})]

# Every preset includes these sizes, at which the headline figures are read.
ROWS = 5000
DRAWS = 16384
NODES = 128

BEYOND_GAUSSIAN = [
    Problem("cross", {"rho": 0.7}),
    Problem("cross", {"rho": 0.9}),
    Problem("additive", {"epsilon": 0.1}),
    Problem("additive", {"epsilon": 0.75}),
    Problem("groups", {"share": 0.05, "shift": 3.0}),
]

# A cut channel is measured on so many rows that a few seeds settle it.
_TRUNCATION_ROWS = 2**15
_TRUNCATION_SEEDS = 3


@dataclass(frozen=True)
class Grid:
    """One preset.

    Attributes:
        rhos: The correlations of the Gaussian tasks, each in every one of ``dims``.
        depths: Where the echo channel is cut.
        known_seeds: The seeds of Monte Carlo on known conditionals, where a cell is cheap.
        others: Tasks that are not Gaussian. They run at the headline sizes only.
    """

    rhos: Sequence[float]
    rows: Sequence[int]
    draws: Sequence[int]
    depths: Sequence[int]
    seeds: int
    known_seeds: int
    others: Sequence[Problem] = ()
    dims: Sequence[int] = (1, 10)


_RHOS = (0.0, 0.3, 0.5, 0.7, 0.9)
_DEPTHS = (2, 4, 8, 16, 32, 64, 128, 256)
_DRAWS = (64, 256, 1024, 4096, DRAWS, 65536)
GRIDS = {
    "smoke": Grid((0.5, 0.9), (200, ROWS), (256, DRAWS), (4, 64), seeds=2, known_seeds=2, dims=(1,)),
    "cpu": Grid(_RHOS, (20, 150, 1000, ROWS, 20000), _DRAWS, _DEPTHS, 10, 30, BEYOND_GAUSSIAN),
    "paper": Grid(_RHOS, (50, 160, 500, 1600, ROWS, 16000, 50000), _DRAWS, _DEPTHS, 50, 200, BEYOND_GAUSSIAN),
}


def _given(access: str) -> RecordKind:
    """Cells whose estimator is given ``samples``, ``known`` conditional distributions or the ``channel``."""
    return RecordKind("truth", lambda problem: {**problem.parameters, "access": access})


_SAMPLES = _given("samples")
_KNOWN = _given("known")
_CHANNEL = _given("channel")
_CUT_CHANNEL = RecordKind("truncation", _CHANNEL.describe, "depbench.suites.gaussian.truncation:truncation")


def gaussian_plan(request: Request) -> Plan:
    request.check(list(registry.ESTIMATORS), (Estimator,))
    return Plan(request.suite, request.preset, truth_cells(request, GRIDS[request.preset]))


def truth_cells(request: Request, grid: Grid, forms: Sequence[Variant] = ON_SAMPLES) -> list[Cell]:
    gaussians = _gaussians(grid.dims, grid.rhos)
    not_gaussian = [*grid.others, *own_problems(request)]
    hard = [*_gaussians([1], [0.95]), *grid.others]
    on_samples = request.select(forms, Estimator)
    monte_carlo = request.select(MONTE_CARLO)
    return [
        *plan_cells(request, _SAMPLES, gaussians, on_samples, grid.rows, grid.seeds),
        *plan_cells(request, _SAMPLES, not_gaussian, on_samples, [ROWS], grid.seeds),
        *plan_cells(request, _KNOWN, gaussians, monte_carlo, grid.draws, grid.known_seeds),
        *plan_cells(request, _KNOWN, hard, monte_carlo, [DRAWS], grid.known_seeds),
        *plan_cells(request, _KNOWN, gaussians + hard, request.select(QUADRATURE), [NODES], grid.seeds),
        *plan_cells(request, _CHANNEL, gaussians, request.select(ECHO), [DRAWS], grid.seeds),
        *_truncation_cells(request, grid),
    ]


def _truncation_cells(request: Request, grid: Grid) -> list[Cell]:
    cuts: list[Variant] = []
    for depth, clip in product(grid.depths, (False, True)):
        cuts.append(("echo", {"depth": depth, "clip": clip}))
    problems = _gaussians([10], [0.2, 0.5, 0.9])
    seeds = min(_TRUNCATION_SEEDS, grid.seeds)
    return plan_cells(request, _CUT_CHANNEL, problems, request.select(cuts), [_TRUNCATION_ROWS], seeds)


def _gaussians(dims: Sequence[int], rhos: Sequence[float]) -> list[Problem]:
    return [Problem("gaussian", {"dim": dim, "rho": rho}) for dim, rho in product(dims, rhos)]
