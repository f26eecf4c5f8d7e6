"""The cells of ``erasure``. One cell is one loss on one task in one setting, with its whole search over weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from depbench.downstream.data.files import check_files
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.erasure.leace import PEERS
from depbench.suites.selection import Request
from depbench.tasks.erasure.catalog import DEVELOPMENT, SHAPE_ALONE, TASKS

_RUNNER = "depbench.suites.erasure.runners:erase"
_FILES_OF = {"mnist-rot": "mnist", "adult": "adult"}
_OPTIONS = {"hsic": {"normalize": True}}  # Or its values would be too small for these weights.

# The most that the chosen weight may cost on validation rows.
_TIGHT_RATIO = 1.15  # Of error to the optimum, where a linear map can reach it.
_LOOSE_RATIO = 1.3  # Where shapes must change, or a code has noise.
_LABEL_LOSS = 0.03  # Of accuracy, on a real task.


class Arena(NamedTuple):
    """A task in a setting."""

    task: str
    setting: str

    @property
    def allowance(self) -> float:
        if self.task in _FILES_OF:
            return _LABEL_LOSS
        if self.task in SHAPE_ALONE or self.setting.endswith("code"):
            return _LOOSE_RATIO
        return _TIGHT_RATIO

    @property
    def scale(self) -> float:
        """Of its weights, for every loss alike. It follows what a leak is worth to the task's own loss."""
        if self.setting == "classify":
            return 1 / 4
        return 2.0 if self.task in _FILES_OF or self.setting.endswith("code") else 1.0

    @property
    def origin(self) -> str:
        """Whether ``auto`` was designed on this task."""
        if self.task in _FILES_OF:
            return "real"
        return "development" if self.task in DEVELOPMENT else "held-out"


def _arenas(setting: str, *tasks: str) -> list[Arena]:
    return [Arena(task, setting) for task in tasks]


_EDITS = _arenas("edit", *[task for task in TASKS if task not in ("parity", "embedding")])
_EMBEDDING = _arenas("edit", "embedding")
_CODES = _arenas("code", "moments", "spread", "correlation")
_BARE_CODE = _arenas("bare-code", "moments")
_FAIRNESS = _arenas("classify", "parity")
_REAL = _arenas("edit", *_FILES_OF)
_EVERYWHERE = _EDITS + _CODES + _BARE_CODE + _FAIRNESS + _REAL
# The cpu preset cannot run everything everywhere. All losses meet on one held-out task of moments and one of shape.
_COMMON = _arenas("edit", "correlation", "skew")
_CONTESTED = _CODES[:1] + _REAL + _arenas("edit", "circle")  # The rivals run here too.
# auto has three seeds on the noisy codes, and on every held-out edit that is narrow enough to have a target.
_REPEATED = _CODES + [arena for arena in _EDITS if arena.origin == "held-out" and arena.task != "wide"]

_BASELINES = (NO_PENALTY, "adversary", *PEERS)
_METHODS = (*registry.PENALTIES, *_BASELINES)
_RIVALS = ("hsic", "adversary")


class Round(NamedTuple):
    """These methods in these arenas, with these seeds. With ``weights``, the search is cut down to those."""

    methods: Sequence[str]
    arenas: Sequence[Arena]
    seeds: Sequence[int]
    weights: Sequence[float] = ()


@dataclass(frozen=True)
class _Grid:
    """``rounds`` run in order. A method that is named runs in the first round's arenas, with every seed.

    ``code_weights`` join the search in a noisy code, where few weights both remove s and keep the error low.
    """

    rounds: Sequence[Round]
    weights: Sequence[float]
    steps: int
    train_rows: int
    probe_rows: int
    code_weights: Sequence[float] = ()

    def search(self, arena: Arena) -> list[float]:
        more = self.code_weights if arena.setting == "code" else ()
        return sorted([*self.weights, *more])


_SMOKE_ARENAS = _arenas("edit", "moments", "continuous") + _arenas("code", "moments") + _FAIRNESS
_GRIDS = {
    "smoke": _Grid(
        [Round(["auto", "hsic", NO_PENALTY], _SMOKE_ARENAS, [0]), Round(_BASELINES, _SMOKE_ARENAS[:1], [0])],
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
            Round([*_RIVALS, *PEERS], _CONTESTED, [0]),
            Round(["adversary"], _CODES, [0]),
            Round(["auto"], _EMBEDDING, [0], weights=[16.0]),  # One weight there costs as much as five other cells.
        ],
        weights=(4.0, 16.0, 64.0, 256.0),
        steps=1000,
        train_rows=100_000,
        probe_rows=20_000,
        code_weights=(8.0, 32.0),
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
_QUICK_ARENAS = _arenas("edit", "correlation", "circle")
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
        return list(_cells(request, grid, [Round([*methods, NO_PENALTY], _QUICK_ARENAS[:1], [0])]))
    return list(_cells(request, _QUICK_GRID, [Round([*methods, NO_PENALTY], _QUICK_ARENAS, [0])]))


def _named(request: Request) -> list[str]:
    return [name for name, _ in request.select([(name, {}) for name in _METHODS], Penalty)]


def _rounds(request: Request, grid: _Grid) -> Sequence[Round]:
    if not request.estimators:
        return grid.rounds
    widest = grid.rounds[0]
    seeds = sorted(set().union(*[each.seeds for each in grid.rounds]))
    # The others are read against no loss at all.
    return [Round(_named(request), widest.arenas, seeds), Round([NO_PENALTY], widest.arenas, [0])]


def _cells(request: Request, grid: _Grid, rounds: Sequence[Round]) -> Iterator[Cell]:
    for methods, arenas, seeds, only_weights in rounds:
        for seed, arena, method in product(seeds, arenas, methods):
            if method in PEERS and arena.setting != "edit":
                continue
            has_weight = method != NO_PENALTY and method not in PEERS
            weights = only_weights or grid.search(arena)
            params = {
                "setting": arena.setting,
                "origin": arena.origin,
                "allowance": arena.allowance,
                "weights": [arena.scale * weight for weight in weights] if has_weight else [0.0],
                "steps": grid.steps,
                "train_rows": grid.train_rows,
                "probe_rows": grid.probe_rows,
                "options": _OPTIONS.get(method, {}),
            }
            code = registry.modules(method, "penalty")
            yield Cell(request.suite, arena.task, method, params, seed, _RUNNER, request.device, code, kind="erasure")
