"""What ``scripts/gpu-report`` does: time a device and check it against the CPU, in slots of limited time.

The job is one queue of cells, with the most useful first:

1. The times of the five core methods on the device, the comparisons with baselines, and the core methods on the host.
2. A check of every method on one problem.
3. The other times, each on the device and then on the host; and the other checks.
4. Whatever needs compiling.

A slot works through the queue until its deadline, and stores each record as its cell ends. The next slot goes on from
there, given either the earlier slots' folders or the ``Position`` that the last one printed. A cell that ended, even by
timing out, is never run again by a later slot.

It runs on borrowed machines, so it needs neither typer nor matplotlib, and leaves few files.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import joblib

from depbench.core.errors import InputError
from depbench.harness import runner
from depbench.harness.cells import Cell, Plan
from depbench.harness.formats import parse_record
from depbench.harness.merge import DEVICE_TESTS, merge
from depbench.harness.provenance import MACHINE_VARIABLE, machine_name
from depbench.harness.store import Record, Store
from depbench.harness.workers import TIMED_OUT, Pool, without_result
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.timing.baselines import COMPARISONS
from depbench.suites.timing.plan import BATCH, ROWS

CORE_METHODS = ("hsic", "chi2-kde", "echo", "chi2-quad", "chi2-mc")

# The usual workloads, which the core methods get before anything else, and the other methods next.
_USUAL: tuple[dict[str, object], ...] = (
    {"work": "estimate", "size": ROWS, "dim": 1, "dtype": "float64"},
    {"work": "penalty", "size": BATCH, "dtype": "float32"},
)
# The order of timing, by a cell's params. The rest follow, from small to large.
_TIMING_ORDER: tuple[dict[str, object], ...] = (
    *_USUAL,
    {"work": "estimate", "size": ROWS, "dtype": "float64"},
    {"work": "penalty", "size": 10 * BATCH},
    {"work": "loop"},
    {"work": "stack"},
    {"work": "step", "style": "light"},
    {"work": "estimate", "size": 10 * ROWS, "dim": 1},
)

_MAX_WORKERS = 8  # Each holds a CUDA context, and they share the one device's time.
_TIMEOUT = 120.0  # Twice what the slowest timing cell takes on a CPU.
_LONG_TIMEOUT = 240.0  # For cells that share the device, or compile.


@dataclass(frozen=True)
class Stage:
    """Cells that run alike.

    Attributes:
        part: ``"timing"``, whose cells run one at a time, or ``"tests"``.
        timeout: Seconds after which a cell counts as hung.
    """

    part: str
    cells: Sequence[Cell]
    timeout: float = _TIMEOUT


def stages(device: str, preset: str, methods: Sequence[str], checks: Sequence[Sequence[Cell]]) -> list[Stage]:
    """The whole queue.

    Args:
        methods: Names and ``module:name`` paths to keep to. Empty means all.
        checks: The comparisons with the CPU, in three rounds, of which the last compiles.
    """
    on_device = sorted(plan(Request("timing", preset, device, methods)).cells, key=_timing_rank)
    host_keys = {cell.key for cell in plan(Request("timing", preset, "cpu", methods)).cells}

    def on_host(cell: Cell) -> list[Cell]:
        """The same work on the CPU, unless only a GPU is given it."""
        twin = replace(cell, device="cpu")
        return [twin] if twin.key != cell.key and twin.key in host_keys else []

    def in_pairs(cells: Sequence[Cell]) -> list[Cell]:
        return [each for cell in cells for each in (cell, *on_host(cell))]

    core = [cell for cell in on_device if _is_core(cell, preset)]
    comparisons = [cell for cell in on_device if cell.task in COMPARISONS and COMPARISONS[cell.task].runs_on_cuda]
    compiled = [cell for cell in on_device if cell.params.get("mode") == "compiled"]
    others = [cell for cell in on_device if cell not in (*core, *comparisons, *compiled)]
    first = [*core, *comparisons]
    first_checks, other_checks, compiled_checks = checks
    return [
        Stage("timing", first + [twin for cell in first for twin in on_host(cell)]),
        Stage("tests", first_checks, _LONG_TIMEOUT),
        Stage("timing", in_pairs(others)),
        Stage("tests", other_checks, _LONG_TIMEOUT),
        Stage("tests", compiled_checks, _LONG_TIMEOUT),
        Stage("timing", in_pairs(compiled), _LONG_TIMEOUT),
    ]


def _is_core(cell: Cell, preset: str) -> bool:
    """A core method's usual workload. The smoke preset has one size, which is not the usual one."""
    if cell.method not in CORE_METHODS or cell.params["work"] not in ("estimate", "penalty"):
        return False
    return preset == "smoke" or any(usual.items() <= cell.params.items() for usual in _USUAL)


