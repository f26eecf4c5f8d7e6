"""What makes an estimator a good loss: the cells of ``penalties``."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import ESTIMATORS, PENALTIES
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request, Variant, module_of

VARIANTS: list[Variant] = [*((name, {}) for name in PENALTIES if name in ESTIMATORS), ("chi2-mc", {"debias": True})]


@dataclass(frozen=True)
class _Grid:
    """Gradients come from ``draws`` batches, after ``warmup`` updates of a penalty's own model."""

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
    grid, variants = _GRIDS[request.preset], request.select(VARIANTS, Penalty)

    def cells(task: str, variants: Sequence[Variant], settings: Sequence[dict[str, Any]]) -> list[Cell]:
        runner = f"depbench.suites.penalties.runners:{task}"
        return [
            Cell(
                request.suite,
                task,
                method,
                {"code_dim": dim, **setting, "options": options},
                seed,
                runner,
                request.device,
                (*module_of(method, PENALTIES), *module_of(method, ESTIMATORS)),
                kind=task,
            )
            for (method, options), dim, setting, seed in product(variants, grid.dims, settings, range(grid.seeds))
        ]

    points = [
        {"rho": rho, "batch": batch, "warmup": grid.warmup, "draws": grid.draws}
        for rho, batch in product(grid.rhos, grid.batches)
    ]
    plain, *sweep = [{"lambda": weight, "batch": 128, "steps": grid.steps} for weight in (0.0, *grid.weights)]
    work = cells("gradient", variants, points) + cells("gaming", variants, sweep)
    return Plan(request.suite, request.preset, work + cells("gaming", [("none", {})], [plain]), timeout=1800.0)
