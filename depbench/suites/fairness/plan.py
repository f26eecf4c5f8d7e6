"""The cells of ``fairness``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.files import read_checked
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.training import MODEL_STEPS
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.selection import Request, Variant

METHODS = [*registry.PENALTIES, NO_PENALTY, "svm", "fairlearn"]
TASKS = ("adult", "compas", "german", "drug", "crime")

# A penalty's weight λ, and the batch size.
Setting = tuple[float, int]
# A method's name, and its cell's params.
_Job = tuple[str, dict[str, Any]]

# CHI2 Eq. 27 weighs the two labels alike, so every penalty with strata does here.
_EQ_27 = {"strata": "uniform"}

# Only the smaller presets fit in half an hour a cell. The full SVM search on Adult takes many hours.
_TIMEOUTS = {"smoke": 1800.0, "cpu": 1800.0, "paper": 3 * 24 * 3600.0}


@dataclass(frozen=True)
class _Protocol:
    """How one data set is trained on.

    Attributes:
        threshold: The balanced accuracy that a round needs for the stopping rule to pick it.
        validation: The share of the training rows that validation gets.
    """

    threshold: float = 0.65
    validation: float = 0.3
    criteria: Sequence[str] = tuple(CRITERIA)


_PROTOCOLS = {
    "drug": _Protocol(threshold=0.55),
    "german": _Protocol(validation=0.5),  # Its minority has so few rows that validation gets the paper's larger share.
    "crime": _Protocol(criteria=("odds", "parity")),  # A regression has no positive label, and so no opportunity.
}


@dataclass(frozen=True)
class Sweep:
    """What is tried on one data set.

    Attributes:
        settings: For each criterion, the settings that each penalty is trained at.
        bounds: Those of fairlearn's reduction.
        svm_costs: How many costs the SVM searches, on ``svm_search_rows`` rows. With 0, there is no SVM.
    """

    splits: int
    settings: Mapping[str, Sequence[Setting]]
    rounds: int = 100
    bounds: Sequence[float] = (0.002, 0.01, 0.05)
    svm_costs: int = 7
    svm_search_rows: int | None = 1000


def at(batch: int, *weights: float) -> list[Setting]:
    return [(float(weight), batch) for weight in weights]


def _paper_sweeps() -> dict[str, Sweep]:
    full: list[Setting] = []
    for batch in (100, 250, 1000):
        full += at(batch, 0.1, 0.3, 1, 3, 10, 30)
    settings = dict.fromkeys(CRITERIA, full)
    splits = dict.fromkeys(TASKS, 200) | {"adult": 20}
    return {name: Sweep(splits[name], settings, svm_costs=15, svm_search_rows=None) for name in TASKS}


_ADULT_SETTINGS = {
    "odds": at(1000, 0.1, 0.3, 1, 10) + at(250, 1) + at(100, 1),
    "parity": at(1000, 1),
    "opportunity": at(1000, 0.3),
}
_SWEEPS = {
    "smoke": dict.fromkeys(TASKS, Sweep(1, {"odds": at(250, 1)}, 5, (0.01,), 2, 200)),
    "cpu": {
        "adult": Sweep(5, _ADULT_SETTINGS),
        **dict.fromkeys(("compas", "german", "drug"), Sweep(10, {"odds": at(250, 1)})),
        "crime": Sweep(5, {"parity": at(250, 0.1, 1, 10), "odds": at(250, 1)}),
    },
    "paper": _paper_sweeps(),
}


def fairness_plan(request: Request) -> Plan:
    request.check(METHODS, (Penalty,))

    def check_data() -> None:
        for name in filter(request.wants, TASKS):
            for file in FILES[name]:
                read_checked(file)

    cells = fairness_cells(request, _SWEEPS[request.preset])
    return Plan(request.suite, request.preset, cells, _TIMEOUTS[request.preset], check=check_data)


def fairness_cells(request: Request, sweeps: Mapping[str, Sweep]) -> list[Cell]:
    runner = "depbench.suites.fairness.runners:fold"
    cells = []
    for name, sweep in sweeps.items():
        protocol = _PROTOCOLS.get(name, _Protocol())
        for method, own_params in _jobs(request, sweep, protocol):
            params = own_params | {"validation": protocol.validation}
            code = registry.modules(method, "penalty")
            cell = Cell(request.suite, name, method, params, 0, runner, request.device, code, kind="fairness")
            cells += cell.repeated(sweep.splits)
    return cells


def _jobs(request: Request, sweep: Sweep, protocol: _Protocol) -> Iterator[_Job]:
    schedule = {"rounds": sweep.rounds, "threshold": protocol.threshold}
    for criterion, settings in sweep.settings.items():
        if criterion not in protocol.criteria:
            continue
        for method, params in _networks(request, settings):
            yield method, {"criterion": criterion, **params, **schedule}
        for method, options in request.select(_baselines(sweep, criterion)):
            yield method, {"criterion": criterion, "options": options}


def _networks(request: Request, settings: Sequence[Setting]) -> Iterator[_Job]:
    """The unpenalised network always runs, at each batch size: the others are compared with it."""
    for batch in sorted({batch for _, batch in settings}):
        yield NO_PENALTY, {"lambda": 0.0, "batch": batch, "options": {}}
    for weight, batch in settings:
        for method, options in _penalties(request, batch):
            yield method, {"lambda": weight, "batch": batch, "options": options}


def _penalties(request: Request, batch: int) -> list[Variant]:
    # The model of s is linear, and should learn from all of its turn, not from the last batch.
    with_model = {**_EQ_27, "model": "linear", "memory": MODEL_STEPS * batch}
    by_default: list[Variant] = [
        ("chi2-mc", with_model),
        ("chi2-mc", {**with_model, "debias": True}),
        ("chi2-quad", _EQ_27),
        ("chi2-kde", _EQ_27),
        ("chi2-kde", {"variant": "mary"}),
        ("echo", _EQ_27),
        ("hsic", _EQ_27),
    ]
    variants: list[Variant] = []
    for method, options in request.select(by_default, Penalty):
        is_other_built_in = method in registry.PENALTIES and not options
        variants.append((method, _EQ_27 if is_other_built_in else options))
    return variants


def _baselines(sweep: Sweep, criterion: str) -> list[Variant]:
    baselines: list[Variant] = [("fairlearn", {"bound": bound}) for bound in sweep.bounds]
    if criterion == "odds" and sweep.svm_costs:
        baselines.append(("svm", {"costs": sweep.svm_costs, "search_rows": sweep.svm_search_rows}))
    return baselines
