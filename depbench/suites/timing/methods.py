"""The workloads of estimators and penalties, and the cell runners that time them.

An estimate is timed as a whole call. A penalty is timed twice: part by part at several batch sizes, and as a training
loop takes it, eager or compiled. On a GPU, each value is also checked against the CPU's in float64. The device tests in
``tests/devices`` use the same batches and penalties.
"""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

from depbench.core.devices import check_dtype, is_cpu
from depbench.core.errors import UnsupportedError
from depbench.core.results import Estimate
from depbench.downstream.training import seeded
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.penalty import Penalty
from depbench.estimators.review import Reviewed
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import host_waits, median_seconds, timed
from depbench.suites.scoring import size_unit
from depbench.suites.timing.meters import (
    FIT_TOLERANCE,
    PASS_TOLERANCE,
    WARM_UP_ROWS,
    memory_of,
    profiled,
    relative_error,
    with_device_share,
)
from depbench.tasks.registry import task

# A loop's modes. "eager" infers the variables from their dtypes, and validates them. The others declare them instead.
MODES = ("eager", "declared", "weighted", "compiled")
LEVELS = {"s": 2, "z": 2}

# Beyond these sizes, the CPU's answer would take far longer than the GPU's cell.
_MAX_CHECKED_ROWS = 16384
_MAX_CHECKED_BATCH = 1024

# A quicker call is repeated until it has had this long.
_ESTIMATE_SECONDS = 0.4
_PENALTY_SECONDS = 0.15
_LOOP_SECONDS = 0.3

_MAX_STEPS = 51
_WARM_UP_STEPS = 3  # The first shapes the penalty's model, and the second may compile for that shape.
_PARTS = ("fit_seconds", "forward_seconds", "backward_seconds")


# Estimates


def time_estimate(cell: Cell) -> Outcome:
    """The whole call, input checks and diagnostics included. A slow one is timed once."""
    call = _warm_call(cell)
    first: list[tuple[Estimate, float]] = []
    memory = memory_of(lambda: first.append(timed(call, cell.device)), cell.device)
    result, seconds = first[0]
    budget = cell.params.get("seconds_each", _ESTIMATE_SECONDS)
    if seconds < budget:
        seconds = median_seconds([call], cell.device, budget)[0]
    metrics = {"estimate": result.value, "seconds": seconds, **memory}
    labels = {"measure": result.measure, "size_unit": size_unit(registry.estimator(cell.method), cell.params["access"])}
    if is_cpu(cell.device):
        return Outcome(metrics, labels=labels)
    if cell.params["size"] <= _MAX_CHECKED_ROWS:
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
        _call(method, access, dim, WARM_UP_ROWS, dtype, device)()


@cache
def _on_cpu(method: str, access: str, dim: int, size: int) -> float:
    return _call(method, access, dim, size, "float64", "cpu")().value


def _call(method: str, access: str, dim: int, size: int, dtype: str, device: str) -> Callable[[], Estimate]:
    """``size`` counts rows or, with known conditionals, the method's draws or nodes."""
    problem = task("gaussian", dim=dim, rho=0.5)
    if access == "known":
        effort: dict[str, Any] = {str(registry.traits(method).draws_option): size}
        return partial(estimate, method, problem, device=device, dtype=dtype, **effort)
    x, y = (torch.as_tensor(values, device=device) for values in problem.sample(size, seed=0))
    options: dict[str, Any] = {}
    if isinstance(registry.estimator(method), Reviewed):  # That would time other models, and only in the first call.
        options["second_opinion"] = False
    return partial(estimate, method, x, y, dtype=dtype, **options)


# Batches and penalties


@dataclass(frozen=True)
class Batch:
    """The arguments of a penalty. Each continuous variable takes a gradient."""

    code: Tensor
    s: Tensor
    z: Tensor | None = None
    weight: Tensor | None = None

    @property
    def arguments(self) -> dict[str, Tensor]:
        """Those that are given, since a user's penalty need not take the others."""
        return {name: values for name, values in (("z", self.z), ("weight", self.weight)) if values is not None}

    def to(self, device: str, dtype: torch.dtype) -> "Batch":
        """A copy on the device, with its numbers in this precision."""
        moved = {}
        for name, values in {"code": self.code, "s": self.s, **self.arguments}.items():
            moved[name] = values.detach().to(device, dtype if values.is_floating_point() else values.dtype, copy=True)
        for name in ("code", "s"):
            moved[name].requires_grad_(moved[name].is_floating_point())
        return replace(self, **moved)

    def update(self, penalty: Penalty) -> None:
        penalty.update(self.code, self.s, **self.arguments)

    def value(self, penalty: Penalty) -> Tensor:
        return penalty(self.code, self.s, **self.arguments)

    def gradient(self, value: Tensor) -> Tensor:
        """That of the representation. Where s is one too, its gradient is computed as well, as training would."""
        return torch.autograd.grad(value, [values for values in (self.code, self.s) if values.requires_grad])[0]

    def step(self, penalty: Penalty) -> None:
        self.update(penalty)
        self.gradient(self.value(penalty))


def gaussian_batch(rows: int, dim: int, **parameters: float) -> Batch:
    """Two correlated Gaussian representations, on the CPU in float64."""
    return Batch(*map(torch.as_tensor, task("gaussian", dim=dim, **parameters).sample(rows, seed=0)))


