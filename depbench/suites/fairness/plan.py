"""The cells of ``fairness``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.files import read_checked
from depbench.downstream.fairness.metrics import CRITERIA
from depbench.downstream.fairness.training import MODEL_STEPS
from depbench.estimators.penalty import Penalty
from depbench.estimators.registry import PENALTIES
from depbench.harness.cells import Cell, Plan
from depbench.suites.selection import Request, Variant, module_of

# CHI2 Eq. 27 weighs the two labels alike, so every penalty with strata does here. The model of s is linear.
_EQ_27 = {"strata": "uniform"}
VARIANTS: list[Variant] = [
    ("chi2-mc", _EQ_27 | {"model": "linear"}),
    ("chi2-mc", {**_EQ_27, "model": "linear", "debias": True}),
    ("chi2-quad", _EQ_27),
    ("chi2-kde", _EQ_27),
    ("chi2-kde", {"variant": "mary"}),
    ("echo", _EQ_27),
    ("hsic", _EQ_27),
]
METHODS = [*PENALTIES, "none", "svm", "fairlearn"]
TASKS = ("adult", "compas", "german", "drug", "crime")


@dataclass(frozen=True)
class Sweep:
    """What is tried on one data set. ``settings`` maps a criterion to its (λ, batch size) pairs."""

    splits: int
    settings: Mapping[str, Sequence[tuple[float, int]]]
    rounds: int = 100
    bounds: Sequence[float] = (0.002, 0.01, 0.05)
    svm_costs: int = 7
    svm_search_rows: int | None = 1000


def at(batch: int, *weights: float) -> list[tuple[float, int]]:
    return [(float(weight), batch) for weight in weights]


def _sweeps(preset: str) -> dict[str, Sweep]:
    if preset == "smoke":
        return dict.fromkeys(TASKS, Sweep(1, {"odds": at(250, 1)}, 5, (0.01,), 2, 200))
    if preset == "paper":
        full = [pair for batch in (100, 250, 1000) for pair in at(batch, 0.1, 0.3, 1, 3, 10, 30)]
        settings = dict.fromkeys(CRITERIA, full)
        return {n: Sweep(20 if n == "adult" else 200, settings, svm_costs=15, svm_search_rows=None) for n in TASKS}
    adult = {
        "odds": at(1000, 0.1, 0.3, 1, 10) + at(250, 1) + at(100, 1),
        "parity": at(1000, 1),
        "opportunity": at(1000, 0.3),
    }
    small = Sweep(10, {"odds": at(250, 1)})
    crime = Sweep(5, {"parity": at(250, 0.1, 1, 10), "odds": at(250, 1)})
    return {"adult": Sweep(5, adult), "compas": small, "german": small, "drug": small, "crime": crime}


def _methods(request: Request, name: str, sweep: Sweep) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each method with its params. The unpenalised network always runs: the others are compared with it."""
    schedule = {"rounds": sweep.rounds, "threshold": 0.55 if name == "drug" else 0.65}
    for criterion, settings in sweep.settings.items():
        if name == "crime" and criterion == "opportunity":
            continue  # A regression has no positive label.
        for batch in sorted({batch for _, batch in settings}):
            yield "none", {"criterion": criterion, "lambda": 0.0, "batch": batch, "options": {}, **schedule}
        for (method, options), (weight, batch) in product(request.select(VARIANTS, Penalty), settings):
            if method in PENALTIES and not options:  # A built-in that runs only when it is named.
                options = _EQ_27
            if method == "chi2-mc":  # The model should learn from all of its turn, not from the last batch.
                options = {**options, "memory": MODEL_STEPS * batch}
            yield (
                method,
                {"criterion": criterion, "lambda": weight, "batch": batch, "options": options, **schedule},
            )
        baselines: list[Variant] = [("fairlearn", {"bound": bound}) for bound in sweep.bounds]
        if criterion == "odds" and sweep.svm_costs:
            baselines.append(("svm", {"costs": sweep.svm_costs, "search_rows": sweep.svm_search_rows}))
        for method, options in request.select(baselines):
            yield method, {"criterion": criterion, "options": options}


def fairness_cells(request: Request, sweeps: Mapping[str, Sweep]) -> list[Cell]:
    return [
        Cell(
            request.suite,
            name,
            method,
            # German has so few rows in its minority that validation gets the paper's larger share.
            params | {"validation": 0.5 if name == "german" else 0.3},
            split,
            "depbench.suites.fairness.runners:fold",
            request.device,
            module_of(method, PENALTIES),
            kind="fairness",
        )
        for name, sweep in sweeps.items()
        for method, params in _methods(request, name, sweep)
        for split in range(sweep.splits)
    ]


def fairness_plan(request: Request) -> Plan:
    request.check(METHODS, (Penalty,))

    def check_data() -> None:
        for name in filter(request.wants, TASKS):
            for file in FILES[name]:
                read_checked(file)

    # The full SVM search on Adult takes many hours a cell.
    timeout = 3 * 24 * 3600.0 if request.preset == "paper" else 1800.0
    return Plan(
        request.suite,
        request.preset,
        fairness_cells(request, _sweeps(request.preset)),
        timeout,
        check=check_data,
    )
