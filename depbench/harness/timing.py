"""Measuring time and memory inside a cell, alike on a CPU and on a GPU.

A GPU runs behind the host, so its time is taken between two CUDA events. A CPU's is the process's own, which other
work on the machine does not add to.

Example:
    >>> total, seconds = timed(lambda: sum(range(1000)), "cpu")
    >>> total, seconds >= 0
    (499500, True)
"""

import ctypes
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from statistics import median
from typing import TypeVar

import torch

from depbench.core.devices import is_cpu

T = TypeVar("T")

# The quickest calls timed take a tenth of a millisecond. Windows and some sandboxes count a process's time in ticks of
# 10 to 16 milliseconds, and would read them as 0.
_MAX_TICK = 1e-4
_TICKS_TRIED = 3

_MEGABYTE = 1e6
_PROCESS = Path("/proc/self")
_RESET_PEAK = "5"  # Written to clear_refs, as proc(5) describes.


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a worker does."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def cpu_clock() -> Callable[[], float]:
    """The process's own time, which leaves out its neighbours; or the wall clock, where that one is too coarse."""
    tick = min(_next_tick(time.process_time) for _ in range(_TICKS_TRIED))
    if tick <= _MAX_TICK:
        return time.process_time
    return time.perf_counter


def _next_tick(clock: Callable[[], float]) -> float:
    """Measured, because ``time.get_clock_info`` gives the unit of the count and not its step."""
    start = now = clock()
    while now == start:
        now = clock()
    return now - start


def timed(work: Callable[[], T], device: str) -> tuple[T, float]:
    """The result, and the seconds it took.

    On the CPU that is by ``cpu_clock``. On CUDA it is the time between two events on that device, which is idle at the
    first: so it includes the host's share, which ``busy_seconds`` leaves out.
    """
    if is_cpu(device):
        clock = cpu_clock()
        start = clock()
        result = work()
        return result, clock() - start
    stream = torch.cuda.current_stream(device)
    before = torch.cuda.Event(enable_timing=True)
    after = torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize(device)
    before.record(stream)
    result = work()
    after.record(stream)
    after.synchronize()
    return result, before.elapsed_time(after) / 1000


def median_seconds(
    works: Sequence[Callable[[], object]], device: str, budget: float, max_repeats: int = 101
) -> list[float]:
    """The median time of each, which must be warm. They take turns until each has had ``budget`` seconds."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(max_repeats):
        for work, own in zip(works, times, strict=True):
            if not own or sum(own) < budget:
                own.append(timed(work, device)[1])
    return [median(own) for own in times]


def busy_seconds(work: Callable[[], object], device: str) -> float:
    """The time for which the device runs the kernels and copies of ``work``; on a CPU, torch's operators.

    Once the profiler has traced CUDA, every later launch in the process is slower. Time nothing there afterwards.
    """
    kind = torch.device(device).type.upper()
    _finish(device)
    with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, kind)]) as trace:
        work()
        _finish(device)
    assert trace.profiler is not None
    # The raw events: trace.events() takes a minute to build a tree of the many thousands that one fit launches.
    events = trace.profiler.kineto_results.events()
    on_device = [event for event in events if event.device_type().name == kind and not event.is_user_annotation()]
    return _covered((event.start_ns(), event.end_ns()) for event in on_device) / 1e9


def _finish(device: str) -> None:
    if not is_cpu(device):
        torch.cuda.synchronize(device)


def _covered(spans: Iterable[tuple[int, int]]) -> float:
    """The length of the union of intervals, since streams overlap and operators nest."""
    length = 0.0
    reached = -math.inf
    for start, end in sorted(spans):
        if end > reached:
            length += end - max(start, reached)
            reached = end
    return length


def host_waits(work: Callable[[], object]) -> int:
    """How often ``work`` makes the host wait for a CUDA device, as far as torch can tell."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def extra_megabytes(work: Callable[[], object], device: str) -> float | None:
    """The peak memory that ``work`` adds to what is in use now. None on a CPU whose system cannot reset its peak."""
    if not is_cpu(device):
        torch.cuda.synchronize(device)  # It also starts CUDA, before which there is no peak to reset.
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - allocated) / _MEGABYTE
    before = _reset_resident_peak()
    work()
    if before is None:
        return None
    return max(0, _resident_peak() - before) / _MEGABYTE


def _reset_resident_peak() -> int | None:
    """Lower the peak to what is resident now, and return that in bytes. Only Linux itself can."""
    if not (_PROCESS / "clear_refs").exists():
        return None
    with suppress(AttributeError):  # Freed memory that glibc still holds could be reused unseen.
        ctypes.CDLL(None).malloc_trim(0)
    try:
        (_PROCESS / "clear_refs").write_text(_RESET_PEAK)
        return _resident_peak()
    except (OSError, KeyError):
        return None


def _resident_peak() -> int:
    lines = (_PROCESS / "status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return 1024 * int(fields["VmHWM"].removesuffix("kB"))
