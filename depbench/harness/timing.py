"""Clocks and memory gauges for cells."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")


def timed(work: Callable[[], T], device: str) -> tuple[T, float]:
    """The result, and the seconds it took.

    On the CPU that is the process's own time: a worker has one thread, and its neighbours should not count.
    On CUDA it is wall time between synchronisations.
    """
    if device == "cpu":
        start = time.process_time()
        return work(), time.process_time() - start
    torch.cuda.synchronize(device)
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize(device)
    return result, time.perf_counter() - start


def extra_megabytes(work: Callable[[], object], device: str) -> float | None:
    """The peak memory that ``work`` adds to what is in use now. None on a CPU without Linux's /proc."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    status = Path("/proc/self/status")
    if not status.exists():
        return None

    def read(name: str) -> int:
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith(name)) * 1024

    with suppress(OSError):  # If the peak cannot be reset, the figure errs high.
        Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return (read("VmHWM") - before) / 1e6
