"""Several result folders of one suite as one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

from depbench.core.errors import InputError
from depbench.harness.manifest import Manifest
from depbench.harness.store import Store


def merge(sources: Sequence[Store], target: Store) -> None:
    """Add every record of the sources to what the target holds. The sources are only read."""
    # Bad input is refused here, before the target's folder is made.
    manifest = _joint_manifest(sources)
    records = list(chain.from_iterable(source.every() for source in sources))
    with target.locked():
        if target.has_manifest():
            manifest = _joint_manifest([target, *sources])
        target.absorb(manifest, records)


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
