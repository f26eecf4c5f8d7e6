"""What happens to a cell on a Dask worker.

It runs in a child process, as it does locally: a thread can be neither timed out nor kept to one core. The scheduler
imports this module too, so it must not import torch.
"""

import math
import multiprocessing
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from depbench.core.errors import InputError
from depbench.core.options import load
from depbench.harness.cells import Cell
from depbench.harness.execution import Result, without_result
from depbench.harness.fingerprint import fingerprint
from depbench.harness.workers import DIED, INTERRUPTED, Worker

# A run that was killed cannot release its processes. One that has had no cell for this long is taken for such.
_IDLE_SECONDS = 600.0

# A batch system that ends a job signals the child first. This is long enough for the Dask worker's signal to follow.
_SIGNAL_SECONDS = 2.0


@dataclass(frozen=True)
class Job:
    """What the cells of one stage share.

    Attributes:
        run: The run's random name.
        marker: A file in the result folder that holds that name. A worker that can read it shares the disk.
        sources: The user's own modules, by their path below ``sys.path``.
    """

    run: str
    timeout: float
    marker: str
    sources: Mapping[str, bytes]


class _Slot:
    """The process of one run on one Dask thread. A new run gets a new one, which reads the code afresh."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="depbench-")
        self.worker = Worker(self._folder.name)
        self.idle_since = math.inf

    def receive(self, sources: Mapping[str, bytes]) -> None:
        """Put the user's modules where the process finds them."""
        for relative, source in sources.items():
            path = Path(self._folder.name, relative)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source)

    def close(self) -> None:
        self.worker.close()
        self._folder.cleanup()


_lock = threading.Lock()
_slots: dict[tuple[str, int], _Slot] = {}  # By run and thread.
_ended_runs: set[str] = set()


def attempt(cell: Cell, code: str, job: Job) -> tuple[Cell, Result]:
    """The cell, and its result with this machine's provenance.

    Raises:
        InputError: This machine's code is not ``code``, or it lacks the cell's device.
    """
    # Dask's nanny starts a worker as a daemon, which may have no children lest they outlive it. Ours leave with it.
    multiprocessing.current_process().daemon = False
    slot = _claim_slot(job)
    if slot is None:
        return cell, without_result("failed", INTERRUPTED)
    try:
        local_cell = cell if _shares_disk(job) else replace(cell, checkpoint=None)
        result = slot.worker.run(local_cell, job.timeout, partial(_origin, cell, code))
    finally:
        slot.idle_since = time.monotonic()
    if result["notes"] == [DIED]:
        time.sleep(_SIGNAL_SECONDS)  # If this worker is ending too, Dask should rerun the cell elsewhere.
    return cell, result


def _claim_slot(job: Job) -> _Slot | None:
    """This thread's slot for the run, or None if the run has ended."""
    with _lock:
        if job.run in _ended_runs:
            return None
        for key, slot in list(_slots.items()):
            if time.monotonic() - slot.idle_since > _IDLE_SECONDS:
                _slots.pop(key).close()
        key = (job.run, threading.get_ident())
        if key not in _slots:
            _slots[key] = _Slot()
        slot = _slots[key]
        slot.idle_since = math.inf
        slot.receive(job.sources)
        return slot


def release(run: str) -> None:
    """End a run's processes, in the middle of a cell if need be."""
    with _lock:
        _ended_runs.add(run)
        for its_run, thread in list(_slots):
            if its_run == run:
                _slots.pop((run, thread)).close()


def _shares_disk(job: Job) -> bool:
    with suppress(OSError):
        return Path(job.marker).read_bytes() == job.run.encode()
    return False


def _origin(cell: Cell, code: str) -> dict[str, Any]:
    """Called in the process that will run the cell."""
    found = fingerprint(cell.loaded)
    if found != code:
        raise InputError(
            f"A Dask worker has other code for {cell.method} than this machine (fingerprint {found}, not {code}). "
            "Install the same depbench on every worker."
        )
    return _provenance(cell.device)


@cache
def _provenance(device: str) -> dict[str, Any]:
    """Both are loaded by name, since they import torch."""
    try:
        load("depbench.core.devices:check_device")(device)
    except InputError as error:
        raise InputError(f"On a Dask worker: {error}") from error
    return load("depbench.harness.provenance:provenance")(device)
