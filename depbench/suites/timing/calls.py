"""Timing one estimate, or one step of a penalty. On CUDA each result is checked against the CPU in float64."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from statistics import median
from typing import Any

import torch
from torch import Tensor

from depbench.core.devices import check_dtype
from depbench.core.results import Estimate
from depbench.downstream.training import seeded
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import extra_megabytes, host_waits, median_seconds, timed
from depbench.tasks.registry import task

_CHECKED_ROWS = 16384  # Beyond this, the CPU's answer would take far longer than the cell.
# An iterative fit may stop elsewhere after a difference in rounding. A penalty is one pass, from the same state.
_ESTIMATE_TOLERANCE, _PENALTY_TOLERANCE = 0.05, {"float32": 0.01, "float64": 1e-6}


class DisagreementError(ArithmeticError):
    """Two computations of one quantity differ."""


def relative_error(found: Any, reference: Any, tolerance: float, what: str) -> float:
    """Raises if it is beyond the tolerance."""
    first, second = (torch.as_tensor(each, dtype=torch.float64).detach().cpu() for each in (found, reference))
    error = float((first - second).norm() / second.norm().clamp(min=1e-300))
    if not error <= tolerance:
        raise DisagreementError(f"{what}: the relative error is {error:.2g}, and at most {tolerance:g} is allowed.")
    return error


def _call(method: str, access: str, dim: int, size: int, dtype: str, device: str) -> Callable[[], Estimate]:
    problem = task("gaussian", dim=dim, rho=0.5)
    if access == "known":
        options: dict[str, Any] = {"nodes" if method == "chi2-quad" else "samples": size}
        return lambda: estimate(method, problem, device=device, dtype=dtype, **options)
    x, y = (torch.as_tensor(side, device=device) for side in problem.sample(size, seed=0))
    return lambda: estimate(method, x, y, dtype=dtype)


@cache
def _warm(method: str, access: str, dim: int, dtype: str, device: str) -> None:
    with suppress(Exception):  # Only the real call may decide the cell's status.
        _call(method, access, dim, 300, dtype, device)()


@cache
def _on_cpu(method: str, access: str, dim: int, size: int) -> float:
    return _call(method, access, dim, size, "float64", "cpu")().value


def time_estimate(cell: Cell) -> Outcome:
    """The whole call, input checks and diagnostics included. A slow one is timed once."""
    access, dim, size, dtype = (cell.params[name] for name in ("access", "dim", "size", "dtype"))
    _warm(cell.method, access, dim, dtype, cell.device)
    call, first = _call(cell.method, access, dim, size, dtype, cell.device), []
    memory = extra_megabytes(lambda: first.append(timed(call, cell.device)), cell.device)
    (result, seconds), budget = first[0], cell.params.get("seconds_each", 0.4)
    if seconds < budget:
        seconds = median_seconds([call], cell.device, budget)[0]
    metrics = {"estimate": result.value, "seconds": seconds} | ({} if memory is None else {"extra_mb": memory})
    if cell.device != "cpu" and size <= _CHECKED_ROWS:
        reference = _on_cpu(cell.method, access, dim, size)
        metrics["error_against_cpu"] = relative_error(result.value, reference, _ESTIMATE_TOLERANCE, "Against the CPU")
    return Outcome(metrics, labels={"measure": result.measure})


def _batch(size: int, dim: int, dtype: torch.dtype, device: str) -> tuple[Tensor, Tensor]:
    """A score with a binary group, as in fairness; or two codes, as in DSF and DIVA."""
    code, s = (torch.as_tensor(side, dtype=dtype, device=device) for side in task("gaussian", dim=dim).sample(size, 0))
    return code.requires_grad_(), s > 0 if dim == 1 else s.requires_grad_()


def _value_and_gradient(penalty: Penalty, code: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    value = penalty(code, s)
    return value, torch.autograd.grad(value, [side for side in (code, s) if side.requires_grad])[0]


def time_penalty(cell: Cell) -> Outcome:
    device, dtype = cell.device, check_dtype(cell.params["dtype"])
    code, s = _batch(cell.params["size"], cell.params["dim"], dtype, device)
    with seeded(0, "cpu"):
        penalty = registry.penalty(cell.method).to(device)
    inputs = [side for side in (code, s) if side.requires_grad]

    def step() -> None:
        penalty.update(code, s)
        _value_and_gradient(penalty, code, s)

    def parts() -> tuple[float, float, float]:
        fit = timed(lambda: penalty.update(code, s), device)[1]
        value, forward = timed(lambda: penalty(code, s), device)
        return fit, forward, timed(lambda: torch.autograd.grad(value, inputs), device)[1]

    step()
    memory, times = extra_megabytes(step, device), [parts()]
    while len(times) < 51 and sum(map(sum, times)) < cell.params.get("seconds_each", 0.15):
        times.append(parts())
    medians = [median(column) for column in zip(*times, strict=True)]
    metrics = dict(zip(("fit_seconds", "forward_seconds", "backward_seconds"), medians, strict=True))
    metrics |= {"seconds": sum(medians)} | ({} if memory is None else {"extra_mb": memory})
    if device != "cpu":
        metrics["host_waits"] = host_waits(step)
        if cell.params["size"] <= 1024:
            metrics["error_against_cpu"] = _penalty_error(penalty, code, s, _PENALTY_TOLERANCE[cell.params["dtype"]])
        penalty.validate = False
        metrics["host_waits_unvalidated"] = host_waits(step)
    return Outcome(metrics)


def _penalty_error(penalty: Penalty, code: Tensor, s: Tensor, tolerance: float) -> float:
    """The larger of the errors of the value and of the gradient."""
    on_cpu = [side.detach().cpu().double().requires_grad_() if side.requires_grad else side.cpu() for side in (code, s)]
    expected = _value_and_gradient(copy.deepcopy(penalty).cpu().double(), *on_cpu)
    pairs = zip(_value_and_gradient(penalty, code, s), expected, ("value", "gradient"), strict=True)
    return max(relative_error(found, wanted, tolerance, f"The {name} against the CPU") for found, wanted, name in pairs)
