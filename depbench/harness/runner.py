"""Running a plan: skip what is stored, spread the rest over workers, store each cell as it ends."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import SimpleQueue

from joblib import Parallel, delayed

from depbench.harness.cells import Cell, Plan
from depbench.harness.fingerprint import fingerprint
from depbench.harness.provenance import provenance
from depbench.harness.store import FORMAT_VERSION, Record, Store
from depbench.harness.workers import Worker


@dataclass(frozen=True)
class Backlog:
    """``cells`` are still to run; ``stale`` of them have a record that other code made."""

    cells: Sequence[Cell]
    stale: int


def code_of(cell: Cell) -> str:
    return fingerprint((cell.runner.partition(":")[0], *cell.code))


def backlog(plan: Plan, store: Store) -> Backlog:
    """Failures are retried, and so are skips: what was missing may since have been installed."""
    stored = store.records()
    done = {key: record["code"] for key, record in stored.items() if record["status"] == "ok"}
    cells = [cell for cell in plan.cells if done.get(cell.key) != code_of(cell)]
    return Backlog(cells, sum(cell.key in done for cell in cells))


def run(
    plan: Plan,
    store: Store,
    jobs: int = 1,
    on_start: Callable[[Backlog], object] = lambda _: None,
    on_record: Callable[[Record], object] = lambda _: None,
) -> None:
    """Bring the store up to date with the plan."""
    with store.locked():
        waiting = backlog(plan, store)
        store.begin(plan.suite, plan.preset, {cell.key: code_of(cell) for cell in plan.cells})
        on_start(waiting)
        workers = [Worker() for _ in range(1 if plan.alone else min(jobs, len(waiting.cells)))]
        try:
            for record in _records(plan, waiting.cells, workers):
                store.add(record)
                on_record(record)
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

    order = random.Random(0).sample(
        list(cells), len(cells)
    )  # Mixing cheap and costly cells keeps the time left honest.
    # The threads only wait: each drives one worker process.
    parallel = Parallel(len(workers), backend="threading", batch_size=1, return_as="generator_unordered")
    yield from parallel(delayed(attempt)(cell) for cell in order)
