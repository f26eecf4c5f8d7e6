"""Running a plan: skip what is stored, spread the rest over workers, store each cell as it ends."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

from joblib import Parallel, delayed

from depbench.core.errors import InputError
from depbench.harness.cells import Cell, Plan
from depbench.harness.cluster import Cluster
from depbench.harness.fingerprint import fingerprint
from depbench.harness.formats import FORMAT_VERSION
from depbench.harness.manifest import machine_id
from depbench.harness.provenance import hardware, provenance
from depbench.harness.store import Record, Store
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
    return fingerprint(cell.modules)


def backlog(plan: Plan, store: Store) -> Backlog:
    """Failures are retried, and so are skips: what was missing may since have been installed."""
    stored = _results(plan, store)
    cells = [cell for cell in plan.cells if code_of(cell) not in stored.get(cell.key, ())]
    later = plan.sequel.count if plan.sequel else 0
    return Backlog(cells, sum(cell.key in stored for cell in cells), len(plan.cells), later)


def with_sequel(plan: Plan, store: Store) -> Plan:
    """The plan with its second stage, chosen from those of its cells that have finished."""
    if plan.sequel is None:
        return plan
    stored = _results(plan, store)
    finished = [record for cell in plan.cells if (record := stored.get(cell.key, {}).get(code_of(cell)))]
    return replace(plan, cells=[*plan.cells, *plan.sequel.choose(finished)], sequel=None)


def _results(plan: Plan, store: Store) -> dict[str, dict[str, Record]]:
    """The finished records by key and code. Another machine's timing is no result for this one."""
    here = [hardware(device) for device in {cell.device for cell in plan.cells}] if plan.alone else None
    found: dict[str, dict[str, Record]] = {}
    for record in store.every():
        if record["status"] == "ok" and (here is None or record["hardware"] in here):
            found.setdefault(record["key"], {}).setdefault(record["code"], record)
    return found


def _by_machine(cells: Sequence[Cell]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for cell in cells:
        found.setdefault(machine_id(hardware(cell.device)), {})[cell.key] = code_of(cell)
    return found


def running_order(cells: Sequence[Cell]) -> list[Cell]:
    """Seed by seed, so that an interrupted run holds whole paired repeats.

    Within a seed, mixing cheap and costly cells keeps the time left honest.
    """
    return sorted(random.Random(0).sample(list(cells), len(cells)), key=lambda cell: cell.seed)


def check_for_cluster(plan: Plan) -> None:
    if plan.alone:
        raise InputError(
            f"The suite {plan.suite} needs a machine to itself, which a Dask worker cannot promise. Run it on each "
            "machine without --scheduler, and join the folders with `depbench merge`."
        )


def run(
    plan: Plan,
    store: Store,
    jobs: int = 1,
    on_start: Callable[[Backlog], object] = lambda _: None,
    on_record: Callable[[Record], object] = lambda _: None,
    cluster: Cluster | None = None,
) -> None:
    """Bring the store up to date with the plan, on the cluster if there is one. ``on_start`` is called each stage."""
    if cluster is not None:
        check_for_cluster(plan)
    workers = [Worker() for _ in range(1 if plan.alone else jobs)]  # Each starts its process at its first cell.

    def run_stage(stage: Plan, tried: Sequence[Cell]) -> None:
        waiting, keys = backlog(stage, store), {cell.key for cell in tried}
        waiting = replace(waiting, cells=[cell for cell in waiting.cells if cell.key not in keys])
        code = {cell.key: code_of(cell) for cell in stage.cells}
        store.begin(plan.suite, plan.preset, code, waiting.later, _by_machine(stage.cells) if plan.alone else None)
        on_start(waiting)
        cells = [replace(cell, checkpoint=str(store.checkpoint(cell.key, code_of(cell)))) for cell in waiting.cells]
        if not (cells := cells if plan.ordered else running_order(cells)):
            return
        if cluster is None:
            results = _run_here(plan, cells, workers[: len(cells)])
        else:
            results = cluster.results(cells, plan.timeout, store.folder)
        for cell, result in results:
            names = ("suite", "kind", "task", "method", "params", "seed", "device", "key")
            identity = {name: getattr(cell, name) for name in names}
            store.add(record := {"format": FORMAT_VERSION, **identity, **result, "code": code_of(cell)})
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


def _run_here(plan: Plan, cells: Sequence[Cell], workers: Sequence[Worker]) -> Iterator[tuple[Cell, dict[str, Any]]]:
    origins = {device: provenance(device) for device in {cell.device for cell in cells}}
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(cell: Cell) -> tuple[Cell, dict[str, Any]]:
        worker = idle.get()
        try:
            result = worker.run(cell, plan.timeout)
        finally:
            idle.put(worker)
        return cell, result | origins[cell.device]

    # The threads only wait: each drives one worker process.
    parallel = Parallel(len(workers), backend="threading", batch_size=1, return_as="generator_unordered")
    yield from parallel(delayed(attempt)(cell) for cell in cells)