def _timing_rank(cell: Cell) -> tuple[int, int, bool]:
    for place, wanted in enumerate(_TIMING_ORDER):
        if wanted.items() <= cell.params.items():
            return place, 0, cell.method not in CORE_METHODS
    return len(_TIMING_ORDER), cell.params.get("size", 0), cell.method not in CORE_METHODS


class Position(NamedTuple):
    """All that a slot needs to know of the earlier ones, as text that fits on a command line.

    Attributes:
        done: How many cells at the head of the queue have ended.
        machine: The name of the first slot's machine. Later slots take it, so that their times make one column.
        hung: The places in the queue of the cells that timed out.

    Example:
        >>> Position.parse("57:3f9a1c:12,40")
        Position(done=57, machine='3f9a1c', hung=(12, 40))
    """

    done: int = 0
    machine: str = ""
    hung: tuple[int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Position":
        done, _, rest = text.partition(":")
        machine, _, hung = rest.partition(":")
        numbers = [done, *filter(None, hung.split(","))]
        if not all(number.isdecimal() for number in numbers):
            raise InputError(f"--start takes the position that the last slot printed, and {text!r} is none.")
        return cls(int(done), machine, tuple(map(int, numbers[1:])))

    def __str__(self) -> str:
        return f"{self.done}:{self.machine}:{','.join(map(str, self.hung))}".rstrip(":")


class Slot:
    """One stretch of the job, with one output folder.

    Args:
        earlier: Folders of earlier slots. Their records are copied here, so the last slot's folder holds all.
        start: Where the last slot stopped, if its folder is not at hand.
    """

    def __init__(
        self, queue: Sequence[Stage], preset: str, folder: Path, earlier: Sequence[Path], start: Position
    ) -> None:
        self._stages = queue
        self._preset = preset
        self._cells = [cell for stage in queue for cell in stage.cells]
        if start.done > len(self._cells) or any(place >= len(self._cells) for place in start.hung):
            raise InputError(f"--start {start} is beyond these {len(self._cells)} cells. Use the last slot's options.")
        self._store = Store(folder)
        for each in earlier:
            if Store(each).manifest().suite != "timing":
                raise InputError(f"--after takes the folders of earlier slots, and {each} is none.")
        if earlier:
            merge([Store(each) for each in earlier], self._store)
        self._environment = runner.Environment()
        self._records = self._current_records()
        self._hung = [self._cells[place] for place in start.hung]
        self._hung += [cell for cell in self._cells if _timed_out(self._records.get(cell.key))]
        self._ended_elsewhere = {cell.key for cell in (*self._cells[: start.done], *self._hung)}
        names = [start.machine, *(record["hardware"].get("id") for record in self._records.values())]
        os.environ[MACHINE_VARIABLE] = next(filter(None, names), machine_name())

    def _current_records(self) -> dict[str, Record]:
        """By key, those in the folder that are not stale, whatever their status."""
        tests = self._store.folder / DEVICE_TESTS
        lines = tests.read_bytes().splitlines() if tests.exists() else []
        stored = [*self._store.every(), *(parse_record(line, self._store.folder) for line in reversed(lines))]
        cells = {cell.key: cell for cell in self._cells}
        current: dict[str, Record] = {}
        for record in filter(None, stored):  # A line that a kill cut short is None.
            if record["key"] in cells and not self._environment.change_since(record, cells[record["key"]]):
                current.setdefault(record["key"], record)
        return current

    def run(self, deadline: float, max_timeout: float) -> None:
        """Work until the queue is empty, or ``time.monotonic`` reaches the deadline.

        The slot's first cell may outlast the deadline, up to its timeout. Otherwise a hung cell on a machine that is
        slow to start would be cut off unrecorded in every slot.
        """
        ended_before = len(self._records)
        began_in_time = time.monotonic() < deadline

        def should_stop() -> bool:
            awaits_first_cell = began_in_time and len(self._records) == ended_before
            return time.monotonic() >= deadline and not awaits_first_cell

        timed = [cell for stage in self._stages if stage.part == "timing" for cell in self._waiting(stage)]
        timing = Plan("timing", self._preset, timed, alone=True)
        with self._store.locked():
            # As in a merged folder, this slot adds its cells to those of the earlier ones.
            manifest = runner.manifest_of(timing, runner.backlog(timing, self._store, self._environment))
            self._store.begin(replace(manifest, merged=True))
            for stage in self._stages:
                workers = 1 if stage.part == "timing" else min(_MAX_WORKERS, joblib.cpu_count())
                with closing(Pool(workers)) as pool:
                    for cell, result in pool.results(self._to_run(stage), min(stage.timeout, max_timeout), should_stop):
                        if stage.part == "tests":  # They read only compilers' caches, which the next machine lacks.
                            result.pop("files", None)
                        self._keep(stage, cell, self._environment.record(cell, result))

    def _waiting(self, stage: Stage) -> list[Cell]:
        return [cell for cell in stage.cells if not self._has_ended(cell)]

    def _has_ended(self, cell: Cell) -> bool:
        return cell.key in self._records or cell.key in self._ended_elsewhere

    def _to_run(self, stage: Stage) -> Iterator[Cell]:
        """Lazily, so that a hang spares the cells that would only repeat it."""
        for cell in self._waiting(stage):
            if any(_would_hang_too(cell, hung) for hung in self._hung):
                skip = without_result("skipped", f"Not tried: {cell.method} timed out on work that was no larger.")
                self._keep(stage, cell, self._environment.record(cell, skip))
            else:
                yield cell

    def _keep(self, stage: Stage, cell: Cell, record: Record) -> None:
        if stage.part == "timing":
            self._store.add(record)
            self._store.pack()  # At once, so that a folder cut off at any moment holds a few files, not one a cell.
        else:
            with (self._store.folder / DEVICE_TESTS).open("a") as log:
                print(json.dumps(record), file=log)
        self._records[cell.key] = record
        if _timed_out(record):
            self._hung.append(cell)
        print(f"{_describe(record)} (next: --start {self.position()})", flush=True)

    def position(self) -> Position:
        done = next((place for place, cell in enumerate(self._cells) if not self._has_ended(cell)), len(self._cells))
        hung_keys = {cell.key for cell in self._hung}
        hung = tuple(place for place, cell in enumerate(self._cells) if cell.key in hung_keys)
        return Position(done, machine_name(), hung)

    def counts(self, part: str) -> Counter[str]:
        """Of a part's cells: how many in the folder have each status, and how many are ``"not run"`` by any slot."""
        cells = [cell for stage in self._stages if stage.part == part for cell in stage.cells]
        counts = Counter(self._records[cell.key]["status"] for cell in cells if cell.key in self._records)
        counts["not run"] = sum(not self._has_ended(cell) for cell in cells)
        return counts


def _timed_out(record: Record | None) -> bool:
    return record is not None and record["status"] == "failed" and record["notes"][0].startswith(TIMED_OUT)


def _would_hang_too(cell: Cell, hung: Cell) -> bool:
    """The same method in the same role on the same device, at the same size or a larger one."""
    is_alike = (cell.method, cell.code, cell.device) == (hung.method, hung.code, hung.device)
    return is_alike and cell.params.get("size", 0) >= hung.params.get("size", 0)


def _describe(record: Record) -> str:
    words = [f"{record['status']:7}", record["device"], record["suite"], record["method"], f"[{record['task']}]"]
    words += [f"{name}={value}" for name, value in record["params"].items() if not isinstance(value, dict)]
    if record["status"] != "ok":
        words += record["notes"]
    return " ".join(words)
