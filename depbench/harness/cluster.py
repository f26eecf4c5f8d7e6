"""Running cells on a Dask cluster. Results come back over the network, and are stored where the run began.

The first half of this module runs there, and the second on Dask's workers. Each cell runs in a child process, as it
does locally, since a thread can be neither timed out nor kept to one core. The scheduler imports this module too, so it
must not import torch.
"""

import asyncio
import logging
import math
import multiprocessing
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from depbench.core.errors import InputError
from depbench.core.files import write_atomically
from depbench.harness.cells import Cell
from depbench.harness.fingerprint import fingerprint, own_sources
from depbench.harness.provenance import libraries_of, provenance, versions
from depbench.harness.workers import DIED, INTERRUPTED, Result, Worker, without_result

# A scheduler that is up answers in well under this, even across a campus network.
CONNECT_SECONDS = 5.0

# A run that was killed cannot release its processes. One that has had no cell for this long is taken for such.
_IDLE_SECONDS = 600.0

# A batch system that ends a job signals the child first. This is long enough for the Dask worker's signal to follow.
_SIGNAL_SECONDS = 2.0


# The provenance of a cell whose machine never answered.
_NO_ORIGIN = {"versions": {}, "commit": None, "hardware": {"cpu": "unknown"}, "threads": 1}


class Cluster:
    """A connection to a Dask scheduler, for one run."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.run = uuid4().hex

    def threads(self) -> int:
        return sum(self.client.nthreads().values())

    def versions(self, libraries: Iterable[str]) -> list[dict[str, str]]:
        """The versions of these distributions on each worker that has joined."""
        with self._faults_explained():
            return list(self.client.run(versions, list(libraries)).values())

    def results(self, cells: Sequence[Cell], timeout: float, folder: Path) -> Iterator[tuple[Cell, Result]]:
        """Each cell with its result and provenance, as it ends. Earlier cells start first."""
        from distributed import as_completed

        marker = folder.absolute() / ".cluster"
        sources = own_sources(set(chain.from_iterable(cell.loaded for cell in cells)))
        job = _Job(self.run, timeout, str(marker), sources)
        write_atomically(marker, self.run.encode())
        queued = {}
        try:
            for place, cell in enumerate(cells):  # All at once, since workers may join at any time.
                work = partial(_attempt, cell, fingerprint(cell.loaded), job)
                with self._faults_explained():
                    queued[self.client.submit(work, key=f"depbench-{uuid4().hex}", priority=-place)] = cell
            for future in as_completed(list(queued), loop=self.client.loop):
                yield queued.pop(future), _NO_ORIGIN | self._result(future)
        finally:
            marker.unlink(missing_ok=True)
            for future in queued:
                future.release()

    def _result(self, future: Any) -> Result:
        from distributed import KilledWorker

        with self._faults_explained():
            try:
                return future.result()
            except KilledWorker:
                return without_result("failed", "Every Dask worker that took this cell died before it ended.")

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # A cell's own faults are in its result, so this one is the cluster's.
            if isinstance(error, CancelledError) or self.client.status != "running":
                raise InputError(
                    "The Dask scheduler was lost or restarted. Finished cells are stored; the same command resumes."
                ) from error
            raise InputError(
                f"Dask could not run a cell ({type(error).__name__}: {error}). The scheduler and every worker need "
                "the same depbench as this machine."
            ) from error


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """On leaving, this run's cells are stopped. The scheduler and its workers stay up."""
    client = _client(address)
    cluster = Cluster(client)
    try:
        yield cluster
    finally:
        if client.status == "running":
            with suppress(OSError, CancelledError):  # Dask cannot stop a running task, so the workers are told.
                client.run(_release, cluster.run, on_error="ignore", callback_timeout=CONNECT_SECONDS)
        else:  # Dask would log a traceback of its attempt to reconnect, above our own message.
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        client.close()


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In depbench's folder, run: pip install '.[cluster]'") from error
    if not address.strip():
        raise InputError("--scheduler is empty. Give an address such as tcp://HOST:8786.")
    try:
        with ThreadPoolExecutor(1) as thread:  # In a notebook, this thread already runs an event loop.
            thread.submit(asyncio.run, asyncio.wait_for(_greet(address), CONNECT_SECONDS)).result()
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # A bad address fails in many ways, by its scheme and by what listens there.
        reason = f"no answer in {CONNECT_SECONDS:g} seconds" if isinstance(error, TimeoutError) else error
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({reason}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error


async def _greet(address: str) -> None:
    """A client's own timeout does not cover a port that takes the connection and then says nothing."""
    from distributed import Security, rpc

    async with rpc(address, connection_args=Security().get_connection_args("client")) as remote:
        identity = await remote.identity()
    if identity["type"] != "Scheduler":
        raise ValueError(f"that is a {identity['type']}")


# On a Dask worker


@dataclass(frozen=True)
class _Job:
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


def _attempt(cell: Cell, code: str, job: _Job) -> Result:
    """The cell's result, with this machine's provenance.

    Raises:
        InputError: This machine's code is not ``code``, or it lacks the cell's device.
    """
    # Dask's nanny starts a worker as a daemon, which may have no children lest they outlive it. Ours leave with it.
    multiprocessing.current_process().daemon = False
    slot = _claim_slot(job)
    if slot is None:
        return without_result("failed", INTERRUPTED)
    try:
        local_cell = cell if _shares_disk(job) else replace(cell, checkpoint=None)
        result = slot.worker.run(local_cell, job.timeout, partial(_origin, cell, code))
    finally:
        slot.idle_since = time.monotonic()
    if result["notes"] == [DIED]:
        time.sleep(_SIGNAL_SECONDS)  # If this worker is ending too, Dask should rerun the cell elsewhere.
    return result


def _claim_slot(job: _Job) -> _Slot | None:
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


def _release(run: str) -> None:
    """End a run's processes, in the middle of a cell if need be."""
    with _lock:
        _ended_runs.add(run)
        for its_run, thread in list(_slots):
            if its_run == run:
                _slots.pop((run, thread)).close()


def _shares_disk(job: _Job) -> bool:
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
    return _provenance(cell.device, cell.loaded)


@cache
def _provenance(device: str, paths: tuple[str, ...]) -> dict[str, Any]:
    from depbench.core.devices import check_device  # It imports torch.

    try:
        check_device(device)
    except InputError as error:
        raise InputError(f"On a Dask worker: {error}") from error
    return provenance(device, libraries_of(paths))
