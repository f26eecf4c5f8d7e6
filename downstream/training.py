"""The pipelines' training loop, and its checkpoints.

Each step is seeded from its number, so a run that resumes from a checkpoint ends with the same weights as an unbroken
one. A checkpoint holds tensors and plain values only, and loads with ``weights_only=True``.
"""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from depbench.core.devices import is_cpu
from depbench.core.errors import InputError, NotFiniteError
from depbench.core.files import write_atomically
from depbench.core.randomness import derive_seed
from depbench.estimators.echo.channel import EchoChannel
from depbench.estimators.penalty import Penalty

_CHECK_EVERY = 50  # Looking at a loss waits for the device, so it is not done every step.


class DivergedError(ArithmeticError):
    """Training left the range of floating point."""


@dataclass(frozen=True)
class Checkpointing:
    """Where to save, and after how many seconds to save again."""

    path: Path
    interval: float = 30.0


def clock_of(device: str) -> Callable[[], float]:
    """On a CPU, the process's own time, so that neighbours do not count. A GPU's work shows only in the wall time."""
    return time.process_time if is_cpu(device) else time.perf_counter


def _gpu_indices(device: str) -> list[int]:
    if is_cpu(device):
        return []
    index = torch.device(device).index
    return [torch.cuda.current_device() if index is None else index]


@contextmanager
def seeded(seed: int, device: str) -> Iterator[Callable[[int], None]]:
    """Seed torch's global generators, and put them back afterwards. Yields a function that seeds them again."""
    gpus = _gpu_indices(device)

    def reseed(value: int) -> None:
        torch.default_generator.manual_seed(value)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(value)

    with torch.random.fork_rng(devices=gpus):
        reseed(seed)
        yield reseed


class HalfPrecision(nn.Sequential):
    """Layers that run in bfloat16 on a CPU with instructions for it, which halves their time. They return float32.

    Any other CPU would emulate those instructions at many times the cost, so there they stay in float32.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        is_native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        with torch.autocast("cpu", torch.bfloat16, enabled=is_native):
            return super().forward(inputs).float()


def descend(optimizer: Optimizer, loss: Tensor) -> None:
    """One step of the optimiser, on this loss alone."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class _Progress:
    """The steps and seconds that a training has behind it, and its checkpoint if it has one."""

    def __init__(
        self, model: nn.Module, optimizers: Sequence[Optimizer], device: str, checkpointing: Checkpointing | None
    ) -> None:
        self._model = model
        self._optimizers = optimizers
        self._checkpointing = checkpointing
        self._clock = clock_of(device)
        self.first_step, earlier_seconds = self._restore()
        self._start = self._clock() - earlier_seconds
        self._saved_at = time.monotonic()

    def _restore(self) -> tuple[int, float]:
        if self._checkpointing is None or not self._checkpointing.path.exists():
            return 0, 0.0
        state = load_checkpoint(self._checkpointing.path)
        self._model.load_state_dict(state["model"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        return state["steps"], state["seconds"]

    def seconds(self) -> float:
        return self._clock() - self._start

    def is_save_due(self) -> bool:
        return self._checkpointing is not None and time.monotonic() - self._saved_at >= self._checkpointing.interval

    def save(self, steps: int) -> None:
        assert self._checkpointing is not None
        state = {
            "steps": steps,
            "seconds": self.seconds(),
            "model": self._model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }
        save_checkpoint(self._checkpointing.path, state)
        self._saved_at = time.monotonic()


def fit(
    model: nn.Module,
    optimizers: Sequence[Optimizer],
    step: Callable[[int], Tensor],
    steps: int,
    seed: int,
    device: str = "cpu",
    checkpointing: Checkpointing | None = None,
    is_over: Callable[[int], bool] = lambda _: False,
    may_diverge: bool = False,
) -> float:
    """Call ``step(number)``, which trains and returns its loss, ``steps`` times. Returns the seconds spent.

    A step may depend only on its number, the model, the optimisers and torch's generators. Those are seeded
    afresh for each step, so a checkpoint needs no generator state. ``is_over(number)`` ends training before
    that step.

    Raises:
        DivergedError: A loss or a weight is no longer finite, unless the caller sees to that with ``may_diverge``.
    """
    progress = _Progress(model, optimizers, device, checkpointing)
    model.train()
    for layer in model.modules():
        if isinstance(layer, Penalty | EchoChannel):
            layer.validate = is_cpu(device)  # On a GPU, the loop's own check for divergence will do.
    with seeded(seed, device) as reseed:
        for number in range(progress.first_step, steps):
            if is_over(number):
                break
            reseed(derive_seed(seed, number))
            loss = _guarded_step(model, step, number)
            done = number + 1
            is_save_due = progress.is_save_due()
            is_check_due = is_save_due or done % _CHECK_EVERY == 0 or done == steps
            if is_check_due and not may_diverge:
                _check_finite(model, loss, done)
            if is_save_due:
                progress.save(done)
    model.eval()
    return progress.seconds()


def _guarded_step(model: nn.Module, step: Callable[[int], Tensor], number: int) -> Tensor:
    """The step's loss. An error that divergence caused is named as that."""
    try:
        return step(number)
    except NotFiniteError as error:  # Layers that check their input meet a NaN first.
        raise DivergedError(f"Training diverged by step {number + 1}: {error}") from error
    except (ValueError, RuntimeError):
        _check_finite(model, None, number + 1)
        raise


def _check_finite(model: nn.Module, loss: Tensor | None, steps: int) -> None:
    total = torch.stack([weights.detach().sum() for weights in model.parameters()]).sum()
    if loss is not None:
        total = total + loss
    if total.isfinite():  # One look at the device serves all.
        return
    if loss is not None and not loss.isfinite():
        raise DivergedError(f"Training diverged by step {steps}: the loss is {float(loss)}.")
    for name, weights in model.named_parameters():
        if not weights.isfinite().all():
            raise DivergedError(f"Training diverged by step {steps}: {name} is not finite.")


# The checkpoint file

CHECKPOINT_VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    content = BytesIO()
    torch.save({"format": CHECKPOINT_VERSION, **state}, content)
    write_atomically(path, content.getvalue())


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"The checkpoint {path.name} is damaged. Remove it to train from the start.") from error
    if not isinstance(state, dict) or not isinstance(state.get("format"), int):
        raise InputError(f"{path.name} is not a depbench checkpoint. Remove it to train from the start.")
    if state["format"] > CHECKPOINT_VERSION:
        raise InputError(
            f"{path.name} is in checkpoint format {state['format']}, newer than {CHECKPOINT_VERSION}. Upgrade depbench."
        )
    return state
