"""Several result folders of one suite as one. Every record is kept, and each that the report leaves out is named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path

from depbench.core.errors import InputError
from depbench.core.files import write_atomically
from depbench.harness.manifest import Manifest, Record
from depbench.harness.store import Store

# Where scripts/gpu-report keeps its comparisons of a device with the CPU, one record a line.
DEVICE_TESTS = "tests.jsonl"


def merge(sources: Sequence[Store], target: Store) -> list[str]:
    """Add every record of the sources to what the target holds. The sources are only read.

    Returns:
        A line for each result that a folder's own report used, and that the merged report leaves out.
    """
    # Bad input is refused here, before the target's folder is made.
    manifest = _joint_manifest(sources)
    records = list(chain.from_iterable(source.every() for source in sources))
    with target.locked():
        stores = [target, *sources] if target.has_manifest() else sources
        manifest = _joint_manifest(stores)
        used_before = {store.folder: store.load().records for store in stores}
        target.absorb(manifest, records)
        _join_device_tests(sources, target)
    return list(_conflicts(used_before, manifest, target.load().records))


def _join_device_tests(sources: Sequence[Store], target: Store) -> None:
    paths = [store.folder / DEVICE_TESTS for store in (target, *sources)]
    lines = [line for path in paths if path.exists() for line in path.read_bytes().splitlines()]
    if lines:
        write_atomically(paths[0], b"".join(line + b"\n" for line in dict.fromkeys(lines)))


def _conflicts(used_before: dict[Path, list[Record]], manifest: Manifest, used: Sequence[Record]) -> Iterator[str]:
    """A repeat that differs from the record in use only in its times is no conflict, except in a timing suite."""
    names = _short_names(list(used_before))
    used_by_key = defaultdict(list)
    for record in used:
        used_by_key[record["key"]].append(record)
    for folder, records in used_before.items():
        for record in records:
            others = used_by_key[record["key"]]
            if record["status"] != "ok" or record in others:
                continue
            if manifest.machines:
                others = [other for other in others if other["hardware"] == record["hardware"]]
            if not others or others[0]["code"] != record["code"] or manifest.is_outdated(record):
                yield f"{_cell_name(record)} of {names[folder]}: stale beside another folder's records."
            elif difference := _difference(record, others[0], with_times=bool(manifest.machines)):
                yield f"{_cell_name(record)} of {names[folder]}: {difference}."


def _difference(record: Record, used: Record, with_times: bool) -> str | None:
    for name in record["metrics"] | used["metrics"]:
        values = record["metrics"].get(name), used["metrics"].get(name)
        if values[0] != values[1] and (with_times or "seconds" not in name):
            return f"its {name} is {values[0]}, and the report uses {values[1]}"
    return None


def _short_names(folders: Sequence[Path]) -> dict[Path, str]:
    """Each folder's own name, with its parent's where two have the same. A whole path must not be stored."""
    whole = {folder: folder.resolve() for folder in folders}
    parts = 1 if len({path.name for path in whole.values()}) == len(whole) else 2
    return {folder: "/".join(path.parts[-parts:]) for folder, path in whole.items()}


def _cell_name(record: Record) -> str:
    return f"{record['method']} on {record['task']}, seed {record['seed']} (key {record['key']})"


def _joint_manifest(stores: Sequence[Store]) -> Manifest:
    manifests = [store.manifest() for store in stores]
    _check_alike(stores, "suite", [manifest.suite for manifest in manifests])
    is_timed = any(manifest.machines for manifest in manifests)
    if not is_timed:  # A report would pool the presets' cells, which differ in their budgets.
        _check_alike(stores, "preset", [manifest.preset for manifest in manifests])
    joined = reduce(Manifest.joined, manifests)
    return replace(joined, later=_cells_still_owed(manifests), merged=True)


def _check_alike(stores: Sequence[Store], what: str, values: Sequence[str]) -> None:
    for store, value in zip(stores, values, strict=True):
        if value != values[0]:
            raise InputError(
                f"{stores[0].folder} holds the {what} {values[0]!r}, and {store.folder} holds {value!r}. "
                f"Only results of one {what} can be merged."
            )


def _cells_still_owed(manifests: Sequence[Manifest]) -> int:
    """A second stage is still owed unless another folder has been through it for the same cells."""
    finished = [manifest for manifest in manifests if not manifest.later]
    owed = 0
    for manifest in manifests:
        if not any(manifest.cells.keys() <= other.cells.keys() for other in finished):
            owed = max(owed, manifest.later)
    return owed
