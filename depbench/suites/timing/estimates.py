"""Timing one estimate. On a GPU its value is checked against the CPU's in float64."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from depbench.core.devices import is_cpu
from depbench.core.results import Estimate
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import median_seconds, timed
from depbench.suites.scoring import size_unit
from depbench.suites.timing.gauges import memory_of, profiled, with_device_share
from depbench.suites.timing.tolerance import FIT_TOLERANCE, relative_error
from depbench.tasks.registry import task

_CHECKED_ROWS = 16384  # Beyond this, the CPU's answer would take far longer than the cell.
_WARM_UP_ROWS = 300  # Enough to reach the fused kernels, which compile on first use.
_SECONDS_EACH = 0.4  # A quicker call is repeated until it has had this long.


def time_estimate(cell: Cell) -> Outcome:
    """The whole call, input checks and diagnostics included. A slow one is timed once."""
    call = _warm_call(cell)
    first: list[tuple[Estimate, float]] = []
    memory = memory_of(lambda: first.append(timed(call, cell.device)), cell.device)
    result, seconds = first[0]
    budget = cell.params.get("seconds_each", _SECONDS_EACH)
    if seconds < budget:
        seconds = median_seconds([call], cell.device, budget)[0]
    metrics = {"estimate": result.value, "seconds": seconds, **memory}
    labels = {"measure": result.measure, "size_unit": size_unit(registry.estimator(cell.method), cell.params["access"])}
    if is_cpu(cell.device):
        return Outcome(metrics, labels=labels)
    if cell.params["size"] <= _CHECKED_ROWS:
        reference = _on_cpu(cell.method, cell.params["access"], cell.params["dim"], cell.params["size"])
        metrics["error_against_cpu"] = relative_error(result.value, reference, FIT_TOLERANCE, "Against the CPU")
    return with_device_share(Outcome(metrics, labels=labels), cell, profile_estimate)


def profile_estimate(cell: Cell) -> Outcome:
    return profiled(_warm_call(cell), cell.device)


def _warm_call(cell: Cell) -> Callable[[], Estimate]:
    problem = (cell.method, cell.params["access"], cell.params["dim"])
    _warm_up(*problem, cell.params["dtype"], cell.device)
    return _call(*problem, cell.params["size"], cell.params["dtype"], cell.device)


@cache
def _warm_up(method: str, access: str, dim: int, dtype: str, device: str) -> None:
    with suppress(Exception):  # Only the real call may decide the cell's status.
        _call(method, access, dim, _WARM_UP_ROWS, dtype, device)()


@cache
def _on_cpu(method: str, access: str, dim: int, size: int) -> float:
    return _call(method, access, dim, size, "float64", "cpu")().value


def _call(method: str, access: str, dim: int, size: int, dtype: str, device: str) -> Callable[[], Estimate]:
    """``size`` counts rows or, with known conditionals, the method's draws or nodes."""
    problem = task("gaussian", dim=dim, rho=0.5)
    if access == "known":
        effort: dict[str, Any] = {str(registry.traits(method).draws_option): size}
        return partial(estimate, method, problem, device=device, dtype=dtype, **effort)
    x, y = (torch.as_tensor(side, device=device) for side in problem.sample(size, seed=0))
    return partial(estimate, method, x, y, dtype=dtype)
