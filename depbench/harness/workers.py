"""Running cells in worker processes that can fail, hang or die without taking any other cell with them.

``execute`` runs one cell in the calling process. A ``Worker`` has a child process do that, under a time limit, and a
``Pool`` keeps several workers busy.
"""

import json
import math
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend.utils import kill_process_tree

from depbench.core.errors import UnsupportedError
from depbench.core.options import load
from depbench.harness import files
from depbench.harness.cells import Cell, Outcome
from depbench.harness.fingerprint import own_packages
from depbench.harness.provenance import settings
from depbench.harness.stacks import Stack

# A record's status, metrics, labels, notes, data checksum and arrays.
Result = dict[str, Any]

# A true value, the end of an interval and a tail index may be infinite. In any other metric, that is a failure.
_MAY_BE_INFINITE = ("truth", "low", "high", "tail_index")

TIMED_OUT = "Timed out"
DIED = "The worker process died: a crash, an exit, or too little memory."
INTERRUPTED = "The run was interrupted."

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)

# How often each side looks up from waiting: the parent at the clock, and the child at whether the parent lives.
_POLL_SECONDS = 0.5

# Imports have this long on top of the timeout. Otherwise a fresh worker would be taken for a hung one.
_IMPORT_SECONDS = 300.0

# How torch words a fault of the device or its libraries.
_DEVICE_FAULT = re.compile(r"CUDA|CUBLAS|CUSOLVER|cuDNN|AcceleratorError")


def execute(cell: Cell) -> Result:
    """Run the cell. It never raises: a refusal gives a skip, and any other error a failure."""
    try:
        found = load(cell.runner)(cell)
        if isinstance(cell, Stack):
            return {"status": "ok", "notes": [], "members": [_as_result(outcome) for outcome in found]}
        return _as_result(found)
    except BaseException as error:  # Even SystemExit is only this cell's failure.
        return _as_result(error)


def _execute_timed(cell: Cell) -> Result:
    """With all the seconds that the cell ``elapsed``, for forecasts. The members of a stack share its time."""
    start = time.perf_counter()
    result = execute(cell)
    members = len(cell.members) if isinstance(cell, Stack) else 1
    return result | {"elapsed": round((time.perf_counter() - start) / members, 3)}


def without_result(status: str, reason: str) -> Result:
    return {"status": status, "metrics": {}, "labels": {}, "notes": [reason], "data": None}


def _as_result(outcome: Outcome | BaseException) -> Result:
    if isinstance(outcome, UnsupportedError):
        return without_result("skipped", str(outcome))
    if isinstance(outcome, BaseException):
        return without_result("failed", _describe(outcome))
    metrics = {name: float(value) for name, value in outcome.metrics.items()}
    undefined = [name for name, value in metrics.items() if math.isnan(value)]
    if undefined:
        return without_result("failed", f"NaN in place of {', '.join(undefined)}.")
    infinite = [name for name, value in metrics.items() if math.isinf(value) and name not in _MAY_BE_INFINITE]
    if infinite:
        return without_result("failed", f"Infinity in place of {', '.join(infinite)}.")
    result: Result = {
        "status": "ok",
        "metrics": {name: value if math.isfinite(value) else str(value) for name, value in metrics.items()},
        "labels": dict(outcome.labels),
        "notes": list(outcome.notes),
        "data": outcome.data,
    }
    if outcome.arrays:
        result["arrays"] = dict(outcome.arrays)
    json.dumps(result, allow_nan=False)  # What cannot be stored must fail this cell, and not the whole run.
    return result


