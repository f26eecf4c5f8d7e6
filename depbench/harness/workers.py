"""Worker processes that can fail, hang or die without taking any other cell with them."""

import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend.utils import kill_process_tree

from depbench.harness.cells import Cell
from depbench.harness.execution import Result, execute, without_result

DIED = "The worker process died: a crash, an exit, or too little memory."
INTERRUPTED = "The run was interrupted."

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)

# How often each side looks up from waiting: the parent at the clock, and the child at whether the parent lives.
_POLL_SECONDS = 0.5

# How torch words a fault of the device or its libraries.
_DEVICE_FAULT = re.compile(r"CUDA|CUBLAS|CUSOLVER|cuDNN|AcceleratorError")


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

    def run(self, cell: Cell, timeout: float, first: Callable[[], dict[str, Any]] | None = None) -> Result:
        """The cell's result, joined with what ``first`` returns in the same process before it."""
        found: dict[str, Any] = {}
        try:
            child = self._started()
            found = child.call(first or dict)  # This waits for start-up too, which is not charged to the cell.
            result = child.call(partial(execute, cell), timeout)
        except TimeoutError:
            self._stop()
            return without_result("failed", f"Timed out after {timeout:g} seconds.") | found
        except (EOFError, ConnectionError):
            self._stop()
            return without_result("failed", INTERRUPTED if self._closed else DIED) | found
        if _may_have_spoilt_the_device(cell, result):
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


def _may_have_spoilt_the_device(cell: Cell, result: Result) -> bool:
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
    import_module("depbench.core.inputs")  # It brings torch and pandas, whose seconds must not count against a timeout.
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_answer(pipe.recv()))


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
