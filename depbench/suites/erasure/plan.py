"""The cells of ``erasure``. One cell is one loss on one task in one setting, with its whole search over weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from depbench.downstream.data.catalog import check_files
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.erasure.methods import CLOSED_FORMS
from depbench.suites.selection import Request
from depbench.tasks.erasure import DEVELOPMENT, SHAPE_ALONE, TASKS

_RUNNER = "depbench.suites.erasure.runners:erase"
_FILES_OF = {"mnist-rot": "mnist", "adult": "adult"}
_OPTIONS = {"hsic": {"normalize": True}}  # Or its values would be too small for these weights.

# The most that the chosen weight may cost on validation rows.
_TIGHT_RATIO = 1.15  # Of error to the optimum, where a linear map can reach it.
_LOOSE_RATIO = 1.3  # Where shapes must change, or an embedding has noise.
_LABEL_LOSS = 0.03  # Of accuracy, on a real task.
_REAL_SCALE = 2.0  # Of the weights on a real task.


class _Setting(NamedTuple):
    """What follows from a way of making the embedding.

    Attributes:
        scale: Of the weights, for every loss alike. It follows what a leak is worth to the task's own loss.
        allowance: The most error over the optimum, unless the task needs more.
        extra_weights: Whether few weights both remove s and keep the error low, so that the search is finer.
        has_closed_forms: Whether the closed-form erasers apply.
    """

    scale: float
    allowance: float
    extra_weights: bool = False
    has_closed_forms: bool = False


_SETTINGS = {
    "edit": _Setting(1.0, _TIGHT_RATIO, has_closed_forms=True),
    "code": _Setting(2.0, _LOOSE_RATIO, extra_weights=True),
    "bare-code": _Setting(2.0, _LOOSE_RATIO),
    "classify": _Setting(0.25, _TIGHT_RATIO),
}


class Scenario(NamedTuple):
    """A task in a setting."""

    task: str
    setting: str

    @property
    def is_real(self) -> bool:
        return self.task in _FILES_OF

    @property
    def allowance(self) -> float:
        if self.is_real:
            return _LABEL_LOSS
        return _LOOSE_RATIO if self.task in SHAPE_ALONE else _SETTINGS[self.setting].allowance

    @property
    def scale(self) -> float:
        return _REAL_SCALE if self.is_real else _SETTINGS[self.setting].scale

    @property
    def origin(self) -> str:
        """Whether ``auto`` was designed on this task."""
        if self.is_real:
            return "real"
        return "development" if self.task in DEVELOPMENT else "held-out"


def _scenarios(setting: str, *tasks: str) -> list[Scenario]:
    return [Scenario(task, setting) for task in tasks]


_EDITS = _scenarios("edit", *[task for task in TASKS if task not in ("parity", "embedding")])
_EMBEDDING = _scenarios("edit", "embedding")
_CODES = _scenarios("code", "moments", "spread", "correlation")
_BARE_CODE = _scenarios("bare-code", "moments")
_FAIRNESS = _scenarios("classify", "parity")
_REAL = _scenarios("edit", *_FILES_OF)
_EVERYWHERE = _EDITS + _CODES + _BARE_CODE + _FAIRNESS + _REAL
# The cpu preset cannot run everything everywhere. All losses meet on one held-out task of moments and one of shape.
_COMMON = _scenarios("edit", "correlation", "skew")
_COMPARED = _CODES[:1] + _REAL + _scenarios("edit", "circle")  # The main baselines run here too.
# auto has three seeds on the noisy embeddings, and on every held-out edit that is narrow enough to have a target.
_WIDE = _scenarios("edit", "wide")
_REPEATED = _CODES + [scenario for scenario in _EDITS if scenario.origin == "held-out" and scenario not in _WIDE]

_BASELINES = (NO_PENALTY, *CLOSED_FORMS)
_METHODS = (*registry.PENALTIES, *_BASELINES)
_MAIN_BASELINES = ("hsic", "adversary")


class Round(NamedTuple):
    """These methods in these scenarios, with these seeds. With ``weights``, the search is cut down to those."""

    methods: Sequence[str]
    scenarios: Sequence[Scenario]
    seeds: Sequence[int]
    weights: Sequence[float] = ()


@dataclass(frozen=True)
class _Grid:
    """``rounds`` run in order. A method that is named runs in the first round's scenarios, with every seed.

    ``extra_weights`` join the search in the settings that ask for them.
    """

    rounds: Sequence[Round]
    weights: Sequence[float]
    steps: int
    train_rows: int
    probe_rows: int
    extra_weights: Sequence[float] = ()

    def search(self, scenario: Scenario) -> list[float]:
        more = self.extra_weights if _SETTINGS[scenario.setting].extra_weights else ()
        return sorted([*self.weights, *more])


_SMOKE_SCENARIOS = _scenarios("edit", "moments", "continuous") + _scenarios("code", "moments") + _FAIRNESS
_GRIDS = {
    "smoke": _Grid(
        [
            Round(["auto", "hsic", NO_PENALTY], _SMOKE_SCENARIOS, [0]),
            Round(["adversary", *_BASELINES], _SMOKE_SCENARIOS[:1], [0]),
        ],
        weights=(4.0, 64.0),
        steps=20,
        train_rows=2048,
        probe_rows=400,
    ),
    "cpu": _Grid(
        [
            Round(["auto", NO_PENALTY], _EVERYWHERE, [0]),
            Round(["auto"], _REPEATED, range(3)),
            Round(_METHODS, _COMMON + _FAIRNESS, [0]),
            Round([*_MAIN_BASELINES, *CLOSED_FORMS], _COMPARED, [0]),
            Round(["adversary"], _CODES, [0]),
            Round(["auto"], _EMBEDDING, [0], weights=[16.0]),  # One weight there costs as much as five other cells.
        ],
        weights=(4.0, 16.0, 64.0, 256.0),
        steps=1000,
        train_rows=100_000,
        probe_rows=20_000,
        extra_weights=(8.0, 32.0),
    ),
    "paper": _Grid(
        [Round(_METHODS, _EVERYWHERE + _EMBEDDING, range(10))],
        weights=[2.0**power for power in range(-1, 11)],
        steps=4000,
        train_rows=500_000,
        probe_rows=50_000,
    ),
}

_QUICK_METHODS = ("auto", "hsic", "cca")


def _middle_edit(of_shape: bool) -> Scenario:
    """Of the narrow held-out tasks of one kind. A development task would flatter auto."""
    kind = [each for each in _REPEATED if each.setting == "edit" and (each.task in SHAPE_ALONE) == of_shape]
    return kind[(len(kind) - 1) // 2]


_QUICK_SCENARIOS = [_middle_edit(of_shape=False), _middle_edit(of_shape=True)]
_QUICK_GRID = _Grid([], weights=(16.0, 64.0), steps=400, train_rows=50_000, probe_rows=4000)


def erasure_plan(request: Request) -> Plan:
    request.check(_METHODS, (Penalty,))
    grid = _GRIDS[request.preset]
    cells = {cell.key: cell for cell in _cells(request, grid, _rounds(request, grid))}

    def check_data() -> None:
        needed = {cell.task for cell in cells.values()} & set(_FILES_OF)
        for task in filter(request.wants, sorted(needed)):
            check_files(_FILES_OF[task])

    return Plan(request.suite, request.preset, list(cells.values()), timeout=3600.0, check=check_data, ordered=True)


def quick_cells(request: Request) -> list[Cell]:
    """A few losses, or the named ones, beside no loss on two held-out tasks, with a short training."""
    methods: Sequence[str] = _QUICK_METHODS
    if request.estimators:
        methods = _named(request)
    if not methods:
        return []
    if request.preset == "smoke":
        grid = replace(_GRIDS["smoke"], weights=(16.0,))
        return list(_cells(request, grid, [Round([*methods, NO_PENALTY], _QUICK_SCENARIOS[:1], [0])]))
    return list(_cells(request, _QUICK_GRID, [Round([*methods, NO_PENALTY], _QUICK_SCENARIOS, [0])]))


def _named(request: Request) -> list[str]:
    return [name for name, _ in request.select([(name, {}) for name in _METHODS], Penalty)]


def _rounds(request: Request, grid: _Grid) -> Sequence[Round]:
    if not request.estimators:
        return grid.rounds
    widest = grid.rounds[0]
    seeds = sorted(set().union(*[each.seeds for each in grid.rounds]))
    # The others are compared with no loss at all.
    return [Round(_named(request), widest.scenarios, seeds), Round([NO_PENALTY], widest.scenarios, [0])]


def _cells(request: Request, grid: _Grid, rounds: Sequence[Round]) -> Iterator[Cell]:
    for methods, scenarios, seeds, only_weights in rounds:
        for seed, scenario, method in product(seeds, scenarios, methods):
            if method in CLOSED_FORMS and not _SETTINGS[scenario.setting].has_closed_forms:
                continue
            has_weight = method != NO_PENALTY and method not in CLOSED_FORMS
            weights = only_weights or grid.search(scenario)
            params = {
                "setting": scenario.setting,
                "origin": scenario.origin,
                "allowance": scenario.allowance,
                "weights": [scenario.scale * weight for weight in weights] if has_weight else [0.0],
                "steps": grid.steps,
                "train_rows": grid.train_rows,
                "probe_rows": grid.probe_rows,
                "options": _OPTIONS.get(method, {}),
            }
            code = registry.modules(method, "penalty")
            identity = (request.suite, scenario.task, method, params, seed)
            yield Cell(*identity, _RUNNER, request.device, code, kind="erasure")
