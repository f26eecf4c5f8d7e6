"""Timing a penalty's step as a training loop takes it: a score against a group, given the label."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch

from depbench.core.devices import check_dtype, is_cpu
from depbench.core.errors import UnsupportedError
from depbench.downstream.training import seeded
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import host_waits, median_seconds
from depbench.suites.timing.gauges import profiled, with_device_share
from depbench.suites.timing.penalties import Batch, error_against_cpu

# "eager" reads the sides from their dtypes, and validates them. The others declare them, and do not.
MODES = ("eager", "declared", "weighted", "compiled")
LEVELS = {"s": 2, "z": 2}

_SECONDS_EACH = 0.3
_WARM_UP_STEPS = 3  # The first shapes the penalty's model, and the second may compile for that shape.
_KNOWN_SHARE = 0.8  # Of the rows of a weighted batch. The others have weight 0.


def loop_batch(rows: int, is_weighted: bool = False) -> Batch:
    """A score in (0, 1) that depends on both of its binary labels, on the CPU in float64."""
    generator = torch.Generator().manual_seed(0)
    noise, group, label, known, weight = torch.rand(5, rows, generator=generator, dtype=torch.float64)
    s = (group < 1 / 3).long()
    z = (label < 1 / 2).long()
    batch = Batch((3 * noise + s + z - 2.5).sigmoid(), s, z)
    if is_weighted:
        return replace(batch, weight=(0.5 + weight) * (known < _KNOWN_SHARE))
    return batch


def loop_penalty(name: str, mode: str, device: str) -> Penalty:
    with seeded(0, "cpu"):
        if mode == "eager":
            return registry.penalty(name).to(device)
        penalty = registry.penalty(name, levels=LEVELS).to(device)
    penalty.validate = False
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


def time_loop(cell: Cell) -> Outcome:
    """``update``, forward and backward together. ``compile_seconds`` is by the wall clock, with torch's caches on."""
    start = time.perf_counter()
    penalty, batch = _warm(cell)
    warm_up_seconds = time.perf_counter() - start
    step: Callable[[], None] = partial(batch.step, penalty)
    metrics = {"seconds": median_seconds([step], cell.device, cell.params.get("seconds_each", _SECONDS_EACH))[0]}
    if cell.params["mode"] == "compiled":
        metrics["compile_seconds"] = warm_up_seconds
    eager = loop_penalty(cell.method, cell.params["mode"], "cpu")
    eager.load_state_dict(penalty.state_dict())
    metrics["error_against_cpu"] = error_against_cpu(penalty, batch, eager)
    if is_cpu(cell.device):
        return Outcome(metrics)
    metrics["host_waits"] = host_waits(step)
    return with_device_share(Outcome(metrics), cell, profile_loop)


def profile_loop(cell: Cell) -> Outcome:
    penalty, batch = _warm(cell)
    return profiled(partial(batch.step, penalty), cell.device)


def _warm(cell: Cell) -> tuple[Penalty, Batch]:
    mode = cell.params["mode"]
    batch = loop_batch(cell.params["size"], mode == "weighted").to(cell.device, check_dtype(cell.params["dtype"]))
    penalty = loop_penalty(cell.method, mode, cell.device)
    if mode == "compiled":
        compile_whole(penalty, cell.device)
    for _ in range(_WARM_UP_STEPS):
        batch.step(penalty)
    return penalty, batch
