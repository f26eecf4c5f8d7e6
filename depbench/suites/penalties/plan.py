"""What makes an estimator a good loss: the cells of ``penalties``."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.selection import Request, Variant

# A penalty is scored against the truth of its estimator's measure, so only those that have an estimator are listed.
# auto's value is only a loss, and estimates nothing.
_UNSCORED = ("auto",)
VARIANTS: list[Variant] = [
    *((name, {}) for name in registry.PENALTIES if name in registry.ESTIMATORS and name not in _UNSCORED),
    ("chi2-mc", {"debias": True}),
]

_GAMING_BATCH = 128


@dataclass(frozen=True)
class _Grid:
    """One preset.

    Attributes:
        dims: The representation's widths.
        rhos: The canonical correlations at which gradients are taken.
        warmup: Updates of a penalty's own model before that.
        draws: Batches that each give a gradient.
        weights: The λ that an encoder is trained with, for ``steps`` steps.
    """

    dims: Sequence[int]
    rhos: Sequence[float]
    batches: Sequence[int]
    warmup: int
    draws: int
    weights: Sequence[float]
    steps: int
    seeds: int


_BATCHES = (32, 64, 128, 256, 512)
_WEIGHTS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)  # hsic's values are a thirtieth of the others'.
_GRIDS = {
    "smoke": _Grid((1,), (0.5,), (32, 128), 10, 10, (3.0, 30.0), 40, 1),
    "cpu": _Grid((1, 4), (0.2, 0.5), _BATCHES, 200, 100, _WEIGHTS, 400, 8),
    "paper": _Grid((1, 4), (0.2, 0.5, 0.8), _BATCHES, 1000, 500, (0.3, *_WEIGHTS), 2000, 20),
}


def penalties_plan(request: Request) -> Plan:
    request.check([name for name, _ in VARIANTS], (Penalty,))
    grid = _GRIDS[request.preset]
    variants = request.select(VARIANTS, Penalty)
    fixed_points = [
        {"rho": rho, "batch": batch, "warmup": grid.warmup, "draws": grid.draws}
        for rho, batch in product(grid.rhos, grid.batches)
    ]
    cells = [
        *_cells(request, grid, "gradient", variants, fixed_points),
        *_cells(request, grid, "gaming", variants, _trainings(grid, grid.weights)),
        *_cells(request, grid, "gaming", [(NO_PENALTY, {})], _trainings(grid, [0.0])),
    ]
    return Plan(request.suite, request.preset, cells, timeout=1800.0)


def _trainings(grid: _Grid, weights: Sequence[float]) -> list[dict[str, Any]]:
    return [{"lambda": weight, "batch": _GAMING_BATCH, "steps": grid.steps} for weight in weights]


def _cells(
    request: Request, grid: _Grid, kind: str, variants: Sequence[Variant], settings: Sequence[dict[str, Any]]
) -> list[Cell]:
    """The task and the runner both have the kind's name."""
    runner = f"depbench.suites.penalties.runners:{kind}"
    cells = []
    for (method, options), dim, setting in product(variants, grid.dims, settings):
        params = {"code_dim": dim, **setting, "options": options}
        code = (*registry.modules(method, "penalty"), *registry.modules(method, "number"))
        cell = Cell(request.suite, kind, method, params, 0, runner, request.device, code, kind=kind)
        cells += cell.repeated(grid.seeds)
    return cells
