"""A pipeline's training steps on a device, against the CPU's.

A suite's own cell is run on each, and the gradients that reach its optimisers are compared. The optimisers are given
none to apply, since Adam would turn a difference in rounding into a difference in the weights.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from depbench.core.options import load
from depbench.harness.cells import Cell, Outcome
from depbench.suites.timing.tolerance import DisagreementError, relative_error

_TOLERANCE = 0.02  # Both sides are in float32, where rounding may put a unit on the other side of its ReLU.

_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm)
_DRAWS_LIKE = (torch.rand_like, torch.randn_like, torch.nn.functional.dropout)


class DrawsOnCpu(TorchFunctionMode):
    """Takes torch's global draws from the CPU's generator, since a GPU's gives other numbers for the same seed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func in _DRAWS and options.get("generator") is None:
            device = options.pop("device", None)
            return func(*args, **options, device="cpu").to(device)
        if func in _DRAWS_LIKE:
            like, *others = args
            return func(like.cpu(), *others, **options).to(like.device)
        return func(*args, **options)


class _EnoughSteps(BaseException):
    """Ends the cell. It is no ``Exception``, which a training loop might handle."""


def compared(cell: Cell, steps: int) -> Cell:
    """The cell that compares so many of this one's first steps."""
    params = {**cell.params, "compared": {"runner": cell.runner, "steps": steps}}
    return replace(cell, params=params, runner=f"{__name__}:compare_steps")


def compare_steps(cell: Cell) -> Outcome:
    params = dict(cell.params)
    how = params.pop("compared")
    training = replace(cell, params=params, runner=how["runner"], checkpoint=None)
    expected = _first_gradients(replace(training, device="cpu"), how["steps"])
    found = _first_gradients(training, how["steps"])
    if len(found) != how["steps"]:
        raise DisagreementError(f"The cell took {len(found)} steps, of the {how['steps']} to be compared.")
    errors = []
    for step, gradients in enumerate(zip(found, expected, strict=True), 1):
        errors.append(relative_error(*gradients, _TOLERANCE, f"The gradient of step {step}"))
    return Outcome({"error": max(errors)})


def _first_gradients(cell: Cell, steps: int) -> list[Tensor]:
    """For each step of an optimiser, the gradients of all its weights as one vector."""
    gradients = []

    def take_gradients(optimizer: Optimizer, *_: object) -> None:
        parts = []
        for group in optimizer.param_groups:
            parts += [weights.grad.flatten() for weights in group["params"] if weights.grad is not None]
        gradients.append(torch.cat(parts).cpu())
        optimizer.zero_grad()
        if len(gradients) == steps:
            raise _EnoughSteps

    with register_optimizer_step_pre_hook(take_gradients), _exact_convolutions(), DrawsOnCpu(), suppress(_EnoughSteps):
        load(cell.runner)(cell)
    return gradients


@contextmanager
def _exact_convolutions() -> Iterator[None]:
    """cuDNN uses TF32 unless it is told not to."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
