"""What ``scripts/gpu-report`` does: check a device against the CPU, and time both, each within a deadline.

It needs neither typer nor matplotlib, and leaves few files, since it runs on borrowed machines.
"""

import json
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from depbench.agreement.plan import agreement_plan
from depbench.core.devices import is_cpu
from depbench.harness import runner
from depbench.harness.cells import Cell, Plan
from depbench.harness.store import Record, Store
from depbench.suites.registry import plan
from depbench.suites.selection import Request
from depbench.suites.timing.plan import BATCH, ROWS

TESTS_FILE = "tests.jsonl"

_MOST_WORKERS = 8  # Each holds a CUDA context, and they share the one device's time.
_CELL_TIMEOUT = 300.0  # Long enough to compile a penalty. A cell that hangs still leaves time for others.

# The order in which cells are timed, by the parameters that they have. The rest follow, from small to large.
_MOST_VALUABLE: tuple[dict[str, object], ...] = (
    {"work": "floor"},
    {"work": "penalty", "size": BATCH, "dtype": "float32"},
    {"work": "estimate", "size": ROWS, "dim": 1, "dtype": "float64"},
    {"work": "penalty", "size": 10 * BATCH},
    {"work": "loop", "mode": "eager"},
    {"work": "loop", "mode": "declared"},
    {"work": "stack"},
    {"work": "step", "style": "light"},
    {"work": "estimate", "size": 10 * ROWS, "dim": 1},
    {"work": "loop"},
    {"work": "estimate", "size": ROWS, "dtype": "float64"},
    {"work": "duel"},
)


@dataclass(frozen=True)
class Order:
    """What was asked for. ``methods`` are names and ``module:name`` paths; empty means all."""

    folder: Path
    device: str
    preset: str
    methods: Sequence[str]


class _OutOfTime(BaseException):
    """Raised wherever the main thread is. It is no ``Exception``, which the harness might handle."""


def run_tests(order: Order, deadline: float) -> bool:
    """Add a line to tests.jsonl as each comparison ends. True if all of them were made, and none failed."""
    work = agreement_plan(order.device, order.preset, order.methods)
    order.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch, (order.folder / TESTS_FILE).open("w") as log:

        def keep(record: Record) -> None:
            print(json.dumps(record), file=log, flush=True)

        counts = _run(work, Store(Path(scratch)), min(_MOST_WORKERS, joblib.cpu_count()), deadline, keep)
    left = len(work.cells) - counts.total()
    _say(f"tests: {_summary(counts, left)}. The records are in {order.folder / TESTS_FILE}.")
    return counts["ok"] > 0 and counts["failed"] == 0 and left == 0


def run_timing(order: Order, deadline: float) -> bool:
    """Time as many cells as the deadline allows, in a result folder. True if some were timed, and none failed."""
    work = plan(Request("timing", order.preset, order.device, order.methods))
    on_host = plan(Request("timing", order.preset, "cpu", order.methods))
    cells = timing_order(work.cells, on_host.cells)
    store = Store(order.folder)
    # Packed at once, so that a folder cut off at any moment is two files, and not one for each cell.
    _run(replace(work, cells=cells, timeout=_CELL_TIMEOUT, ordered=True), store, 1, deadline, lambda _: store.pack())
    if not store.has_manifest():
        _say("timing: the deadline came before the first cell.")
        return False
    held = store.load()
    counts = Counter(record["status"] for record in held.records)
    _say(f"timing: {_summary(counts, held.missing + held.stale)}. The same command runs any that are left.")
    _say(f"For a report: depbench merge results/timing {order.folder} --out FOLDER")
    return counts["ok"] > 0 and counts["failed"] == 0


def _rank(cell: Cell) -> tuple[int, int]:
    for place, wanted in enumerate(_MOST_VALUABLE):
        if wanted.items() <= cell.params.items():
            return place, 0
    return len(_MOST_VALUABLE), cell.params.get("size", 0)


def timing_order(cells: Sequence[Cell], on_host: Sequence[Cell]) -> list[Cell]:
    """The most valuable first. A GPU's cell is followed by the same on its host, so that a run cut short has pairs.

    Work that only a GPU is given, and so is not among ``on_host``, has no pair.
    """
    host_keys = {cell.key for cell in on_host}
    paired = []
    for cell in sorted(cells, key=_rank):
        paired.append(cell)
        twin = replace(cell, device="cpu")
        if not is_cpu(cell.device) and twin.key in host_keys:
            paired.append(twin)
    return paired


def _run(work: Plan, store: Store, jobs: int, deadline: float, keep: Callable[[Record], object]) -> Counter[str]:
    """How many cells ended in each status before the deadline."""
    counts: Counter[str] = Counter()

    def on_record(record: Record) -> None:
        keep(record)
        counts[record["status"]] += 1
        _say(_line(record))

    try:
        with _until(deadline):
            runner.run(work, store, jobs, on_record=on_record)
    except _OutOfTime:
        _say("The deadline has come.")
    return counts


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    """The deadline is a reading of ``time.monotonic``."""

    def give_up(*_: object) -> None:
        raise _OutOfTime

    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise _OutOfTime
    before = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _line(record: Record) -> str:
    plain = [f"{name}={value}" for name, value in record["params"].items() if not isinstance(value, dict)]
    words = [
        f"{record['status']:7}",
        record["device"],
        record["suite"],
        record["method"],
        f"[{record['task']}]",
        *plain,
    ]
    if record["status"] != "ok":
        words += record["notes"]
    return " ".join(words)


def _summary(counts: Counter[str], left: int) -> str:
    return f"{counts['ok']} ok, {counts['skipped']} skipped, {counts['failed']} failed, {left} not run"


def _say(text: str) -> None:
    print(text, flush=True)  # At once: a job that is killed loses what Python holds back.
