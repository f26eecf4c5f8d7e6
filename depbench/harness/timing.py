"""Clocks and gauges for cells."""

import ctypes
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import TypeVar

import torch

T = TypeVar("T")


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a worker does."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def timed(work: Callable[[], T], device: str) -> tuple[T, float]:
    """The result, and the seconds it took.

    On the CPU that is the process's own time: a worker has one thread, and its neighbours should not count.
    On CUDA it is the time between two events on an idle device, so it includes the host's share.
    """
    if device == "cpu":
        start = time.process_time()
        return work(), time.process_time() - start
    stream = torch.cuda.current_stream(device)
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize(device)
    before.record(stream)
    result = work()
    after.record(stream)
    after.synchronize()
    return result, before.elapsed_time(after) / 1000


def median_seconds(works: Sequence[Callable[[], object]], device: str, budget: float, most: int = 101) -> list[float]:
    """The median time of each, which must be warm. They take turns until each has had ``budget`` seconds."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(most):
        for work, own in zip(works, times, strict=True):
            if not own or sum(own) < budget:
                own.append(timed(work, device)[1])
    return [median(own) for own in times]


def host_waits(work: Callable[[], object]) -> int:
    """How often ``work`` makes the host wait for a CUDA device, as far as torch can tell."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def extra_megabytes(work: Callable[[], object], device: str) -> float | None:
    """The peak memory that ``work`` adds to what is in use now. None on a CPU without Linux's /proc."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    status = Path("/proc/self/status")
    if not status.exists():
        work()
        return None

    def read(name: str) -> int:
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith(name)) * 1024

    with suppress(OSError, AttributeError):  # Freed memory that glibc still holds could be reused unseen.
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):  # If the peak cannot be reset, the figure errs high.
        Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return max(0, read("VmHWM") - before) / 1e6
