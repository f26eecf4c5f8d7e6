"""The cells of ``diva``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.domains import MALARIA
from depbench.downstream.data.files import read_checked
from depbench.downstream.diva.trainer import Budget
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan, Sequel
from depbench.suites.diva.runners import CLASSIFIER, PRINTED, UNPENALISED, seconds_needed
from depbench.suites.selection import Request

# The arms that `quick` runs when they are named. Naming hsic there must only narrow the suite.
_QUICK_METHODS = [CLASSIFIER, NO_PENALTY, PRINTED, "chi2-mc"]
METHODS = [*_QUICK_METHODS, "hsic"]

_SEEDS = {"smoke": 1, "cpu": 5, "paper": 10}
_DEFAULT_TASKS = {
    "smoke": ["rotated-digits"],
    "cpu": ["rotated-mnist", "malaria"],
    "paper": ["rotated-mnist", "malaria"],
}
# The published networks take days on a core.
_TIMEOUTS = {"smoke": 3600.0, "cpu": 3600.0, "paper": 30 * 24 * 3600.0}

_PUBLISHED_WEIGHTS = (0.1, 1.0)
# Weights that can act against a summed loss, as multiples of α_d. They were set by gradient norms and by the audit.
_LARGE_WEIGHTS = {PRINTED: (), "hsic": (5e3, 5e4)}
_OTHER_LARGE_WEIGHTS = (0.5, 5.0)

_SMOKE_EPOCHS = 2


@dataclass(frozen=True)
class _Training:
    """One data set's weights of the two auxiliary classifiers, and the epochs and rate of its light networks."""

    alpha_d: float
    alpha_y: float
    epochs: int
    rate: float


_TRAININGS = {
    "rotated-mnist": _Training(2000.0, 4200.0, epochs=40, rate=12e-3),
    "malaria": _Training(100_000.0, 75_000.0, epochs=30, rate=4e-3),
    "rotated-digits": _Training(2000.0, 4200.0, epochs=10, rate=4e-3),
}
TASKS = list(_TRAININGS)


def diva_plan(request: Request) -> Plan:
    request.check([*METHODS, *registry.PENALTIES], (Penalty,))
    tasks = _tasks(request)
    seeds = _SEEDS[request.preset]
    first: list[Cell] = []
    for task in tasks:
        first += _arms(request, task, request.estimators or METHODS)
    # Every comparison needs the unpenalised arms, so they get all their seeds at once.
    unpenalised = [cell for cell in first if not cell.params["lambda"]]
    cells = first + _later_seeds(unpenalised, seeds)

    def check_data() -> None:
        if "rotated-mnist" in tasks:
            for file in FILES["mnist"]:
                read_checked(file)
        if "malaria" in tasks:
            MALARIA.find("malaria")

    sequel = _repeats(first, seeds) if seeds > 1 else None
    timeout = _TIMEOUTS[request.preset]
    return Plan(request.suite, request.preset, cells, timeout, check=check_data, sequel=sequel, cost=seconds_needed)


def quick_cells(request: Request) -> list[Cell]:
    """λ = 0 beside one penalty that acts, or beside the arms that were named. Each has only its largest weight."""
    named = [name for name in request.estimators if name in _QUICK_METHODS]
    if request.estimators and not named:
        return []
    if request.preset == "paper":
        request = replace(request, preset="cpu")
    last_arm = {cell.method: cell for cell in _arms(request, "rotated-digits", named or ["chi2-mc"])}
    return list(last_arm.values())


def _tasks(request: Request) -> list[str]:
    for name in request.tasks:
        check_choice("task", name, TASKS)
    if request.preset == "paper" and "rotated-digits" in request.tasks:
        raise InputError("The published networks do not fit the small images of rotated-digits. Use --preset cpu.")
    return list(request.tasks) or _DEFAULT_TASKS[request.preset]


def _arms(request: Request, task: str, methods: Sequence[str]) -> Iterator[Cell]:
    """The first seed of each. The classifier and λ = 0 always run."""
    runner = "depbench.suites.diva.runners:train_and_score"
    budget = _budget(request.preset, task)
    shared: dict[str, Any] = {"budget": asdict(budget)}
    if task == "malaria":
        shared["copy"] = MALARIA.signature()
    for method in dict.fromkeys([*UNPENALISED, *methods]):
        code = registry.modules(method, "penalty")
        for weight in _weights(request.preset, method, budget):
            params = {"lambda": weight, **shared}
            yield Cell(request.suite, task, method, params, 0, runner, request.device, code, kind="diva")


def _budget(preset: str, task: str) -> Budget:
    training = _TRAININGS[task]
    if preset == "paper":
        return Budget("paper", 500, 100, 100, training.alpha_d, training.alpha_y)
    epochs = _SMOKE_EPOCHS if preset == "smoke" else training.epochs
    return Budget(
        "light",
        epochs,
        warm_up=max(1, epochs // 5),
        patience=epochs,
        alpha_d=training.alpha_d,
        alpha_y=training.alpha_y,
        rate=training.rate,
        decay=0.5,
        probe_steps=min(500, 25 * epochs),
    )


def _weights(preset: str, method: str, budget: Budget) -> Sequence[float]:
    if method in UNPENALISED:
        return [0.0]
    large = [multiple * budget.alpha_d for multiple in _LARGE_WEIGHTS.get(method, _OTHER_LARGE_WEIGHTS)]
    weights = [*_PUBLISHED_WEIGHTS, *large]
    return weights[-1:] if preset == "smoke" else weights


def _later_seeds(cells: Sequence[Cell], seeds: int) -> list[Cell]:
    return [replace(cell, seed=seed) for seed, cell in product(range(1, seeds), cells)]


def _repeats(cells: Sequence[Cell], seeds: int) -> Sequel:
    """More seeds for each penalised arm that its first seed did not show to be inert."""
    penalised = {cell.key: cell for cell in cells if cell.params["lambda"]}

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        acting = []
        for record in records:
            if record["key"] in penalised and not record["metrics"]["inert"]:
                acting.append(penalised[record["key"]])
        return _later_seeds(acting, seeds)

    return Sequel(len(penalised) * (seeds - 1), choose)
