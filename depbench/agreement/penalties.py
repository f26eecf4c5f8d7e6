"""Penalties on a device, against the CPU in float64."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from depbench.downstream.training import seeded
from depbench.estimators import registry
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.suites.timing.loops import LEVELS, compile_whole, loop_batch
from depbench.suites.timing.penalties import Batch, error_against_cpu
from depbench.suites.timing.tolerance import FIT_TOLERANCE, PASS_TOLERANCE, relative_error
from depbench.tasks.registry import task

_ROWS = 256
_UPDATES = 2  # The first makes a penalty's model, and the second changes it.
# TF32 keeps three digits of each factor. A change beyond this shows it, if it is also well beyond the change from
# one call to the next: a GPU may take a sum in any order.
_TF32_TOLERANCE = 1e-5
_TIMES_THE_SPREAD = 10
_REPEATS = 3


class Setting(NamedTuple):
    """A batch on the CPU in float64, and the options of the penalty. With ``levels``, it does not validate."""

    batch: Callable[[], Batch]
    options: dict[str, Any]


def _numbers(dim: int) -> Batch:
    return Batch(*map(torch.as_tensor, task("gaussian", rho=0.7, dim=dim).sample(_ROWS, seed=0)))


def _given_a_quantity() -> Batch:
    return replace(_numbers(1), z=torch.linspace(-1, 1, _ROWS, dtype=torch.float64))


SETTINGS = {
    "groups given labels": Setting(lambda: loop_batch(_ROWS), {}),
    "declared and weighted": Setting(lambda: loop_batch(_ROWS, is_weighted=True), {"levels": LEVELS}),
    "scalars": Setting(lambda: _numbers(1), {}),
    "vectors": Setting(lambda: _numbers(3), {}),
    "whitened vectors": Setting(lambda: _numbers(3), {"whiten": True}),
    "scalars given a quantity": Setting(_given_a_quantity, {}),
}


def compare_penalty(cell: Cell) -> Outcome:
    """A penalty that learned on the device must read as one that learned on the CPU, and as itself moved to the CPU."""
    setting = SETTINGS[cell.task]
    reference, exact_batch = _fitted(cell.method, setting, "cpu", torch.float64)
    expected = exact_batch.value(reference)
    errors = {}
    for name in PASS_TOLERANCE:
        penalty, batch = _fitted(cell.method, setting, cell.device, getattr(torch, name))
        relative_error(batch.value(penalty), expected, FIT_TOLERANCE, f"The value after learning in {name}")
        errors[f"error_{name}"] = error_against_cpu(penalty, batch, copy.deepcopy(penalty))
    _check_without_tf32(*_fitted(cell.method, setting, cell.device, torch.float32))
    return Outcome(errors)


def _check_without_tf32(penalty: Penalty, batch: Batch) -> None:
    """A loop that allows TF32 for its network must not change the penalty's value."""
    values = torch.stack([batch.value(copy.deepcopy(penalty)).detach() for _ in range(_REPEATS)])
    spread = float((values.max() - values.min()) / values.abs().max().clamp(min=torch.finfo(values.dtype).tiny))
    with _tf32_allowed():
        found = batch.value(penalty)
    relative_error(found, values[0], _TF32_TOLERANCE + _TIMES_THE_SPREAD * spread, "The value with TF32 allowed")


def compare_compiled(cell: Cell) -> Outcome:
    setting = SETTINGS[cell.task]
    reference, exact_batch = _fitted(cell.method, setting, "cpu", torch.float64)
    penalty = _fresh(cell.method, setting, cell.device)
    compile_whole(penalty, cell.device)
    batch = setting.batch().to(cell.device, torch.float32)
    for _ in range(_UPDATES):
        batch.update(penalty)
    expected = exact_batch.value(reference)
    found = batch.value(penalty)
    relative_error(batch.gradient(found), exact_batch.gradient(expected), FIT_TOLERANCE, "The compiled gradient")
    return Outcome({"error": relative_error(found, expected, FIT_TOLERANCE, "The compiled value")})


def compare_echo_channel(cell: Cell) -> Outcome:
    def code_on(device: str, dtype: torch.dtype) -> torch.Tensor:
        sides = _numbers(3).to(device, dtype)
        code, _ = EchoChannel()(sides.code, -1 - sides.s.abs(), torch.Generator().manual_seed(0))
        return code

    found = code_on(cell.device, torch.float32)
    return Outcome(
        {"error": relative_error(found, code_on("cpu", torch.float64), PASS_TOLERANCE["float32"], "The code")}
    )


def _fresh(name: str, setting: Setting, device: str) -> Penalty:
    with seeded(0, "cpu"):
        penalty = registry.penalty(name, **setting.options).to(device)
    penalty.validate = "levels" not in setting.options
    return penalty


def _fitted(name: str, setting: Setting, device: str, dtype: torch.dtype) -> tuple[Penalty, Batch]:
    penalty = _fresh(name, setting, device)
    batch = setting.batch().to(device, dtype)
    for _ in range(_UPDATES):
        batch.update(penalty)
    return penalty, batch


@contextmanager
def _tf32_allowed() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
