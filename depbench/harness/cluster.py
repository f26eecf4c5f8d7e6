"""Running cells on a Dask cluster through joblib. Results come back over the network, and are stored here."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

from joblib import Parallel, delayed
from joblib.parallel import ParallelBackendBase

from depbench.core.errors import InputError
from depbench.core.writing import write_atomically
from depbench.harness import remote
from depbench.harness.cells import Cell
from depbench.harness.execution import Result, without_result
from depbench.harness.fingerprint import fingerprint, own_sources

# A scheduler that is up answers in well under this, even across a campus network.
CONNECT_SECONDS = 5.0

# The provenance of a cell whose machine never answered.
_NO_ORIGIN = {"versions": {}, "commit": None, "hardware": {"cpu": "unknown"}, "threads": 1}


class Cluster:
    """A connection to a Dask scheduler, for one run."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.run = uuid4().hex

    def threads(self) -> int:
        return sum(self.client.nthreads().values())

    def results(self, cells: Sequence[Cell], timeout: float, folder: Path) -> Iterator[tuple[Cell, Result]]:
        """Each cell with its result and provenance, as it ends. Earlier cells start first."""
        marker = folder.absolute() / ".cluster"
        sources = own_sources(set(chain.from_iterable(cell.loaded for cell in cells)))
        job = remote.Job(self.run, timeout, str(marker), sources)
        # All cells are queued at once, since workers may join at any time.
        parallel = Parallel(
            -1, backend=_Backend(self.client), batch_size=1, pre_dispatch="all", return_as="generator_unordered"
        )
        attempts = (delayed(remote.attempt)(cell, fingerprint(cell.loaded), job) for cell in cells)
        write_atomically(marker, self.run.encode())
        try:
            for cell, result in parallel(attempts):
                yield cell, _NO_ORIGIN | result
        finally:
            marker.unlink(missing_ok=True)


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
                client.run(remote.release, cluster.run, on_error="ignore", callback_timeout=CONNECT_SECONDS)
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

    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        identity = await peer.identity()
    if identity["type"] != "Scheduler":
        raise ValueError(f"that is a {identity['type']}")


class _Backend(ParallelBackendBase):
    """Takes the place of joblib's ``DaskDistributedBackend``, which three things rule out (as of joblib 1.6).

    - Its ``_collect`` calls back only for a task that succeeded. When Dask gives up on a cell that has killed its
      workers, a ``Parallel`` that returns a generator is never told, and waits for ever.
    - Its ``effective_n_jobs`` is the cluster's thread count. At 1, joblib runs the cells on this machine instead.
    - It gives every task the same priority, so the cells would not run seed by seed.
    """

    supports_retrieve_callback = True

    def __init__(self, client: Any) -> None:
        super().__init__(nesting_level=0)
        self._client = client
        self._pending: dict[str, tuple[Cell, Any]] = {}
        self._submitted = 0

    def effective_n_jobs(self, n_jobs: int) -> int:
        return 2  # Any number but 1 makes joblib submit. The scheduler decides how many run.

    def submit(self, func: Any, callback: Callable[[Any], object]) -> Any:
        _, arguments, _ = func.items[0]  # Each batch is one call of remote.attempt.
        cell = arguments[0]
        self._submitted += 1
        future = self._client.submit(func, key=f"depbench-{uuid4().hex}", priority=-self._submitted)
        self._pending[future.key] = cell, future
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Any) -> list[tuple[Cell, Result]]:
        from distributed import KilledWorker

        cell, _ = self._pending.pop(future.key)
        try:
            return future.result()
        except KilledWorker:
            return [(cell, without_result("failed", "Every Dask worker that took this cell died before it ended."))]
        except InputError:
            raise
        except Exception as error:  # A cell's own faults are in its result, so this one is the cluster's.
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise InputError(
                    "The Dask scheduler was lost or restarted. Finished cells are stored; the same command resumes."
                ) from error
            raise InputError(
                f"Dask could not run a cell ({type(error).__name__}: {error}). The scheduler and every worker need "
                "the same depbench as this machine."
            ) from error

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for _, future in list(self._pending.values()):
            future.release()
