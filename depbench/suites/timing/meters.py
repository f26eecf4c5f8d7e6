"""What timing cells measure besides their time: memory, a GPU's share of the time, and the error against a reference.

A fast answer counts only if it is right, so a cell fails with ``DisagreementError`` if its value is off.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import busy_seconds, extra_megabytes
from depbench.harness.workers import Worker

# An iterative fit may stop elsewhere after a difference in rounding.
FIT_TOLERANCE = 0.05
# One pass from the same state, in this precision, against float64.
PASS_TOLERANCE = {"float32": 0.01, "float64": 1e-6}


WARM_UP_ROWS = 300  # Enough to reach the kernels that compile on first use.

# A longer call may launch more kernels than the profiler's buffers hold, and the rest would go uncounted.
_MAX_PROFILED_SECONDS = 5.0
_PROFILER_TIMEOUT = 60.0


class DisagreementError(ArithmeticError):
    """Two computations of one quantity differ."""


def relative_error(found: Any, reference: Any, tolerance: float, what: str) -> float:
    """‖found − reference‖ / ‖reference‖, for numbers or tensors on any device.

    Raises:
        DisagreementError: It is beyond the tolerance, or it is NaN.
    """
    found = torch.as_tensor(found, dtype=torch.float64).detach().cpu()
    reference = torch.as_tensor(reference, dtype=torch.float64).detach().cpu()
    scale = reference.norm().clamp(min=torch.finfo(torch.float64).tiny)
    error = float((found - reference).norm() / scale)
    if not error <= tolerance:
        raise DisagreementError(f"{what}: the relative error is {error:.2g}, and at most {tolerance:g} is allowed.")
    return error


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
    if seconds > _MAX_PROFILED_SECONDS:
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
