"""The cells of ``diva``."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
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
from depbench.suites.diva.runners import CLASSIFIER, ERASING, PRINTED, UNPENALISED, seconds_needed
from depbench.suites.selection import Request

# The arms that `quick` runs when they are named. Naming hsic there must only narrow the suite.
_QUICK_METHODS = [CLASSIFIER, NO_PENALTY, PRINTED, "chi2-mc"]
METHODS = [*_QUICK_METHODS, "hsic", ERASING]

_DEFAULT_TASKS = {
    "smoke": ["rotated-digits"],
    "cpu": ["rotated-mnist", "malaria"],
    "paper": ["rotated-mnist", "malaria"],
}
# The published networks take days on a core.
_TIMEOUTS = {"smoke": 3600.0, "cpu": 3600.0, "paper": 30 * 24 * 3600.0}
_PAPER_SEEDS = 10

# The cpu preset tries only the larger, since a penalty that is inert there is inert at the smaller too.
_PUBLISHED_WEIGHTS = {"smoke": (), "cpu": (1.0,), "paper": (0.1, 1.0)}
# Every penalty's search, in its own unit. That is the weight, over the task's scale, at which its gradient is
# about a tenth of the loss's.
_SEARCH = (1, 5, 25)
_UNITS = {"hsic": 5e4, ERASING: 5.0}

# The validation accuracy that a chosen weight may lose against λ = 0. Where one class is common, a network that has
# stopped learning still scores well and leaks nothing, so merit alone would choose it.
_ALLOWED_LOSS = 0.03

_SMOKE_EPOCHS = 2


@dataclass(frozen=True)
class _Training:
    """How one data set is trained.

    Attributes:
        budget: That of the cpu preset. Its weights of the two auxiliary classifiers are the published ones.
        scale: Of the loss, as the weights of a penalty meet it.
        seeds: Of the cpu preset.
    """

    budget: Budget
    scale: float
    seeds: int


@dataclass(frozen=True)
class _Trial:
    """One weight of a search, with its scores on validation images."""

    cell: Cell
    accuracy: float
    merit: float


def _light(epochs: int, rate: float, alpha_d: float, alpha_y: float) -> Budget:
    probe_steps = min(500, 25 * epochs)
    return Budget("light", epochs, max(1, epochs // 5), epochs, alpha_d, alpha_y, rate, 0.5, probe_steps=probe_steps)


_ON_MNIST = replace(
    _light(12, 12e-3, 2000.0, 4200.0), style="lean", warm_up=6, beta_y=100.0, shift=1, shared_epochs=7, probe_steps=500
)
_TRAININGS = {
    "rotated-mnist": _Training(_ON_MNIST, scale=2000.0, seeds=10),
    "malaria": _Training(_light(30, 4e-3, 100_000.0, 75_000.0), scale=20_000.0, seeds=5),
    "rotated-digits": _Training(_light(10, 4e-3, 2000.0, 4200.0), scale=400.0, seeds=5),
}
TASKS = list(_TRAININGS)


def diva_plan(request: Request) -> Plan:
    request.check([*METHODS, *registry.PENALTIES], (Penalty,))
    tasks = _tasks(request)
    cells: list[Cell] = []
    for task in tasks:
        cells += _arms(request, task, request.estimators or METHODS)

    def check_data() -> None:
        if "rotated-mnist" in tasks:
            for file in FILES["mnist"]:
                read_checked(file)
        if "malaria" in tasks:
            MALARIA.find("malaria")

    sequel = None if request.preset == "smoke" else _repeats(cells, request.preset)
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
        for weight in _weights(request.preset, method, task):
            params = {"lambda": weight, **shared}
            yield Cell(request.suite, task, method, params, 0, runner, request.device, code, kind="diva")


def _budget(preset: str, task: str) -> Budget:
    budget = _TRAININGS[task].budget
    if preset == "paper":
        return Budget("paper", 500, 100, 100, budget.alpha_d, budget.alpha_y)
    if preset == "smoke":
        return _light(_SMOKE_EPOCHS, budget.rate, budget.alpha_d, budget.alpha_y)
    return budget


def _weights(preset: str, method: str, task: str) -> Sequence[float]:
    if method in UNPENALISED:
        return [0.0]
    if method == PRINTED:  # Its gradient underflows at any weight.
        return _PUBLISHED_WEIGHTS[preset] or [1.0]
    unit = _UNITS.get(method, 1.0) * _TRAININGS[task].scale
    searched = [unit * multiple for multiple in _SEARCH]
    if preset == "smoke":
        return searched[-1:]
    if method == ERASING:  # The paper has no such arm, and so no weight for it.
        return searched
    return [*_PUBLISHED_WEIGHTS[preset], *searched]


def _repeats(cells: Sequence[Cell], preset: str) -> Sequel:
    """More seeds for the unpenalised arms and for each penalty's chosen weight; under paper, for all that act."""
    by_key = {cell.key: cell for cell in cells}

    def later_seeds(cell: Cell) -> list[Cell]:
        return cell.repeated(_PAPER_SEEDS if preset == "paper" else _TRAININGS[cell.task].seeds)[1:]

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        trials = defaultdict(list)
        plain_accuracy: dict[str, float] = defaultdict(float)
        for record in records:  # These are all of the first seed, so a cell stands for a weight.
            metrics = record["metrics"]
            trial = _Trial(by_key[record["key"]], metrics["validation_accuracy"], metrics["validation_merit"])
            if trial.cell.method == NO_PENALTY:
                plain_accuracy[trial.cell.task] = trial.accuracy
            if not metrics.get("inert"):
                trials[rivals(trial.cell)].append(trial)
        chosen = [_best(group, plain_accuracy[group[0].cell.task]) for group in trials.values()]
        return [later for trial in chosen for later in later_seeds(trial.cell)]

    def rivals(cell: Cell) -> Hashable:
        """What the cells share of which one is repeated."""
        return cell.key if preset == "paper" else (cell.task, cell.method)

    one_of_each = {rivals(cell): cell for cell in cells}
    return Sequel(sum(len(later_seeds(cell)) for cell in one_of_each.values()), choose)


def _best(trials: Sequence[_Trial], plain_accuracy: float) -> _Trial:
    """The best merit among the weights that keep the task. If none keeps it, the most accurate."""
    affordable = [trial for trial in trials if trial.accuracy >= plain_accuracy - _ALLOWED_LOSS]
    if affordable:
        return max(affordable, key=lambda trial: trial.merit)
    return max(trials, key=lambda trial: trial.accuracy)
