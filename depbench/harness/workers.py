"""Worker processes that can fail, hang or die without taking any other cell with them."""

import math
import os
import signal
import threading
import time
import traceback
from concurrent.futures import TimeoutError as CellTimeout
from contextlib import suppress
from pathlib import Path
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness.cells import Cell

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Worker:
    """One spawned process with one thread. It has a pool to itself, so that a crash names its cell."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._pid: int | None = None
        self._closed = False

    def run(self, cell: Cell, timeout: float) -> dict[str, Any]:
        """The status, metrics, notes and data checksum of a cell."""
        try:
            if self._pool is None and not self._closed:
                self._pool = ProcessPoolExecutor(1, initializer=_prepare, initargs=(os.getpid(),), env=_ONE_THREAD)
                self._pid = self._pool.submit(os.getpid).result()  # Start-up is not charged to the cell.
            if self._closed:
                self.stop()
                return _without_result("failed", "The run was interrupted.")
            return self._pool.submit(_execute, cell).result(timeout)
        except CellTimeout:
            reason = f"Timed out after {timeout:g} seconds."
        except BrokenProcessPool:
            reason, self._pid = "The worker process died: a crash, an exit, or too little memory.", None
        self.stop()
        return _without_result("failed", reason)

    def stop(self) -> None:
        """End the process. The next cell gets a fresh one."""
        pool, pid, self._pool, self._pid = self._pool, self._pid, None, None
        if pid is not None:
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        if pool is not None:
            pool.shutdown(wait=True, kill_workers=pid is None)

    def close(self) -> None:
        self._closed = True
        self.stop()


def _prepare(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _execute(cell: Cell) -> dict[str, Any]:
    try:
        outcome = load(cell.runner)(cell)
        metrics = {name: float(value) for name, value in outcome.metrics.items()}
    except UnsupportedError as error:
        return _without_result("skipped", str(error))
    except BaseException as error:  # Even SystemExit is only this cell's failure.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return _without_result(
            "failed", f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
        )
    if undefined := [name for name, value in metrics.items() if math.isnan(value)]:
        return _without_result("failed", f"NaN in place of {', '.join(undefined)}.")
    # JSON has no infinity, and a truth may be infinite.
    stored = {name: value if math.isfinite(value) else str(value) for name, value in metrics.items()}
    result = {
        "metrics": stored,
        "labels": dict(outcome.labels),
        "notes": list(outcome.notes),
        "data": outcome.data,
    }
    return {"status": "ok", **result}


def _without_result(status: str, reason: str) -> dict[str, Any]:
    return {"status": status, "metrics": {}, "labels": {}, "notes": [reason], "data": None}
