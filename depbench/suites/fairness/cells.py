"""From sweeps to cells, and which cells share a stack."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from depbench.core.devices import is_cpu
from depbench.downstream.fairness.recipes import MODEL_STEPS, PAPER
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell
from depbench.harness.stacks import Stackable
from depbench.suites.fairness.folds import TABLE_LOADER
from depbench.suites.selection import Request, Variant

# CHI2 Eq. 27 weighs the two labels alike, so every penalty with strata does here.
EQ_27 = {"strata": "uniform"}

_NETWORKS = "depbench.suites.fairness.networks"
_BASELINES = "depbench.suites.fairness.baselines"

# The rows of all a stack's batches together. On a CPU, more would leave the cache and save no more calls.
_CPU_STACK_ROWS = 25_000
_GPU_STACK_ROWS = 500_000

_AUDITED_WEIGHTS = (0, 1)  # An audit costs more than the training.

_USUAL_THRESHOLD = 0.65  # The balanced accuracy that a round needs for the paper's stopping rule to pick it.
_THRESHOLDS = {"drug": 0.55}
_USUAL_VALIDATION = 0.3  # The share of the training rows that validation gets.
_VALIDATIONS = {"german": 0.5}  # Its minority has so few rows that validation gets the paper's larger share.


@dataclass(frozen=True)
class Sweep:
    """What is tried on one data set, by one recipe and at one batch size.

    Attributes:
        penalties: Each is trained at every one of ``weights``.
        is_balanced: Every method aims at balanced accuracy, in place of accuracy.
        has_plain: Whether the unpenalised network runs too. It does so whichever methods are asked for.
        takes_others: Whether a penalty that the user names runs even if it is not listed.
        fewer_splits: For slow methods, how many of the splits they run on.
        audited: The test scores of so many splits are audited, without a penalty and at the paper's weight of 1.
        table: For a user's own table: its name, its checksum, and how to read it.
        files: Where that table is, which no record holds.
    """

    task: str
    recipe: str
    splits: int
    criteria: Sequence[str]
    batch: int
    rounds: int
    weights: Sequence[float] = ()
    penalties: Sequence[Variant] = ()
    baselines: Sequence[Variant] = ()
    is_balanced: bool = False
    has_plain: bool = True
    takes_others: bool = True
    fewer_splits: Mapping[str, int] = field(default_factory=dict)
    audited: int = 0
    table: Mapping[str, Any] | None = None
    files: Mapping[str, str] = field(default_factory=dict)

    def seeds(self, method: str) -> range:
        return range(min(self.splits, self.fewer_splits.get(method, self.splits)))


def fairness_cells(request: Request, sweeps: Sequence[Sweep]) -> list[Cell]:
    """In the order of the sweeps. A cell that two of them have is as the first has it."""
    cells: dict[str, Cell] = {}
    for sweep in sweeps:
        for cell in [*_baseline_cells(request, sweep), *_network_cells(request, sweep)]:
            is_audited = cell.seed < sweep.audited and cell.params.get("lambda") in _AUDITED_WEIGHTS
            cells.setdefault(cell.key, replace(cell, params={**cell.params, "audit": True}) if is_audited else cell)
    return list(cells.values())


def _shared_params(sweep: Sweep, criterion: str) -> dict[str, Any]:
    validation = _VALIDATIONS.get(sweep.task, _USUAL_VALIDATION)
    params: dict[str, Any] = {"criterion": criterion, "recipe": sweep.recipe, "validation": validation}
    if sweep.is_balanced:
        params["balanced"] = True
    if sweep.table is not None:
        params["table"] = sweep.table
    return params


def _cell(request: Request, sweep: Sweep, method: str, params: Mapping[str, Any], runner: str) -> Stackable:
    code = registry.modules(method, "penalty")
    if sweep.table is not None:
        code += (TABLE_LOADER,)
    identity = (request.suite, sweep.task, method, params, 0)
    return Stackable(*identity, runner, request.device, code, kind="fairness", files=sweep.files)


def _baseline_cells(request: Request, sweep: Sweep) -> Iterator[Cell]:
    """A method's criteria and bounds on one split run together."""
    for criterion in sweep.criteria:
        for method, options in request.select(sweep.baselines):
            params = _shared_params(sweep, criterion) | {"options": options}
            cell = _cell(request, sweep, method, params, f"{_BASELINES}:baseline")
            for seed in sweep.seeds(method):
                stack = json.dumps([sweep.task, method, sweep.recipe, seed])
                yield replace(cell, seed=seed, stack=stack, stack_runner=f"{_BASELINES}:on_one_split")


def _network_cells(request: Request, sweep: Sweep) -> Iterator[Cell]:
    """A penalty's weights run together, on as many splits as a stack has room for."""
    room = _CPU_STACK_ROWS if is_cpu(request.device) else _GPU_STACK_ROWS
    schedule: dict[str, Any] = {"batch": sweep.batch, "rounds": sweep.rounds}
    if sweep.recipe == PAPER:
        schedule["threshold"] = _THRESHOLDS.get(sweep.task, _USUAL_THRESHOLD)
    for criterion in sweep.criteria:
        for method, options, weights in _networks(request, sweep):
            params = _shared_params(sweep, criterion) | schedule | {"options": options}
            splits_a_stack = max(1, room // (sweep.batch * len(weights)))
            for seed in sweep.seeds(method):
                stack = json.dumps([sweep.task, method, params, seed // splits_a_stack])
                for weight in weights:
                    cell = _cell(request, sweep, method, params | {"lambda": float(weight)}, f"{_NETWORKS}:network")
                    yield replace(cell, seed=seed, stack=stack, stack_runner=f"{_NETWORKS}:networks")


def _networks(request: Request, sweep: Sweep) -> Iterator[tuple[str, Mapping[str, Any], Sequence[float]]]:
    """Each method with its options and weights."""
    if sweep.has_plain:
        yield NO_PENALTY, {}, [0.0]
    for method, options in request.select(sweep.penalties, Penalty if sweep.takes_others else None):
        if method in registry.PENALTIES and not options:
            options = EQ_27
        if "model" in options:  # It should learn from all of its turn, not from the last batch.
            options = {**options, "memory": MODEL_STEPS * sweep.batch}
        yield method, options, sweep.weights
