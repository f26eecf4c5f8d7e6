"""Running a plan: skip the cells that have a current result, spread the rest over workers, store each as it ends.

A result is *current* if it was made by today's code, with today's versions of the libraries that the cell uses, from
data files that have not changed since. Any other is *stale*: its cell runs again, and it stays in the folder unused.
"""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from depbench.core.errors import InputError
from depbench.harness import files
from depbench.harness.cells import Cell, Plan
from depbench.harness.cluster import Cluster
from depbench.harness.fingerprint import covered_files, fingerprint
from depbench.harness.formats import FORMAT_VERSION
from depbench.harness.manifest import Manifest, Record, machine_id, origin_id
from depbench.harness.provenance import hardware, libraries_of, provenance, versions
from depbench.harness.stacks import Stack, stacked, unstacked
from depbench.harness.store import Store
from depbench.harness.workers import Pool, Result

# What a record repeats of its cell.
_IDENTITY = ("suite", "kind", "task", "method", "params", "seed", "device", "key")


def code_of(cell: Cell) -> str:
    """The fingerprint of the code that would run the cell now."""
    return fingerprint(cell.loaded)


class Environment:
    """The libraries and files that cells would run with now. It keeps its answers, so make one for each run.

    Args:
        cluster: Where the cells run, if not on this machine.
    """

    def __init__(self, cluster: Cluster | None = None) -> None:
        self._cluster = cluster
        self._made: set[tuple[str, str]] = set()
        self._libraries = cache(libraries_of)
        self._provenance = cache(provenance)
        self._versions = cache(self._find_versions)
        self._sources = cache(self._find_sources)
        self._files_are_unchanged = cache(self._check_files)

    def change_since(self, record: Record, cell: Cell) -> str | None:
        """What makes this record of the cell stale, as in ``"torch 2.11.0"``. None if it is current."""
        if record["code"] != code_of(cell):
            return "other code"
        if (record["key"], origin_id(record)) in self._made:  # Even if its files or libraries are out of sight here.
            return None
        changes = [_other_version(record["versions"], today) for today in self._versions(self._libraries(cell.loaded))]
        if all(changes):
            return changes[0]
        if "files" in record and not self._files_are_unchanged(json.dumps(record["files"]), cell.loaded):
            return "other data files"
        return None

    def record(self, cell: Cell, result: Result) -> Record:
        """The record of a cell that has ended. A result from a cluster brings its own provenance."""
        identity = {name: getattr(cell, name) for name in _IDENTITY}
        origin = {} if self._cluster else self._provenance(cell.device, self._libraries(cell.loaded))
        record = {"format": FORMAT_VERSION, **identity, **origin, **result, "code": code_of(cell)}
        checksums = record.pop("files", {})
        if checksums:
            record["files"] = files.listed(checksums, self._sources(cell.loaded))
        self._made.add((cell.key, origin_id(record)))
        paths = [*cell.files.values(), *checksums]
        return record | {
            "params": files.settings_without_folders(cell.params),
            "notes": [files.without_folders(note, paths) for note in result["notes"]],
        }

    def _find_versions(self, libraries: tuple[str, ...]) -> list[dict[str, str]]:
        """On each machine that may run a cell. Until a cluster has a worker, this machine stands in."""
        on_workers = self._cluster.versions(libraries) if self._cluster else []
        return on_workers or [versions(libraries)]

    def _find_sources(self, paths: tuple[str, ...]) -> list[Path]:
        return list(covered_files(paths).values())

    def _check_files(self, listing: str, paths: tuple[str, ...]) -> bool:
        return files.are_unchanged(json.loads(listing), self._sources(paths))


def _other_version(then: Mapping[str, str], today: Mapping[str, str]) -> str | None:
    """A library that was not installed then had no part in the record."""
    for name, version in today.items():
        if then.get(name, version) != version:
            return f"{name} {then[name]}"
    return None


@dataclass(frozen=True)
class Backlog:
    """What is left of a plan.

    Attributes:
        cells: Those still to run.
        stale: For each of them that has a stale result, what that was made with.
        total: How many cells the plan has.
        later: The most that a second stage will add.
        damaged: Where the folder has records that cannot be read. Their cells count as not run.
        finished: The current results of the other cells.
        outdated: As in ``Manifest``.
    """

    cells: Sequence[Cell]
    stale: Sequence[str]
    total: int
    later: int
    damaged: Sequence[str] = ()
    finished: Sequence[Record] = ()
    outdated: Mapping[str, Sequence[str]] = field(default_factory=dict)


