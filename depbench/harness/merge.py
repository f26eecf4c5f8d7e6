"""Several result folders of one suite as one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from depbench.core.errors import InputError
from depbench.harness.manifest import Manifest
from depbench.harness.store import Record, Store


def merge(sources: Sequence[Store], target: Store) -> None:
    """Add every record of the sources to what the target holds. The sources are only read."""
    _combine(sources)  # Bad input is refused before the target's folder is made.
    with target.locked():
        manifest, records = _combine([target, *sources] if target.has_manifest() else sources)
        target.absorb(manifest, records)


def _combine(stores: Sequence[Store]) -> tuple[Manifest, list[Record]]:
    manifests, records = [store.manifest() for store in stores], [store.every() for store in stores]
    first = manifests[0]
    is_timed = first.suite == "timing" or any(manifest.machines for manifest in manifests)
    for store, manifest in zip(stores, manifests, strict=True):
        # Elsewhere a report would pool the presets' cells, which differ in their budgets.
        for name in ("suite",) if is_timed else ("suite", "preset"):
            if (ours := getattr(first, name)) != (theirs := getattr(manifest, name)):
                raise InputError(
                    f"{stores[0].folder} holds the {name} {ours!r}, and {store.folder} holds {theirs!r}. "
                    f"Only results of one {name} can be merged."
                )
    if is_timed:
        manifests = [manifest.by_machine(held) for manifest, held in zip(manifests, records, strict=True)]
    # A second stage is still owed unless another folder has been through it for the same cells.
    finished = [manifest.cells.keys() for manifest in manifests if not manifest.later]
    owed = [each.later for each in manifests if not any(each.cells.keys() <= keys for keys in finished)]
    joined = replace(reduce(Manifest.joined, manifests), later=max(owed, default=0), merged=True)
    return joined, [record for held in records for record in held]
