"""What happens to a cell on a Dask worker.

It runs in a child process, as it does locally: a thread can be neither timed out nor kept to one core. The scheduler
imports this module too, so it must not import torch.
"""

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
from depbench.harness.fingerprint import fingerprint
from depbench.harness.workers import DIED, Worker, without_result

_IDLE_LIMIT = 600.0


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
        self.folder = TemporaryDirectory(prefix="depbench-")
        self.worker = Worker(self.folder.name)
        self.idle_since = float("inf")

    def close(self) -> None:
        self.worker.close()
        self.folder.cleanup()


_lock = threading.Lock()
_slots: dict[tuple[str, int], _Slot] = {}
_ended: set[str] = set()


def attempt(cell: Cell, code: str, job: Job) -> tuple[Cell, dict[str, Any]]:
    """The cell, and its result with this machine's provenance.

    Raises:
        InputError: This machine's code is not ``code``, or it lacks the cell's device.
    """
    # Dask's nanny starts a worker as a daemon, which may have no children lest they outlive it. Ours leave with it.
    multiprocessing.current_process().daemon = False
    with _lock:
        if job.run in _ended:
            return cell, without_result("failed", "The run was interrupted.")
        for name in [name for name, slot in _slots.items() if time.monotonic() - slot.idle_since > _IDLE_LIMIT]:
            _slots.pop(name).close()  # A run that was killed could not release its own.
        if (name := (job.run, threading.get_ident())) not in _slots:
            _slots[name] = _Slot()
        slot = _slots[name]
        slot.idle_since = float("inf")
        for relative, source in job.sources.items():
            if not (path := Path(slot.folder.name, relative)).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source)
    try:
        here = cell if _shares_disk(job) else replace(cell, checkpoint=None)
        result = slot.worker.run(here, job.timeout, partial(_origin, cell, code))
    finally:
        slot.idle_since = time.monotonic()
    if result["notes"] == [DIED]:
        time.sleep(2)  # A batch system that ends a job signals this process too. Then Dask reruns the cell elsewhere.
    return cell, result


def release(run: str) -> None:
    """End a run's processes, in the middle of a cell if need be."""
    with _lock:
        _ended.add(run)
        for name in [name for name in _slots if name[0] == run]:
            _slots.pop(name).close()


def _shares_disk(job: Job) -> bool:
    with suppress(OSError):
        return Path(job.marker).read_bytes() == job.run.encode()
    return False


def _origin(cell: Cell, code: str) -> dict[str, Any]:
    """Called in the process that will run the cell."""
    if (found := fingerprint(cell.modules)) != code:
        raise InputError(
            f"A Dask worker has other code for {cell.method} than this machine (fingerprint {found}, not {code}). "
            "Install the same depbench, on the same Python, on every worker."
        )
    return _provenance(cell.device)


@cache
def _provenance(device: str) -> dict[str, Any]:
    try:
        load("depbench.core.devices:check_device")(device)
    except InputError as error:
        raise InputError(f"On a Dask worker: {error}") from error
    return load("depbench.harness.provenance:provenance")(device)
