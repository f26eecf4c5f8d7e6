"""Timing one step of a penalty, part by part. On a GPU it is checked against the CPU in float64."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import torch
from torch import Tensor

from depbench.core.devices import check_dtype, is_cpu
from depbench.downstream.training import seeded
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import host_waits, timed
from depbench.suites.timing.gauges import memory_of, profiled, with_device_share
from depbench.suites.timing.tolerance import PASS_TOLERANCE, relative_error
from depbench.tasks.registry import task

_CHECKED_ROWS = 1024  # Beyond this, the CPU's answer would take far longer than the cell.
_SECONDS_EACH = 0.15  # A step is repeated until it has had this long, or this many turns.
_MOST_TURNS = 51
_PARTS = ("fit_seconds", "forward_seconds", "backward_seconds")


@dataclass(frozen=True)
class Batch:
    """The arguments of a penalty. Each side of numbers takes a gradient."""

    code: Tensor
    s: Tensor
    z: Tensor | None = None
    weight: Tensor | None = None

    @property
    def arguments(self) -> dict[str, Tensor]:
        """Those that are given, since a user's penalty need not take the others."""
        return {name: side for name, side in (("z", self.z), ("weight", self.weight)) if side is not None}

    def to(self, device: str, dtype: torch.dtype) -> "Batch":
        """A copy on the device, with its numbers in this precision."""
        moved = {}
        for name, side in {"code": self.code, "s": self.s, **self.arguments}.items():
            moved[name] = side.detach().to(device, dtype if side.is_floating_point() else side.dtype, copy=True)
        for name in ("code", "s"):
            moved[name].requires_grad_(moved[name].is_floating_point())
        return replace(self, **moved)

    def update(self, penalty: Penalty) -> None:
        penalty.update(self.code, self.s, **self.arguments)

    def value(self, penalty: Penalty) -> Tensor:
        return penalty(self.code, self.s, **self.arguments)

    def gradient(self, value: Tensor) -> Tensor:
        """That of the code. Where s is a code too, its gradient is computed as well, as training would."""
        return torch.autograd.grad(value, [side for side in (self.code, self.s) if side.requires_grad])[0]

    def step(self, penalty: Penalty) -> None:
        self.update(penalty)
        self.gradient(self.value(penalty))


def error_against_cpu(penalty: Penalty, batch: Batch, twin: Penalty) -> float:
    """The larger of the errors of the value and the gradient, against its twin, moved to the CPU in float64."""
    tolerance = PASS_TOLERANCE[str(batch.code.dtype).removeprefix("torch.")]
    exact_batch = batch.to("cpu", torch.float64)
    exact = exact_batch.value(twin.cpu().double())
    found = batch.value(penalty)
    return max(
        relative_error(found, exact, tolerance, "The value against the CPU"),
        relative_error(batch.gradient(found), exact_batch.gradient(exact), tolerance, "The gradient against the CPU"),
    )


def time_penalty(cell: Cell) -> Outcome:
    penalty, batch = _warm(cell)
    step = partial(batch.step, penalty)
    metrics = memory_of(step, cell.device) | _median_parts(penalty, batch, cell)
    if is_cpu(cell.device):
        return Outcome(metrics)
    metrics["host_waits"] = host_waits(step)
    if cell.params["size"] <= _CHECKED_ROWS:
        metrics["error_against_cpu"] = error_against_cpu(penalty, batch, copy.deepcopy(penalty))
    penalty.validate = False
    metrics["host_waits_unvalidated"] = host_waits(step)
    return with_device_share(Outcome(metrics), cell, profile_penalty)


def profile_penalty(cell: Cell) -> Outcome:
    penalty, batch = _warm(cell)
    return profiled(partial(batch.step, penalty), cell.device)


def _warm(cell: Cell) -> tuple[Penalty, Batch]:
    """After one step on a score with a binary group, as in fairness; or on two codes, as in DSF and DIVA."""
    code, s = map(torch.as_tensor, task("gaussian", dim=cell.params["dim"]).sample(cell.params["size"], 0))
    if cell.params["dim"] == 1:
        s = s > 0
    batch = Batch(code, s).to(cell.device, check_dtype(cell.params["dtype"]))
    with seeded(0, "cpu"):
        penalty = registry.penalty(cell.method).to(cell.device)
    batch.step(penalty)
    return penalty, batch


def _median_parts(penalty: Penalty, batch: Batch, cell: Cell) -> dict[str, float]:
    budget = cell.params.get("seconds_each", _SECONDS_EACH)
    turns = [_time_parts(penalty, batch, cell.device)]
    while len(turns) < _MOST_TURNS and sum(map(sum, turns)) < budget:
        turns.append(_time_parts(penalty, batch, cell.device))
    medians = [median(part) for part in zip(*turns, strict=True)]
    return dict(zip(_PARTS, medians, strict=True)) | {"seconds": sum(medians)}


def _time_parts(penalty: Penalty, batch: Batch, device: str) -> tuple[float, float, float]:
    _, fit = timed(partial(batch.update, penalty), device)
    value, forward = timed(partial(batch.value, penalty), device)
    _, backward = timed(partial(batch.gradient, value), device)
    return fit, forward, backward
