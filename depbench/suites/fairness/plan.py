"""The cells of ``fairness``: frontiers of accuracy against unfairness, and the paper's Table 1.

A preset is a list of sweeps. Each sweep becomes one cell for each method, setting and split, and cells that can train
together share a stack.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from depbench.core.devices import is_cpu
from depbench.downstream.data.catalog import check_files
from depbench.downstream.data.own_table import load_table
from depbench.downstream.fairness.recipes import FRONTIER, MODEL_STEPS, PAPER, RECIPES
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.harness.stacks import Stackable
from depbench.suites.fairness.runners import TABLE_LOADER
from depbench.suites.own_table import OwnTable
from depbench.suites.selection import Request, Variant

# From sweeps to cells

# CHI2 Eq. 27 weighs the two labels alike, so every penalty with strata does here.
EQ_27 = {"strata": "uniform"}

_RUNNERS = "depbench.suites.fairness.runners"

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
    if request.seeds is not None:
        sweeps = [replace(sweep, splits=request.seeds, fewer_splits={}) for sweep in sweeps]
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
            cell = _cell(request, sweep, method, params, f"{_RUNNERS}:baseline")
            for seed in sweep.seeds(method):
                stack = json.dumps([sweep.task, method, sweep.recipe, seed])
                yield replace(cell, seed=seed, stack=stack, stack_runner=f"{_RUNNERS}:on_one_split")


def _network_cells(request: Request, sweep: Sweep) -> Iterator[Cell]:
    """A penalty's weights run together, on as many splits as a stack has room for."""
    room = _CPU_STACK_ROWS if is_cpu(request.device) else _GPU_STACK_ROWS
    schedule: dict[str, Any] = {"batch": sweep.batch, "rounds": sweep.rounds}
    if RECIPES[sweep.recipe].stops_early:
        schedule["threshold"] = _THRESHOLDS.get(sweep.task, _USUAL_THRESHOLD)
    for criterion in sweep.criteria:
        for method, options, weights in _networks(request, sweep):
            params = _shared_params(sweep, criterion) | schedule | {"options": options}
            splits_a_stack = max(1, room // (sweep.batch * len(weights)))
            for seed in sweep.seeds(method):
                stack = json.dumps([sweep.task, method, params, seed // splits_a_stack])
                for weight in weights:
                    cell = _cell(request, sweep, method, params | {"lambda": float(weight)}, f"{_RUNNERS}:network")
                    yield replace(cell, seed=seed, stack=stack, stack_runner=f"{_RUNNERS}:networks")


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


# The sweeps

METHODS = [*registry.PENALTIES, NO_PENALTY, "svm", "fairlearn", "fairlearn-thresholds", "trees"]
_CLASSIFICATIONS = ("adult", "compas", "german", "drug")
TASKS = (*_CLASSIFICATIONS, "crime")
OWN_TABLE = "table"

# Only the smaller presets fit in half an hour a stack. The full SVM search on Adult takes many hours.
_TIMEOUTS = {"smoke": 1800.0, "cpu": 1800.0, "paper": 3 * 24 * 3600.0}

# Frontiers

# One search for every penalty. Their scales differ a hundredfold, so each has its frontier in a part of this range.
WEIGHTS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_WIDER = (*WEIGHTS, 300, 1000)  # On Adult and in a regression, hsic has not closed the gap at 100.
_CORE_PENALTIES: list[Variant] = [(name, EQ_27) for name in ("chi2-mc", "chi2-quad", "chi2-kde", "echo", "hsic")]
_STACKED_PENALTIES: list[Variant] = [*_CORE_PENALTIES, *((name, EQ_27) for name in ("auto", "dcor", "cca"))]
_PENALTIES: list[Variant] = [*_STACKED_PENALTIES, ("infonce", EQ_27)]
_TREES: list[Variant] = [("trees", {"bound": bound}) for bound in (0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 1.0)]
_BASELINES: list[Variant] = [
    *_TREES,
    ("fairlearn-thresholds", {}),
    *(("fairlearn", {"bound": bound}) for bound in (0.002, 0.01, 0.03, 1.0)),  # Against the mean of all groups.
]
_BOTH = ("parity", "odds")


def _frontier(task: str, splits: int, is_large: bool) -> Sweep:
    """A larger table gets larger batches, and more of them."""
    batch = 500 if is_large else 250
    rounds = 15 if is_large else 5
    return Sweep(task, FRONTIER, splits, _BOTH, batch, rounds, WEIGHTS, _PENALTIES, _BASELINES)


def _frontiers(adult_splits: int, other_splits: int) -> list[Sweep]:
    sweeps = [replace(_frontier("adult", adult_splits, is_large=True), weights=_WIDER)]
    for task in ("compas", "german", "drug"):  # On these, the most accurate model is nearly a constant guess.
        sweeps.append(replace(_frontier(task, other_splits, is_large=False), is_balanced=True))
    return [*sweeps, replace(_frontier("crime", other_splits, is_large=False), weights=_WIDER, baselines=())]


# Table 1

_LINEAR_MODEL = {**EQ_27, "model": "linear"}
_PAPERS_PENALTIES: list[Variant] = [("chi2-mc", _LINEAR_MODEL), ("chi2-kde", {"variant": "mary"})]
_TABLE_1_PENALTIES: list[Variant] = [
    *_PAPERS_PENALTIES,
    ("chi2-mc", {**_LINEAR_MODEL, "debias": True}),
    *_CORE_PENALTIES[1:],
]
_TABLE_1_SPLITS = {"adult": 20, "compas": 200, "german": 200, "drug": 200}
_TABLE_1_BATCHES = (100, 250, 1000)


def _svm(costs: int, search_rows: int | None) -> list[Variant]:
    return [("svm", {"costs": costs, "search_rows": search_rows})]


def _table_1(task: str, splits: int, batch: int) -> Sweep:
    return Sweep(task, PAPER, splits, ("odds",), batch, rounds=100, weights=(1,), penalties=_TABLE_1_PENALTIES)


def _papers_methods(batch: int) -> list[Sweep]:
    """The paper's two penalties alone, on a quarter of its splits."""
    sweeps = [_table_1(task, splits // 4, batch) for task, splits in _TABLE_1_SPLITS.items()]
    return [replace(sweep, penalties=_PAPERS_PENALTIES, has_plain=False, takes_others=False) for sweep in sweeps]


# Presets


def _smoke_sweeps() -> list[Sweep]:
    brief = [replace(_table_1(task, 1, 250), rounds=2, audited=1, baselines=_svm(2, 200)) for task in TASKS]
    return [*map(_in_brief, _frontiers(1, 1)[1::3]), *brief]


def _in_brief(frontier: Sweep) -> Sweep:
    one_of_each = list(dict(reversed(_BASELINES)).items())
    return replace(frontier, splits=1, rounds=2, weights=(1, 10), penalties=_CORE_PENALTIES, baselines=one_of_each)


def _cpu_sweeps() -> list[Sweep]:
    sweeps = [replace(sweep, fewer_splits={"infonce": 1, "fairlearn": 2}) for sweep in _frontiers(5, 5)]
    sweeps.append(replace(sweeps[0], criteria=("opportunity",), splits=3, penalties=_CORE_PENALTIES, baselines=_TREES))
    for task, splits in {"adult": 5, "compas": 10, "german": 10, "drug": 10}.items():
        sweeps.append(replace(_table_1(task, splits, 250), baselines=_svm(7, 1000), audited=1))
    for batch in _TABLE_1_BATCHES:
        sweeps += _papers_methods(batch)
    return sweeps


def _paper_sweeps() -> list[Sweep]:
    sweeps = [replace(sweep, audited=1) for sweep in _frontiers(20, 20)]
    sweeps += [replace(sweep, criteria=("opportunity",)) for sweep in sweeps if sweep.task in _CLASSIFICATIONS]
    for batch in _TABLE_1_BATCHES:
        sweeps += [replace(_table_1(task, splits, batch), audited=10) for task, splits in _TABLE_1_SPLITS.items()]
    svm = _svm(15, None)
    return sweeps + [replace(_table_1(task, splits, 100), baselines=svm) for task, splits in _TABLE_1_SPLITS.items()]


_PRESETS = {"smoke": _smoke_sweeps, "cpu": _cpu_sweeps, "paper": _paper_sweeps}

# For the suite quick, on made-up data.
QUICK_SWEEP = replace(_frontier("generated", 3, is_large=False), penalties=_PENALTIES[:6], baselines=_TREES)
QUICK_SMOKE_SWEEP = replace(_table_1("generated", 1, 250), rounds=2)

_LARGE_FROM = 10_000  # Rows of a user's table.
_RARE_BELOW = 0.2  # With a label this rare, a constant guess is hard to beat on accuracy.


def _own_sweep(own: OwnTable, preset: str) -> Sweep:
    data = load_table(**own.arguments())
    is_large = len(data.target) >= _LARGE_FROM
    table = {"name": own.path.name, "checksum": data.checksum, **own.options()}
    sweep = replace(_frontier(OWN_TABLE, 10, is_large), table=table, files={"table": str(own.path.absolute())})
    if data.is_regression:
        sweep = replace(sweep, weights=_WIDER)
    else:
        share = data.target.mean()
        sweep = replace(sweep, is_balanced=bool(min(share, 1 - share) < _RARE_BELOW))
    if preset == "smoke":
        return _in_brief(sweep)
    if preset == "cpu":  # It must end within minutes, and infonce trains one network at a time.
        sweep = replace(sweep, splits=3 if is_large else 5, batch=250, penalties=_STACKED_PENALTIES)
        return replace(sweep, fewer_splits={"fairlearn": 1 if is_large else 5})
    return sweep


def fairness_plan(request: Request) -> Plan:
    request.check(METHODS, (Penalty,))
    make_plan = partial(Plan, request.suite, request.preset, timeout=_TIMEOUTS[request.preset], ordered=True)
    if request.table is not None:
        return make_plan(fairness_cells(request, [_own_sweep(request.table, request.preset)]))

    def check_data() -> None:
        for name in filter(request.wants, TASKS):
            check_files(name)

    return make_plan(fairness_cells(request, _PRESETS[request.preset]()), check=check_data)