def loop_batch(rows: int, is_weighted: bool = False) -> Batch:
    """A score in (0, 1) that depends on both of its binary labels, on the CPU in float64."""
    generator = torch.Generator().manual_seed(0)
    noise, group, label, known, weight = torch.rand(5, rows, generator=generator, dtype=torch.float64)
    s = (group < 1 / 3).long()
    z = (label < 1 / 2).long()
    batch = Batch((3 * noise + s + z - 2.5).sigmoid(), s, z)
    if is_weighted:
        return replace(batch, weight=(0.5 + weight) * (known < 0.8))  # A fifth of the rows have weight 0.
    return batch


def new_penalty(name: str, device: str, **options: Any) -> Penalty:
    """With the same initial weights on any device. One that is given ``levels`` does not validate its batches."""
    with seeded(0, "cpu"):
        penalty = registry.penalty(name, **options).to(device)
    penalty.validate = "levels" not in options
    return penalty


def compile_whole(penalty: Penalty, device: str) -> None:
    """Compile the penalty's call and its ``update`` in place, each as one graph.

    Raises:
        UnsupportedError: This machine cannot compile anything.
    """
    _check_compiler(device)
    torch.compiler.reset()  # All penalties share one ``forward``, and torch compiles a function only eight times.
    penalty.compile(fullgraph=True)
    if penalty.has_model:
        penalty.update = torch.compile(penalty.update, fullgraph=True)  # type: ignore[method-assign]


@cache
def _check_compiler(device: str) -> None:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        raise UnsupportedError(f"torch.compile does not work here: {str(error).splitlines()[0]}") from error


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


# A penalty, part by part


def time_penalty(cell: Cell) -> Outcome:
    penalty, batch = _warm_penalty(cell)
    step = partial(batch.step, penalty)
    metrics = memory_of(step, cell.device) | _median_parts(penalty, batch, cell)
    if is_cpu(cell.device):
        return Outcome(metrics)
    metrics["host_waits"] = host_waits(step)
    if cell.params["size"] <= _MAX_CHECKED_BATCH:
        metrics["error_against_cpu"] = error_against_cpu(penalty, batch, copy.deepcopy(penalty))
    penalty.validate = False
    metrics["host_waits_unvalidated"] = host_waits(step)
    return with_device_share(Outcome(metrics), cell, profile_penalty)


def profile_penalty(cell: Cell) -> Outcome:
    penalty, batch = _warm_penalty(cell)
    return profiled(partial(batch.step, penalty), cell.device)


def _warm_penalty(cell: Cell) -> tuple[Penalty, Batch]:
    """After one step on a score with a binary group, as in fairness; or on two representations, as in DSF and DIVA."""
    batch = gaussian_batch(cell.params["size"], cell.params["dim"])
    if cell.params["dim"] == 1:
        batch = replace(batch, s=batch.s > 0)
    batch = batch.to(cell.device, check_dtype(cell.params["dtype"]))
    penalty = new_penalty(cell.method, cell.device)
    batch.step(penalty)
    return penalty, batch


def _median_parts(penalty: Penalty, batch: Batch, cell: Cell) -> dict[str, float]:
    budget = cell.params.get("seconds_each", _PENALTY_SECONDS)
    turns = [_time_parts(penalty, batch, cell.device)]
    while len(turns) < _MAX_STEPS and sum(map(sum, turns)) < budget:
        turns.append(_time_parts(penalty, batch, cell.device))
    medians = [median(part) for part in zip(*turns, strict=True)]
    return dict(zip(_PARTS, medians, strict=True)) | {"seconds": sum(medians)}


def _time_parts(penalty: Penalty, batch: Batch, device: str) -> tuple[float, float, float]:
    _, fit = timed(partial(batch.update, penalty), device)
    value, forward = timed(partial(batch.value, penalty), device)
    _, backward = timed(partial(batch.gradient, value), device)
    return fit, forward, backward


# A penalty in a training loop: a score against a group, given the label


def time_loop(cell: Cell) -> Outcome:
    """``update``, forward and backward together. ``compile_seconds`` is by the wall clock, with torch's caches on."""
    start = time.perf_counter()
    penalty, batch = _warm_loop(cell)
    warm_up_seconds = time.perf_counter() - start
    step: Callable[[], None] = partial(batch.step, penalty)
    metrics = {"seconds": median_seconds([step], cell.device, cell.params.get("seconds_each", _LOOP_SECONDS))[0]}
    if cell.params["mode"] == "compiled":
        metrics["compile_seconds"] = warm_up_seconds
    eager = _loop_penalty(cell.method, cell.params["mode"], "cpu")
    eager.load_state_dict(penalty.state_dict())
    metrics["error_against_cpu"] = error_against_cpu(penalty, batch, eager)
    if is_cpu(cell.device):
        return Outcome(metrics)
    metrics["host_waits"] = host_waits(step)
    return with_device_share(Outcome(metrics), cell, profile_loop)


def profile_loop(cell: Cell) -> Outcome:
    penalty, batch = _warm_loop(cell)
    return profiled(partial(batch.step, penalty), cell.device)


def _warm_loop(cell: Cell) -> tuple[Penalty, Batch]:
    mode = cell.params["mode"]
    batch = loop_batch(cell.params["size"], mode == "weighted").to(cell.device, check_dtype(cell.params["dtype"]))
    penalty = _loop_penalty(cell.method, mode, cell.device)
    if mode == "compiled":
        compile_whole(penalty, cell.device)
    for _ in range(_WARM_UP_STEPS):
        batch.step(penalty)
    return penalty, batch


def _loop_penalty(name: str, mode: str, device: str) -> Penalty:
    if mode == "eager":
        return new_penalty(name, device)
    return new_penalty(name, device, levels=LEVELS)
