"""What the timing cells measure besides their time: memory, and how a GPU's time divides between it and the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import busy_seconds, extra_megabytes
from depbench.harness.workers import Worker

# A longer call may launch more kernels than the profiler's buffers hold, and the rest would go uncounted.
_LONGEST_PROFILED = 5.0
_PROFILER_TIMEOUT = 60.0


def memory_of(work: Callable[[], object], device: str) -> dict[str, float]:
    """The metric ``extra_mb``, where the system can tell it."""
    megabytes = extra_megabytes(work, device)
    if megabytes is None:
        return {}
    return {"extra_mb": megabytes}


def profiled(work: Callable[[], object], device: str) -> Outcome:
    """What a ``profile`` runner returns for work that is warm."""
    return Outcome({"device_seconds": busy_seconds(work, device)})


def with_device_share(outcome: Outcome, cell: Cell, profile: Callable[[Cell], Outcome]) -> Outcome:
    """Split ``seconds`` into ``device_seconds``, when kernels run, and ``host_seconds``, when they wait to be launched.

    ``profile`` repeats the cell's work in a second process, since the profiler leaves its own process slower for good.
    If it fails, the cell keeps its time and says why.
    """
    seconds = outcome.metrics["seconds"]
    if seconds > _LONGEST_PROFILED:
        return outcome
    result = _profiler().run(replace(cell, runner=f"{profile.__module__}:{profile.__name__}"), _PROFILER_TIMEOUT)
    if result["status"] != "ok":
        return replace(outcome, notes=[f"The device's own time is missing. {result['notes'][0]}"])
    busy = result["metrics"]["device_seconds"]
    if busy <= 0:
        return replace(outcome, notes=["The device's own time is missing. The profiler saw no kernel."])
    shares = {"device_seconds": busy, "host_seconds": max(0.0, seconds - busy)}
    return replace(outcome, metrics={**outcome.metrics, **shares})


@cache
def _profiler() -> Worker:
    """It serves all of this process's cells, and ends with it."""
    return Worker()
