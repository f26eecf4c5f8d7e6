"""The cells of ``dsf``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

from depbench.core.options import check_choice
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.collections import COLLECTIONS, find
from depbench.downstream.data.files import read_checked
from depbench.downstream.data.own_images import load_own
from depbench.downstream.dsf.trainer import Budget
from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import PENALTIES
from depbench.harness.cells import Cell, Plan, Sequel
from depbench.suites.selection import Request, module_of

Params = dict[str, Any]

_OWN_NAMES = {"hsic": "dsf-h", "chi2-mc": "dsf-chi2"}
METHODS = ["none", "dsf-e", "dsf-c", "dsf-h", "dsf-chi2", "vfae", "cai", "cvib", "uai"]
TASKS = ["mnist-rot", *COLLECTIONS, "digits-rot"]

_PAPER_GRID = (1e-4, 1e-3, 1e-2, 1e-1)
# The (λ, γ) that each method tries in the cpu preset. "penalty" stands for DSF with any penalty.
_CPU_GRID: dict[str, Sequence[tuple[float, ...]]] = {
    "dsf-e": [(0.1,), (0.01,), (1e-3,), (1e-4,)],
    "dsf-c": [(0.1, 1e-4), (0.1, 1e-3), (0.01, 1e-3), (0.01, 0.01)],
    "penalty": [(0.1, 0.1), (0.1, 0.01), (0.01, 0.1), (0.01, 0.01)],
    "vfae": [(1,), (0.3,), (3,), (10,)],
    "cai": [(1,), (0.1,), (0.3,), (3,)],
    "cvib": [(0.01, 1e-4), (1e-3, 1e-4), (3e-3, 1e-4), (0.03, 1e-3)],
    "uai": [(0.01,), (0.1,), (1,), (10,)],
}
_SIXTEEN = [(float(f"{10 ** (power / 5 - 2):.2g}"),) for power in range(16)]  # From 0.01 to 10.
_FULL_GRID: dict[str, Sequence[tuple[float, ...]]] = {
    "dsf-e": list(product(_PAPER_GRID)),
    **{name: list(product(_PAPER_GRID, repeat=2)) for name in ("dsf-c", "penalty", "cvib")},
    **dict.fromkeys(("vfae", "cai", "uai"), _SIXTEEN),
}


def _budget(preset: str, task: str) -> Budget:
    is_large = task.startswith(("chairs", "multipie"))
    widths = (32, 32) if is_large else (10, 20)
    if preset == "paper":
        return Budget("paper", 100_000, 100, 1e-4, 1e-4, widths, 5000)
    if preset == "smoke":
        return Budget("light", 30, 64, 0.01, 0.05, widths, 50)
    if is_large or task == "mnist-rot":
        return Budget("light", 1800, 256, 0.01, 0.05, widths, 1000)
    return Budget("light", 400, 64, 0.01, 0.05, widths, 500)


def _methods(request: Request) -> dict[str, str | None]:
    """Each method that was asked for, and its penalty if it has one. The plain network always runs."""
    penalties = {method: name for name, method in _OWN_NAMES.items()}
    asked = [name if name in METHODS else _OWN_NAMES.get(name, f"dsf-{name}") for name in request.estimators] or METHODS
    return {name: penalties.get(name) if name in METHODS else name.removeprefix("dsf-") for name in ["none", *asked]}


def _grid(preset: str, method: str, penalty: str | None) -> Iterator[Params]:
    settings: Params = {}
    if method == "dsf-h":
        settings = {"unbiased": False}  # DSF's Eq. 14.
    elif method == "cai":
        settings = {"adversary_steps": 1 if preset == "paper" else 4}
    elif method == "uai":
        settings = {"adversary_steps": 10 if preset == "paper" else 5, "fresh_batches": preset == "paper"}
    grid = (_FULL_GRID if preset == "paper" else _CPU_GRID).get("penalty" if penalty else method, [()])
    for weights in grid[: 1 if preset == "smoke" else None]:
        named = dict(zip(("lambda", "gamma"), map(float, weights), strict=False))
        yield named | {"settings": settings} | ({"penalty": penalty} if penalty else {})


def _cells(request: Request, task: str, source: Params, methods: Mapping[str, str | None], seeds: int) -> list[Cell]:
    shared = {"budget": asdict(_budget(request.preset, task)), **source}
    return [
        Cell(
            request.suite,
            task,
            method,
            params | shared,
            seed,
            "depbench.suites.dsf.runners:train_and_score",
            request.device,
            module_of(penalty, PENALTIES) if penalty else (),
            kind="dsf",
        )
        for method, penalty in methods.items()
        for params in _grid(request.preset, method, penalty)
        for seed in range(seeds)
    ]


def _sources(request: Request) -> dict[str, Params]:
    """The tasks to run, each with what tells this copy of its data from another."""
    for name in request.tasks:
        check_choice("task", name, [*TASKS, "images"] if request.images else TASKS)
    sources: dict[str, Params] = {}
    if request.images:
        folder, table = request.images.absolute(), (request.labels or request.images / "labels.csv").absolute()
        sources["images"] = {"images": str(folder), "labels": str(table), "copy": load_own(folder, table).checksum}
    names = list(request.tasks)
    if not (names or sources):
        optional = [name for name in COLLECTIONS if name in ("yaleb", "coil20") or COLLECTIONS[name].source()]
        names = ["digits-rot"] if request.preset == "smoke" else ["mnist-rot", *optional]
    return {name: {"copy": COLLECTIONS[name].signature()} if name in COLLECTIONS else {} for name in names} | sources


def _repeats(cells: Sequence[Cell], seeds: int) -> Sequel:
    """More seeds for each method's setting with the best validation margin."""
    by_key = {cell.key: cell for cell in cells}

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        best: dict[tuple[str, str], Cell] = {}
        for record in sorted(records, key=lambda record: -record["metrics"]["validation_margin"]):
            best.setdefault((record["task"], record["method"]), by_key[record["key"]])
        return [replace(best[pair], seed=seed) for pair in sorted(best) for seed in range(1, seeds)]

    return Sequel(len({(cell.task, cell.method) for cell in cells}) * (seeds - 1), choose)


def dsf_plan(request: Request) -> Plan:
    request.check([*METHODS, *PENALTIES], (Penalty,))
    sources, seeds = _sources(request), 5 if request.preset == "paper" else 1
    cells = [cell for task in sources for cell in _cells(request, task, sources[task], _methods(request), seeds)]

    def check_data() -> None:
        for name in sources:
            for file in FILES["mnist"] if name == "mnist-rot" else ():
                read_checked(file)
            if name in COLLECTIONS:
                find(name)

    # The published networks take days a cell on one core.
    timeout = 14 * 24 * 3600.0 if request.preset == "paper" else 3600.0
    sequel = _repeats(cells, 3) if request.preset == "cpu" else None
    return Plan(request.suite, request.preset, cells, timeout, check=check_data, sequel=sequel)


def quick_cells(request: Request) -> list[Cell]:
    """The plain network beside DSF-H, or beside the methods that were named, at one setting each."""
    named = [name for name in request.estimators if name in METHODS]
    if request.estimators and not named:
        return []
    small = replace(request, preset="smoke" if request.preset == "smoke" else "cpu", estimators=named or ["dsf-h"])
    return [_cells(small, "digits-rot", {}, {name: penalty}, 1)[0] for name, penalty in _methods(small).items()]
