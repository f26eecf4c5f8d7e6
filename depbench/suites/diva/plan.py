"""The cells of ``diva``.

The first stage tries each penalty's weights on one seed. The second gives more seeds to the weight that scored best on
validation images, and to the methods without a penalty.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.downstream.data.catalog import check_files
from depbench.downstream.data.collections import Copy
from depbench.downstream.data.domains import MALARIA
from depbench.downstream.diva.trainer import Budget
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan, Sequel
from depbench.suites.diva.runners import seconds_needed
from depbench.suites.selection import Request


@dataclass(frozen=True)
class _Search:
    """The weights that a method is tried at.

    Attributes:
        unit: The weight, over the task's scale, at which its gradient is about a tenth of the loss's. It is tried at
            1, 5 and 25 times that. None if no weight would give it such a gradient.
        is_published: Whether it is tried at the paper's weights too.
    """

    unit: float | None = 1.0
    is_published: bool = True

    def weights(self, preset: str, scale: float) -> list[float]:
        # The cpu preset tries only the larger, since a penalty that is inert there is inert at the smaller too.
        published = [0.1, 1.0] if preset == "paper" else [1.0]
        searched = [] if self.unit is None else [self.unit * scale * multiple for multiple in (1, 5, 25)]
        weights = [*published, *searched] if self.is_published else searched
        return (weights[-1:] if preset == "smoke" else weights) or [0.0]


_UNPENALISED = dict.fromkeys(("classifier", NO_PENALTY), _Search(unit=None, is_published=False))
_SEARCHES = {
    **_UNPENALISED,
    "chi2-eq11": _Search(unit=None),  # Its gradient underflows at any weight.
    "chi2-mc": _Search(),
    "hsic": _Search(unit=5e4),
    "auto": _Search(unit=5.0, is_published=False),
}
METHODS = list(_SEARCHES)
# Those that `quick` runs when they are named. Naming hsic or auto there must only narrow the suite.
_QUICK_METHODS = [*_UNPENALISED, "chi2-eq11", "chi2-mc"]

_DEFAULT_TASKS = {
    "smoke": ["rotated-digits"],
    "cpu": ["rotated-mnist", "malaria"],
    "paper": ["rotated-mnist", "malaria"],
}
# The published networks take days on a core.
_TIMEOUTS = {"smoke": 3600.0, "cpu": 3600.0, "paper": 30 * 24 * 3600.0}
_PAPER_SEEDS = 10

# The balanced accuracy on validation that a chosen weight may lose against λ = 0. A network that has stopped learning
# leaks nothing, so where the others leak much, the selection score alone would choose it.
_ALLOWED_LOSS = 0.03

_SMOKE_EPOCHS = 2


@dataclass(frozen=True)
class _Training:
    """How one data set is trained.

    Attributes:
        budget: That of the cpu preset. Its weights of the two auxiliary classifiers are the published ones.
        scale: Of the loss, as the weights of a penalty meet it.
        seeds: Of the cpu preset.
        download: The published files that it is made from, if any.
        copy: Or the images that users fetch themselves.
        fits_paper: Whether the published networks take its images.
    """

    budget: Budget
    scale: float
    seeds: int
    download: str | None = None
    copy: Copy | None = None
    fits_paper: bool = True


@dataclass(frozen=True)
class _Trial:
    """One weight of a search, with its scores on validation images. The accuracy is balanced."""

    cell: Cell
    accuracy: float
    selection_score: float


def _light(epochs: int, rate: float, alpha_d: float, alpha_y: float) -> Budget:
    probe_steps = min(500, 25 * epochs)
    return Budget("light", epochs, max(1, epochs // 5), epochs, alpha_d, alpha_y, rate, 0.5, probe_steps=probe_steps)


_ON_MNIST = replace(
    _light(12, 12e-3, 2000.0, 4200.0), style="lean", warm_up=6, beta_y=100.0, shift=1, shared_epochs=7, probe_steps=500
)
_TRAININGS = {
    "rotated-mnist": _Training(_ON_MNIST, scale=2000.0, seeds=10, download="mnist"),
    "malaria": _Training(_light(30, 4e-3, 100_000.0, 75_000.0), scale=20_000.0, seeds=5, copy=MALARIA),
    "rotated-digits": _Training(_light(10, 4e-3, 2000.0, 4200.0), scale=400.0, seeds=5, fits_paper=False),
}
TASKS = list(_TRAININGS)


def diva_plan(request: Request) -> Plan:
    request.check([*METHODS, *registry.PENALTIES], (Penalty,))
    tasks = _tasks(request)
    cells: list[Cell] = []
    for task in tasks:
        cells += _cells(request, task, request.estimators or METHODS)

    def check_data() -> None:
        for task in tasks:
            _check_data(task)

    sequel = None if request.preset == "smoke" else _repeats(cells, request.preset, request.seeds)
    timeout = _TIMEOUTS[request.preset]
    return Plan(request.suite, request.preset, cells, timeout, check=check_data, sequel=sequel, cost=seconds_needed)


def quick_cells(request: Request) -> list[Cell]:
    """λ = 0 beside one penalty that acts, or beside the methods that were named. Each has only its largest weight."""
    named = [name for name in request.estimators if name in _QUICK_METHODS]
    if request.estimators and not named:
        return []
    if request.preset == "paper":
        request = replace(request, preset="cpu")
    last_cell = {cell.method: cell for cell in _cells(request, "rotated-digits", named or ["chi2-mc"])}
    return list(last_cell.values())


def _tasks(request: Request) -> list[str]:
    for name in request.tasks:
        check_choice("task", name, TASKS)
        if request.preset == "paper" and not _TRAININGS[name].fits_paper:
            raise InputError(f"The published networks do not fit the small images of {name}. Use --preset cpu.")
    return list(request.tasks) or _DEFAULT_TASKS[request.preset]


def _check_data(task: str) -> None:
    training = _TRAININGS[task]
    if training.download is not None:
        check_files(training.download)
    if training.copy is not None:
        training.copy.find(task)


def _cells(request: Request, task: str, methods: Sequence[str]) -> Iterator[Cell]:
    """The first seed of each. The classifier and λ = 0 always run."""
    runner = "depbench.suites.diva.runners:train_and_score"
    budget = _budget(request.preset, task)
    shared: dict[str, Any] = {"budget": asdict(budget)}
    training = _TRAININGS[task]
    if training.copy is not None:
        shared["copy"] = training.copy.signature()
    for method in dict.fromkeys([*_UNPENALISED, *methods]):
        code = registry.modules(method, "penalty")
        for weight in _SEARCHES.get(method, _Search()).weights(request.preset, training.scale):
            params = {"lambda": weight, **shared}
            yield Cell(request.suite, task, method, params, 0, runner, request.device, code, kind="diva")


def _budget(preset: str, task: str) -> Budget:
    budget = _TRAININGS[task].budget
    if preset == "paper":
        return Budget("paper", 500, 100, 100, budget.alpha_d, budget.alpha_y)
    if preset == "smoke":
        return _light(_SMOKE_EPOCHS, budget.rate, budget.alpha_d, budget.alpha_y)
    return budget


def _repeats(cells: Sequence[Cell], preset: str, seeds: int | None) -> Sequel:
    """More seeds for the unpenalised methods and for each penalty's chosen weight; under paper, for all that act."""
    by_key = {cell.key: cell for cell in cells}

    def later_seeds(cell: Cell) -> list[Cell]:
        usual = _PAPER_SEEDS if preset == "paper" else _TRAININGS[cell.task].seeds
        return cell.repeated(seeds or usual)[1:]

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        trials = defaultdict(list)
        plain_accuracy: dict[str, float] = defaultdict(float)
        for record in records:  # These are all of the first seed, so a cell stands for a weight.
            metrics = record["metrics"]
            accuracy = metrics["validation_balanced_accuracy"]
            trial = _Trial(by_key[record["key"]], accuracy, metrics["validation_merit"])
            if trial.cell.method == NO_PENALTY:
                plain_accuracy[trial.cell.task] = trial.accuracy
            if not metrics.get("inert"):
                trials[search_of(trial.cell)].append(trial)
        chosen = [_best(group, plain_accuracy[group[0].cell.task]) for group in trials.values()]
        return [later for trial in chosen for later in later_seeds(trial.cell)]

    def search_of(cell: Cell) -> Hashable:
        """One cell of each search is repeated."""
        return cell.key if preset == "paper" else (cell.task, cell.method)

    one_of_each = {search_of(cell): cell for cell in cells}
    return Sequel(sum(len(later_seeds(cell)) for cell in one_of_each.values()), choose)


def _best(trials: Sequence[_Trial], plain_accuracy: float) -> _Trial:
    """The best selection score among the weights that keep the task. If none keeps it, the most accurate."""
    affordable = [trial for trial in trials if trial.accuracy >= plain_accuracy - _ALLOWED_LOSS]
    if affordable:
        return max(affordable, key=lambda trial: trial.selection_score)
    return max(trials, key=lambda trial: trial.accuracy)
