"""Estimators against known truth: the cells of ``gaussian``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from depbench.estimators.base import Estimator
from depbench.estimators.registry import ESTIMATORS
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request, Variant, module_of

ON_SAMPLES: list[Variant] = [
    ("chi2-mc", {}),
    ("chi2-mc", {"debias": False, "proposal": "marginal"}),
    ("chi2-quad", {}),
    ("chi2-kde", {}),
    ("chi2-kde", {"variant": "mary"}),
    ("echo", {}),
    ("hsic", {"bandwidth": 1.0}),
    ("hsic", {"bandwidth": 1.0, "unbiased": False}),
]
MONTE_CARLO: list[Variant] = [("chi2-mc", {}), ("chi2-mc", {"proposal": "marginal"})]

# Every preset includes these sizes, at which the headline figures are read.
ROWS, DRAWS, NODES = 5000, 16384, 128

Problem = tuple[str, Mapping[str, Any]]
BEYOND_GAUSSIAN: list[Problem] = [
    ("cross", {"rho": 0.7}),
    ("cross", {"rho": 0.9}),
    ("additive", {"epsilon": 0.1}),
    ("additive", {"epsilon": 0.75}),
    ("groups", {"share": 0.05, "shift": 3.0}),
]


@dataclass(frozen=True)
class Grid:
    rhos: Sequence[float]
    rows: Sequence[int]
    draws: Sequence[int]
    depths: Sequence[int]
    seeds: int
    known_seeds: int
    others: Sequence[Problem] = ()
    dims: Sequence[int] = (1, 10)


_RHOS, _DEPTHS = (0.0, 0.3, 0.5, 0.7, 0.9), (2, 4, 8, 16, 32, 64, 128, 256)
_DRAWS = (64, 256, 1024, 4096, DRAWS, 65536)
GRIDS = {
    "smoke": Grid((0.5, 0.9), (200, ROWS), (256, DRAWS), (4, 64), seeds=2, known_seeds=2, dims=(1,)),
    "cpu": Grid(_RHOS, (20, 150, 1000, ROWS, 20000), _DRAWS, _DEPTHS, 10, 30, BEYOND_GAUSSIAN),
    "paper": Grid(_RHOS, (50, 160, 500, 1600, ROWS, 16000, 50000), _DRAWS, _DEPTHS, 50, 200, BEYOND_GAUSSIAN),
}


def _cells(
    request: Request,
    problems: Sequence[Problem],
    variants: Sequence[Variant],
    access: str,
    sizes: Sequence[int],
    seeds: int,
    runner: str = "accuracy",
) -> list[Cell]:
    selected = request.select(variants, Estimator if variants is ON_SAMPLES else None)
    return [
        Cell(
            request.suite,
            task,
            method,
            {**parameters, "access": access, "size": size, "options": options},
            seed,
            f"depbench.suites.gaussian.runners:{runner}",
            request.device,
            module_of(method, ESTIMATORS),
            kind="truncation" if runner == "truncation" else "truth",
        )
        for (task, parameters), (method, options), size, seed in product(problems, selected, sizes, range(seeds))
    ]


def _gaussians(dims: Sequence[int], rhos: Sequence[float]) -> list[Problem]:
    return [("gaussian", {"dim": dim, "rho": rho}) for dim, rho in product(dims, rhos)]


def truth_cells(request: Request, grid: Grid) -> list[Cell]:
    gaussians, others = _gaussians(grid.dims, grid.rhos), grid.others
    everything = [*gaussians, *_gaussians([1], [0.95]), *others]
    cuts: list[Variant] = [("echo", {"depth": d, "clip": clip}) for d, clip in product(grid.depths, (False, True))]
    return [
        *_cells(request, gaussians, ON_SAMPLES, "samples", grid.rows, grid.seeds),
        *_cells(request, others, ON_SAMPLES, "samples", [ROWS], grid.seeds),
        *_cells(request, gaussians, MONTE_CARLO, "known", grid.draws, grid.known_seeds),
        *_cells(request, everything[len(gaussians) :], MONTE_CARLO, "known", [DRAWS], grid.known_seeds),
        *_cells(request, everything, [("chi2-quad", {})], "known", [NODES], grid.seeds),
        *_cells(request, gaussians, [("echo", {})], "channel", [DRAWS], grid.seeds),
        *_cells(
            request,
            _gaussians([10], [0.2, 0.5, 0.9]),
            cuts,
            "channel",
            [2**15],
            min(3, grid.seeds),
            "truncation",
        ),
    ]


def gaussian_plan(request: Request) -> Plan:
    request.check(list(ESTIMATORS), (Estimator,))
    return Plan(request.suite, request.preset, truth_cells(request, GRIDS[request.preset]))
