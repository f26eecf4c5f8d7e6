"""The cells of ``diva``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.domains import MALARIA
from depbench.downstream.data.files import read_checked
from depbench.downstream.diva.trainer import Budget
from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import PENALTIES
from depbench.harness.cells import Cell, Plan, Sequel
from depbench.suites.diva.runners import PRINTED, seconds_needed
from depbench.suites.selection import Request, module_of

METHODS = ["classifier", "none", PRINTED, "chi2-mc", "hsic"]
TASKS = ["rotated-mnist", "malaria", "rotated-digits"]
_SEEDS = {"smoke": 1, "cpu": 5, "paper": 10}
_PUBLISHED_WEIGHTS = (0.1, 1.0)
# Weights that can act against a summed loss, as multiples of α_d. They were set by gradient norms and by the audit.
_LARGE = {PRINTED: (), "hsic": (5e3, 5e4)}
_OTHER_LARGE = (0.5, 5.0)


def _budget(preset: str, task: str) -> Budget:
    alphas = (100_000.0, 75_000.0) if task == "malaria" else (2000.0, 4200.0)
    if preset == "paper":
        return Budget("paper", 500, 100, 100, *alphas)
    epochs, rate = {"rotated-mnist": (40, 12e-3), "malaria": (30, 4e-3), "rotated-digits": (10, 4e-3)}[task]
    epochs = 2 if preset == "smoke" else epochs
    return Budget("light", epochs, max(1, epochs // 5), epochs, *alphas, rate, 0.5, probe_steps=min(500, 25 * epochs))


def _weights(preset: str, method: str, budget: Budget) -> Sequence[float]:
    if method in ("classifier", "none"):
        return [0.0]
    large = [multiple * budget.alpha_d for multiple in _LARGE.get(method, _OTHER_LARGE)]
    return [*_PUBLISHED_WEIGHTS, *large][-1 if preset == "smoke" else 0 :]


def _arms(request: Request, task: str, methods: Sequence[str]) -> Iterator[Cell]:
    """The first seed of each. The classifier and λ = 0 always run."""
    budget = _budget(request.preset, task)
    shared = {"budget": asdict(budget)} | ({"copy": MALARIA.signature()} if task == "malaria" else {})
    for method in dict.fromkeys(["classifier", "none", *methods]):
        for weight in _weights(request.preset, method, budget):
            params, runner = {"lambda": weight, **shared}, "depbench.suites.diva.runners:train_and_score"
            yield Cell(
                request.suite,
                task,
                method,
                params,
                0,
                runner,
                request.device,
                module_of(method, PENALTIES),
                kind="diva",
            )


def _repeats(cells: Sequence[Cell], seeds: int) -> Sequel:
    """More seeds for each penalised arm that its first seed did not show to be inert."""
    penalised = {cell.key: cell for cell in cells if cell.params["lambda"]}

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        acting = [penalised[r["key"]] for r in records if r["key"] in penalised and not r["metrics"]["inert"]]
        return [replace(cell, seed=seed) for seed in range(1, seeds) for cell in acting]

    return Sequel(len(penalised) * (seeds - 1), choose)


def diva_plan(request: Request) -> Plan:
    request.check([*METHODS, *PENALTIES], (Penalty,))
    for name in request.tasks:
        check_choice("task", name, TASKS)
    tasks = list(request.tasks) or (TASKS[2:] if request.preset == "smoke" else TASKS[:2])
    if request.preset == "paper" and "rotated-digits" in tasks:
        raise InputError("The published networks do not fit the small images of rotated-digits. Use --preset cpu.")
    first, seeds = (
        [cell for task in tasks for cell in _arms(request, task, request.estimators or METHODS)],
        _SEEDS[request.preset],
    )
    cells = first + [
        replace(cell, seed=seed) for seed in range(1, seeds) for cell in first if not cell.params["lambda"]
    ]

    def check_data() -> None:
        for file in FILES["mnist"] if "rotated-mnist" in tasks else ():
            read_checked(file)
        if "malaria" in tasks:
            MALARIA.find("malaria")

    timeout = 30 * 24 * 3600.0 if request.preset == "paper" else 3600.0  # The published networks take days on a core.
    sequel = _repeats(first, seeds) if seeds > 1 else None
    return Plan(request.suite, request.preset, cells, timeout, check=check_data, sequel=sequel, cost=seconds_needed)


def quick_cells(request: Request) -> list[Cell]:
    """λ = 0 beside one penalty that acts, or beside the arms that were named."""
    named = [name for name in request.estimators if name in METHODS[:-1]]  # Naming hsic must only narrow the suite.
    if request.estimators and not named:
        return []
    small = replace(request, preset="smoke" if request.preset == "smoke" else "cpu")
    return list({cell.method: cell for cell in _arms(small, "rotated-digits", named or ["chi2-mc"])}.values())
