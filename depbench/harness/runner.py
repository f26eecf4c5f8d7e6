"""Running a plan: skip what is stored, spread the rest over workers, store each cell as it ends."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue

from joblib import Parallel, delayed

from depbench.harness.cells import Cell, Plan
from depbench.harness.fingerprint import fingerprint
from depbench.harness.provenance import provenance
from depbench.harness.store import FORMAT_VERSION, Record, Store
from depbench.harness.workers import Worker


@dataclass(frozen=True)
class Backlog:
    """``cells`` of ``total`` are still to run; ``stale`` of them have a record that other code made.

    Up to ``later`` more follow in a second stage.
    """

    cells: Sequence[Cell]
    stale: int
    total: int
    later: int


def code_of(cell: Cell) -> str:
    return fingerprint((cell.runner.partition(":")[0], *cell.code))


def backlog(plan: Plan, store: Store) -> Backlog:
    """Failures are retried, and so are skips: what was missing may since have been installed."""
    stored = store.records()
    done = {key: record["code"] for key, record in stored.items() if record["status"] == "ok"}
    cells = [cell for cell in plan.cells if done.get(cell.key) != code_of(cell)]
    later = plan.sequel.count if plan.sequel else 0
    return Backlog(cells, sum(cell.key in done for cell in cells), len(plan.cells), later)


def with_sequel(plan: Plan, store: Store) -> Plan:
    """The plan with its second stage, chosen from those of its cells that have finished."""
    if plan.sequel is None:
        return plan
    stored, unfinished = store.records(), {cell.key for cell in backlog(plan, store).cells}
    finished = [stored[cell.key] for cell in plan.cells if cell.key not in unfinished]
    return replace(plan, cells=[*plan.cells, *plan.sequel.choose(finished)], sequel=None)


def run(
    plan: Plan,
    store: Store,
    jobs: int = 1,
    on_start: Callable[[Backlog], object] = lambda _: None,
    on_record: Callable[[Record], object] = lambda _: None,
) -> None:
    """Bring the store up to date with the plan. ``on_start`` is called for each stage."""
    workers = [Worker() for _ in range(1 if plan.alone else jobs)]  # Each starts its process at its first cell.

    def run_stage(stage: Plan, tried: Sequence[Cell]) -> None:
        waiting, keys = backlog(stage, store), {cell.key for cell in tried}
        waiting = replace(waiting, cells=[cell for cell in waiting.cells if cell.key not in keys])
        store.begin(plan.suite, plan.preset, {cell.key: code_of(cell) for cell in stage.cells}, waiting.later)
        on_start(waiting)
        cells = [replace(cell, checkpoint=str(store.checkpoint(cell.key, code_of(cell)))) for cell in waiting.cells]
        for record in _records(plan, cells, workers[: len(cells)]):
            store.add(record)
            on_record(record)

    with store.locked():
        try:
            run_stage(plan, ())
            if plan.sequel is not None:
                run_stage(with_sequel(plan, store), plan.cells)
        finally:
            for worker in workers:
                worker.close()
        store.pack()


def _records(plan: Plan, cells: Sequence[Cell], workers: Sequence[Worker]) -> Iterator[Record]:
    if not cells:
        return
    origins = {device: provenance(device) for device in {cell.device for cell in cells}}
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(cell: Cell) -> Record:
        worker = idle.get()
        try:
            result = worker.run(cell, plan.timeout)
            if plan.alone:
                worker.stop()
        finally:
            idle.put(worker)
        names = ("suite", "task", "method", "params", "seed", "device", "key")
        identity = {name: getattr(cell, name) for name in names}
        return {"format": FORMAT_VERSION, **identity, **result, "code": code_of(cell), **origins[cell.device]}

    # Mixing cheap and costly cells keeps the time left honest.
    order = random.Random(0).sample(list(cells), len(cells))
    # The threads only wait: each drives one worker process.
    parallel = Parallel(len(workers), backend="threading", batch_size=1, return_as="generator_unordered")
    yield from parallel(delayed(attempt)(cell) for cell in order)