def _describe(error: BaseException) -> str:
    """With the line that raised it, if it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


class Pool:
    """Workers on this machine. Each starts at its first cell."""

    def __init__(self, count: int) -> None:
        self._workers = [Worker() for _ in range(count)]
        self._threads = ThreadPoolExecutor(count)  # They only wait: each drives one worker process.

    def results(
        self, cells: Iterable[Cell], timeout: float, should_stop: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[Cell, Result]]:
        """Each cell with its result, as it ends. The next cell is taken from ``cells`` only once a worker is free.

        Args:
            timeout: Seconds after which a cell counts as hung.
            should_stop: Asked twice a second. Once it is true, the cells in flight are given up.
        """
        waiting = iter(cells)
        idle = list(self._workers)
        running: dict[Future[Result], tuple[Cell, Worker]] = {}
        while not should_stop():
            while idle and (cell := next(waiting, None)) is not None:
                worker = idle.pop()
                # The worker reports its own settings, since this process may have turned TF32 on.
                running[self._threads.submit(worker.run, cell, timeout, partial(settings, cell.device))] = cell, worker
            if not running:
                return
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                ended, worker = running.pop(future)
                idle.append(worker)
                yield ended, future.result()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait=False)


class Worker:
    """Runs cells one at a time in a process of its own, so that a crash names its cell.

    The process starts at the first cell, and is replaced after a cell that hangs, kills it, or faults on a GPU.

    Args:
        modules: A folder to look in for what cannot be imported otherwise.
    """

    def __init__(self, modules: str | None = None) -> None:
        self._modules = modules
        self._child: _Child | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, cell: Cell, timeout: float, first: Callable[[], dict[str, Any]] = dict) -> Result:
        """The cell's result, joined with what ``first`` returns in the same process before it.

        If the cell runs a user's code, its result also has ``files``: the checksum of each path that this has read.
        """
        found: dict[str, Any] = {}
        plug_ins = own_packages(cell.loaded)
        try:
            child = self._started()
            if plug_ins:
                child.call(partial(files.watch, cell))
            found = child.call(first)  # This waits for start-up too, which is not charged to the cell.
            child.call(partial(_import, cell.loaded), timeout + _IMPORT_SECONDS)
            result = child.call(partial(_execute_timed, cell), timeout)
            if plug_ins:
                result["files"] = child.call(partial(files.files_read, cell))
        except TimeoutError:
            self._stop()
            return without_result("failed", f"{TIMED_OUT} after {timeout:g} seconds.") | found
        except (EOFError, ConnectionError):
            self._stop()
            return without_result("failed", INTERRUPTED if self._closed else DIED) | found
        if _may_have_broken_the_device(cell, result):
            self._stop()
        return result | found

    def close(self) -> None:
        """Stop for good. It may be called while another thread waits in ``run``."""
        self._closed = True
        self._stop()

    def _started(self) -> "_Child":
        with self._lock:
            if self._closed:
                raise EOFError
            if self._child is None:
                self._child = _Child(self._modules)
            return self._child

    def _stop(self) -> None:
        with self._lock:
            if self._child is not None:
                self._child.kill()
                self._child = None


def _may_have_broken_the_device(cell: Cell, result: Result) -> bool:
    """After a CUDA fault, every later call in the process fails too. A method may have reworded the error."""
    if result["status"] != "failed":
        return False
    return cell.device.startswith("cuda") or bool(_DEVICE_FAULT.search(result["notes"][0]))


class _Child:
    """A fresh interpreter with one thread, which calls what it is sent.

    loky starts it, because loky does not run the user's script again in the child. loky's pool is not used: it restarts
    a process that grows by 300 MB, as any does that holds a data set or a CUDA context, and no option turns that off.
    """

    def __init__(self, modules: str | None) -> None:
        context = get_context("loky")
        self._pipe, far_end = context.Pipe()
        arguments = (far_end, os.getpid(), modules)
        self._process = context.Process(target=_serve, args=arguments, daemon=True, env=_ONE_THREAD)
        self._process.start()
        far_end.close()  # Now only the child holds it, so its death reads as the end of the pipe.

    def call(self, work: Callable[[], Any], timeout: float = float("inf")) -> Any:
        """What ``work`` returns or raises in the child. A hang raises TimeoutError, and a death EOFError."""
        self._pipe.send(work)
        deadline = time.monotonic() + timeout
        while not self._pipe.poll(min(timeout, _POLL_SECONDS)):
            if time.monotonic() > deadline:
                raise TimeoutError
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self) -> None:
        if self._process.is_alive():
            kill_process_tree(self._process)


def _serve(pipe: Connection, parent: int, modules: str | None) -> None:
    """The child's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    multiprocessing.current_process().daemon = False  # Or a user's estimator could start no processes.
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    if modules is not None:
        sys.path.append(modules)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_answer(pipe.recv()))


def _import(paths: Iterable[str]) -> None:
    with suppress(BaseException):  # The cell then meets the same error, and records it.
        for path in paths:
            load(path)


def _answer(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return error


def _leave_with(parent: int) -> None:
    """A parent that is killed cannot stop its children, and one of them may be in the middle of a long cell."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
