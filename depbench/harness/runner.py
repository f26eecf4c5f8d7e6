"""Running a plan: skip what is stored, spread the rest over workers, store each cell as it ends."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue

from joblib import Parallel, delayed

from depbench.core.errors import InputError
from depbench.harness.cells import Cell, Plan
from depbench.harness.cluster import Cluster
from depbench.harness.execution import Result
from depbench.harness.fingerprint import fingerprint
from depbench.harness.formats import FORMAT_VERSION
from depbench.harness.manifest import Record, machine_id
from depbench.harness.provenance import hardware, provenance, settings
from depbench.harness.stacks import Stack, stacked, unstacked
from depbench.harness.store import Store
from depbench.harness.workers import Worker

# What a record repeats of its cell.
_IDENTITY = ("suite", "kind", "task", "method", "params", "seed", "device", "key")


@dataclass(frozen=True)
class Backlog:
    """What is left of a plan.

    Attributes:
        cells: Those still to run.
        stale: How many of them have a record that other code made.
        total: How many cells the plan has.
        later: The most that a second stage will add.
        damaged: Where the folder has records that cannot be read. Their cells count as not run.
    """

    cells: Sequence[Cell]
    stale: int
    total: int
    later: int
    damaged: Sequence[str] = ()


def run(
    plan: Plan,
    store: Store,
    jobs: int = 1,
    on_start: Callable[[Backlog], object] = lambda _: None,
    on_record: Callable[[Record], object] = lambda _: None,
    cluster: Cluster | None = None,
) -> None:
    """Bring the store up to date with the plan.

    Args:
        jobs: How many worker processes to use on this machine.
        on_start: Called as each stage begins.
        on_record: Called with each record, once it is stored. If it raises, the run stops.
        cluster: Run the cells there, and not on this machine.
    """
    if cluster is not None:
        check_for_cluster(plan)
    local = _LocalWorkers(1 if plan.alone else jobs)

    def run_stage(stage: Plan, waiting: Backlog) -> None:
        _begin(stage, store, waiting.later)
        on_start(waiting)
        cells = _ready_to_run(stage, waiting.cells, store)
        if not cells:
            return
        if cluster is None:
            results = local.results(cells, plan.timeout)
        else:
            results = cluster.results(cells, plan.timeout, store.folder)
        for ran, found in results:
            for cell, result in unstacked(ran, found):
                record = _record(cell, result)
                store.add(record)
                on_record(record)
            if isinstance(ran, Stack) and found["status"] == "ok":
                store.checkpoint(ran.key, code_of(ran)).unlink(missing_ok=True)

    with store.locked(), closing(local):
        run_stage(plan, backlog(plan, store))
        if plan.sequel is not None:
            whole = with_sequel(plan, store)
            run_stage(whole, _not_yet_tried(backlog(whole, store), plan.cells))
        store.pack()


def code_of(cell: Cell) -> str:
    """The fingerprint of the code that would run the cell now."""
    return fingerprint(cell.loaded)


def backlog(plan: Plan, store: Store) -> Backlog:
    """Failures are retried, and so are skips: what was missing may since have been installed."""
    stored = _results(plan, store)
    cells = [cell for cell in plan.cells if code_of(cell) not in stored.get(cell.key, ())]
    stale = sum(cell.key in stored for cell in cells)
    later = plan.sequel.count if plan.sequel else 0
    return Backlog(cells, stale, len(plan.cells), later, store.damaged())


def with_sequel(plan: Plan, store: Store) -> Plan:
    """The plan with its second stage, chosen from those of its cells that have finished."""
    if plan.sequel is None:
        return plan
    stored = _results(plan, store)
    finished = []
    for cell in plan.cells:
        record = stored.get(cell.key, {}).get(code_of(cell))
        if record is not None:
            finished.append(record)
    return replace(plan, cells=[*plan.cells, *plan.sequel.choose(finished)], sequel=None)


def check_for_cluster(plan: Plan) -> None:
    if plan.alone:
        raise InputError(
            f"The suite {plan.suite} needs a machine to itself, which a Dask worker cannot promise. Run it on each "
            "machine without --scheduler, and join the folders with `depbench merge`."
        )


def _results(plan: Plan, store: Store) -> dict[str, dict[str, Record]]:
    """The finished records by key and code. Another machine's timing is no result for this one."""
    results = [record for record in store.every() if record["status"] == "ok"]
    if plan.alone:
        here = [hardware(device) for device in {cell.device for cell in plan.cells}]
        results = [record for record in results if record["hardware"] in here]
    found: dict[str, dict[str, Record]] = {}
    for record in results:
        found.setdefault(record["key"], {}).setdefault(record["code"], record)
    return found


def _not_yet_tried(waiting: Backlog, tried: Sequence[Cell]) -> Backlog:
    """A cell that failed in the first stage is not tried again in the second."""
    keys = {cell.key for cell in tried}
    return replace(waiting, cells=[cell for cell in waiting.cells if cell.key not in keys])


def _begin(stage: Plan, store: Store, later: int) -> None:
    """Write down which records the report will cover."""
    machines: dict[str, dict[str, str]] = defaultdict(dict)
    if stage.alone:
        for cell in stage.cells:
            machines[machine_id(hardware(cell.device))][cell.key] = code_of(cell)
    codes = {cell.key: code_of(cell) for cell in stage.cells}
    store.begin(stage.suite, stage.preset, codes, later, dict(machines), stage.aliases)


def _ready_to_run(stage: Plan, cells: Sequence[Cell], store: Store) -> list[Cell]:
    """The cells in their running order, stacked where they can be, each with its checkpoint's path.

    They go seed by seed, so that an interrupted run holds whole paired repeats. Within a seed, mixing cheap and costly
    cells keeps the time left honest.
    """
    if not stage.ordered:
        shuffled = random.Random(0).sample(cells, len(cells))
        cells = sorted(shuffled, key=lambda cell: cell.seed)
    return [replace(cell, checkpoint=str(store.checkpoint(cell.key, code_of(cell)))) for cell in stacked(cells)]


def _record(cell: Cell, result: Result) -> Record:
    identity = {name: getattr(cell, name) for name in _IDENTITY}
    return {"format": FORMAT_VERSION, **identity, **result, "code": code_of(cell)}


class _LocalWorkers:
    """Worker processes on this machine. Each starts at its first cell."""

    def __init__(self, count: int) -> None:
        self._workers = [Worker() for _ in range(count)]

    def results(self, cells: Sequence[Cell], timeout: float) -> Iterator[tuple[Cell, Result]]:
        """Each cell with its result and provenance, as it ends. Earlier cells start first."""
        origins = {device: provenance(device) for device in {cell.device for cell in cells}}
        needed = self._workers[: len(cells)]
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in needed:
            idle.put(worker)

        def attempt(cell: Cell) -> tuple[Cell, Result]:
            worker = idle.get()
            try:
                # The worker reports its own settings, since this process may have turned TF32 on.
                return cell, origins[cell.device] | worker.run(cell, timeout, partial(settings, cell.device))
            finally:
                idle.put(worker)

        # The threads only wait: each drives one worker process.
        parallel = Parallel(len(needed), backend="threading", batch_size=1, return_as="generator_unordered")
        yield from parallel(delayed(attempt)(cell) for cell in cells)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