def backlog(plan: Plan, store: Store, environment: Environment | None = None) -> Backlog:
    """Failures are retried, and so are skips: what was missing may since have been installed."""
    environment = environment or Environment()
    stored = _results_by_key(plan, store)
    cells = []
    finished = []
    stale: list[str] = []
    outdated = defaultdict(list)
    for cell in plan.cells:
        changes = [environment.change_since(record, cell) for record in stored[cell.key]]
        for record, change in zip(stored[cell.key], changes, strict=True):
            if change is not None and record["code"] == code_of(cell):
                outdated[cell.key].append(origin_id(record))
        if None in changes:
            finished.append(stored[cell.key][changes.index(None)])
        else:
            cells.append(cell)
            stale += filter(None, changes[:1])
    later = plan.sequel.count if plan.sequel else 0
    return Backlog(cells, stale, len(plan.cells), later, store.damaged(), finished, dict(outdated))


def _results_by_key(plan: Plan, store: Store) -> dict[str, list[Record]]:
    """Newest first. Another machine's timing is no result for this one."""
    results = [record for record in store.every() if record["status"] == "ok"]
    if plan.alone:
        here = [hardware(device) for device in {cell.device for cell in plan.cells}]
        results = [record for record in results if record["hardware"] in here]
    by_key = defaultdict(list)
    for record in results:
        by_key[record["key"]].append(record)
    return by_key


def with_sequel(plan: Plan, finished: Sequence[Record]) -> Plan:
    """The plan with its second stage, chosen from the results of its first."""
    if plan.sequel is None:
        return plan
    return replace(plan, cells=[*plan.cells, *plan.sequel.choose(finished)], sequel=None)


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
    environment = Environment(cluster)
    pool = Pool(1 if plan.alone else jobs)

    def run_stage(stage: Plan, waiting: Backlog) -> None:
        store.begin(manifest_of(stage, waiting))
        on_start(waiting)
        cells = _ready_to_run(stage, waiting.cells, store)
        results = cluster.results(cells, plan.timeout, store.folder) if cluster else pool.results(cells, plan.timeout)
        for ran, found in results:
            for cell, result in unstacked(ran, found):
                record = environment.record(cell, result)
                store.add(record)
                on_record(record)
            if isinstance(ran, Stack) and found["status"] == "ok":
                store.checkpoint(ran.key, code_of(ran)).unlink(missing_ok=True)
        if waiting.outdated:  # A new record may have the origin of an outdated one.
            store.begin(manifest_of(stage, backlog(stage, store, environment)))

    with store.locked(), closing(pool):
        run_stage(plan, backlog(plan, store, environment))
        if plan.sequel is not None:
            whole = with_sequel(plan, backlog(plan, store, environment).finished)
            run_stage(whole, _not_yet_tried(backlog(whole, store, environment), plan.cells))
        store.pack()


def check_for_cluster(plan: Plan) -> None:
    if plan.alone:
        raise InputError(
            f"The suite {plan.suite} needs a machine to itself, which a Dask worker cannot promise. Run it on each "
            "machine without --scheduler, and join the folders with `depbench merge`."
        )


def _not_yet_tried(waiting: Backlog, tried: Sequence[Cell]) -> Backlog:
    """A cell that failed in the first stage is not tried again in the second."""
    keys = {cell.key for cell in tried}
    return replace(waiting, cells=[cell for cell in waiting.cells if cell.key not in keys])


def manifest_of(stage: Plan, waiting: Backlog) -> Manifest:
    """Which records the report will cover."""
    codes = {cell.key: code_of(cell) for cell in stage.cells}
    machines: dict[str, dict[str, str]] = defaultdict(dict)
    if stage.alone:
        machine_of = {device: machine_id(hardware(device)) for device in {cell.device for cell in stage.cells}}
        for cell in stage.cells:
            machines[machine_of[cell.device]][cell.key] = codes[cell.key]
    aliases = [replace(alias, options=files.settings_without_folders(alias.options)) for alias in stage.aliases]
    return Manifest(
        stage.suite, stage.preset, codes, waiting.later, dict(machines), aliases=aliases, outdated=waiting.outdated
    )


def _ready_to_run(stage: Plan, cells: Sequence[Cell], store: Store) -> list[Cell]:
    """The cells in their running order, stacked where they can be, each with its checkpoint's path.

    They go seed by seed, so that an interrupted run holds whole paired repeats. Within a seed, mixing cheap and costly
    cells keeps the time left honest.
    """
    if not stage.ordered:
        shuffled = random.Random(0).sample(cells, len(cells))
        cells = sorted(shuffled, key=lambda cell: cell.seed)
    return [replace(cell, checkpoint=str(store.checkpoint(cell.key, code_of(cell)))) for cell in stacked(cells)]
