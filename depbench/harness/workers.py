"""Worker processes that can fail, hang or die without taking any other cell with them."""

import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import TimeoutError as CellTimeout
from importlib import import_module
from pathlib import Path
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor
from joblib.externals.loky.process_executor import ShutdownExecutorError

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Cell

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

DIED = "The worker process died: a crash, an exit, or too little memory."


class Worker:
    """One spawned process with one thread. It has a pool to itself, so that a crash names its cell.

    It looks in the folder ``modules`` for what it cannot import otherwise.
    """

    def __init__(self, modules: str | None = None) -> None:
        self._pool: Any = None
        self._closed = False
        self._modules = modules

    def run(self, cell: Cell, timeout: float, first: Callable[[], dict[str, Any]] | None = None) -> dict[str, Any]:
        """The status, metrics, notes and data checksum of a cell, and what ``first`` returns in the same process."""
        found: dict[str, Any] = {}
        try:
            if (pool := self._pool) is None and not self._closed:
                pool = self._pool = ProcessPoolExecutor(
                    1, initializer=_prepare, initargs=(os.getpid(), self._modules), env=_ONE_THREAD
                )
                pool.submit(int).result()  # Start-up is not charged to the cell.
            if not self._closed:
                found = pool.submit(first).result() if first else {}
                return pool.submit(_execute, cell).result(timeout) | found
            reason = "The run was interrupted."
        except ShutdownExecutorError:
            reason = "The run was interrupted."
        except CellTimeout:
            reason = f"Timed out after {timeout:g} seconds."
        except BrokenProcessPool:
            reason = DIED
        self.stop()
        return without_result("failed", reason) | found

    def stop(self) -> None:
        """End the process. The next cell gets a fresh one."""
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(kill_workers=True)

    def close(self) -> None:
        """Stop for good. It may be called while another thread waits in ``run``."""
        self._closed = True
        self.stop()


def _prepare(parent: int, modules: str | None) -> None:
    sys.path += [modules] if modules else []
    # With psutil installed, loky would take a cached data set for a leak, and restart the worker with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    import_module("depbench.core.inputs")  # It brings torch and pandas, whose seconds must not count against a timeout.


def _execute(cell: Cell) -> dict[str, Any]:
    try:
        outcome = load(cell.runner)(cell)
        metrics = {name: float(value) for name, value in outcome.metrics.items()}
    except UnsupportedError as error:
        return without_result("skipped", str(error))
    except BaseException as error:  # Even SystemExit is only this cell's failure.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return without_result("failed", f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})")
    if undefined := [name for name, value in metrics.items() if math.isnan(value)]:
        return without_result("failed", f"NaN in place of {', '.join(undefined)}.")
    # JSON has no infinity, and a truth may be infinite.
    stored = {name: value if math.isfinite(value) else str(value) for name, value in metrics.items()}
    result = {
        "metrics": stored,
        "labels": dict(outcome.labels),
        "notes": list(outcome.notes),
        "data": outcome.data,
    }
    return {"status": "ok", **result} | ({"arrays": dict(outcome.arrays)} if outcome.arrays else {})


def without_result(status: str, reason: str) -> dict[str, Any]:
    return {"status": status, "metrics": {}, "labels": {}, "notes": [reason], "data": None}
