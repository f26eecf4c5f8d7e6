"""The cells of ``embeddings``. One cell is one eraser at one setting on one task, or one estimate on pairs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from depbench.core.errors import UnsupportedError
from depbench.downstream.embeddings import datasets
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan
from depbench.suites.embeddings.methods import METHODS, method, own_transformers
from depbench.suites.embeddings.runners import PAIRS
from depbench.suites.embeddings.tasks import is_pretrained, origin, own_task
from depbench.suites.erasure.problems import REAL_TASKS
from depbench.suites.planning import RecordKind, plan_cells
from depbench.suites.problems import Problem
from depbench.suites.selection import Request, Variant

_RUNNERS = "depbench.suites.embeddings.runners"
_PAIRS = RecordKind("embedding-pairs", lambda problem: {"parameters": problem.parameters}, f"{_RUNNERS}:estimate_pairs")
_ESTIMATORS: list[Variant] = [("auto", {}), ("infonce", {}), ("ksg", {}), ("cca", {})]
_PAIR_ROWS = 1400  # COIL-20 has 1,440.


@dataclass(frozen=True)
class _Preset:
    """The size of a run.

    Attributes:
        settings: Along each method's dial.
        steps: Of an autoencoder's training.
        max_rows: That fit the map, train the probes and score them. None is all that the task has.
        pairs: For each task of pairs, its data set, its columns and the share of its pairs that are flipped.
    """

    tasks: Sequence[str]
    settings: int
    steps: int
    max_rows: tuple[int | None, ...]
    seeds: int = 1
    pairs: Sequence[tuple[str, int, float]] = ()


_TASKS = (*datasets.HELD_OUT, "cebab", "words", "mnist", "coil20", "mnist-rot", "adult")
_PRESETS = {
    "smoke": _Preset(["small-digits"], settings=1, steps=20, max_rows=(600, 200, 200)),
    "cpu": _Preset(
        _TASKS,
        settings=3,
        steps=400,
        max_rows=(5000, 2500, 3000),
        pairs=[("mnist", 32, 0.0), ("coil20", 32, 0.3), ("words", 32, 0.0)],
    ),
    "paper": _Preset(
        _TASKS,
        settings=9,
        steps=2000,
        max_rows=(None, None, None),
        seeds=5,
        pairs=list(product(("mnist", "coil20", "words"), (32, 256), (0.0, 0.3, 0.7))),
    ),
}


def embeddings_plan(request: Request) -> Plan:
    preset = _PRESETS[request.preset]
    erasers, estimators = _selected(request)
    cells = [*_erasing_cells(request, preset, erasers), *_pair_cells(request, preset, estimators)]

    def embed() -> None:
        """Here, so that it shows its progress and no two workers do it. Without its data, a task's cells skip."""
        wanted = (cell for cell in cells if request.wants(cell.task))
        needed = dict.fromkeys(cell.params.get("parameters", {}).get("dataset", cell.task) for cell in wanted)
        for name in filter(is_pretrained, needed):
            with suppress(UnsupportedError):
                datasets.load(name)

    return Plan(request.suite, request.preset, cells, timeout=3600.0, check=embed, ordered=True)


def _selected(request: Request) -> tuple[list[str], list[Variant]]:
    """The erasers, and the estimators for the pairs. A function that can be either is run as a penalty."""
    listed = [*METHODS, *filter(own_transformers, request.estimators)]
    request.check(listed, (Penalty, Estimator))
    erasers = [name for name, _ in request.select([(name, {}) for name in listed], Penalty)]
    others = [name for name in request.estimators if name not in erasers and name not in dict(_ESTIMATORS)]
    return erasers, [*request.select(_ESTIMATORS), *((name, {}) for name in others)]


def _erasing_cells(request: Request, preset: _Preset, erasers: Sequence[str]) -> Iterator[Cell]:
    """Task by task, so that a worker loads each once. The unchanged embedding is always there to compare with."""
    if not erasers:
        return
    named = [task for task in request.tasks if ":" in task or task in REAL_TASKS or is_pretrained(task)]
    tasks = dict.fromkeys([*preset.tasks, *named])
    for seed, task, name in product(range(preset.seeds), tasks, dict.fromkeys([NO_PENALTY, *erasers])):
        params = {"origin": origin(task), "steps": preset.steps, "max_rows": list(preset.max_rows)}
        code = method(name).code
        if ":" in task:
            params["checksum"] = own_task(task).checksum
            code = (*code, task)
        for options in method(name).settings(preset.settings):
            identity = (request.suite, task, name, {**params, "options": options}, seed)
            yield Cell(*identity, f"{_RUNNERS}:erase", request.device, code, kind="embeddings")


def _pair_cells(request: Request, preset: _Preset, estimators: Sequence[Variant]) -> Iterator[Cell]:
    for dataset, columns, flip in preset.pairs:
        problem = Problem(PAIRS, {"dataset": dataset, "columns": columns, "flip": flip})
        for cell in plan_cells(request, _PAIRS, [problem], estimators, [_PAIR_ROWS], preset.seeds):
            yield replace(cell, task=f"{dataset}-pairs")
