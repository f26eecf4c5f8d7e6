"""The training loop of the image pipelines: seeded step by step, so that it resumes with the same result."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from depbench.core.errors import NotFiniteError
from depbench.core.randomness import derive_seed
from depbench.downstream.checkpoints import load_checkpoint, save_checkpoint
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


@contextmanager
def seeded(seed: int, device: str) -> Iterator[Callable[[int], None]]:
    """Seed torch's global generators, and put them back afterwards. Yields a function that seeds them again."""
    index = None if device == "cpu" else torch.device(device).index or 0

    def reseed(value: int) -> None:
        torch.default_generator.manual_seed(value)
        if index is not None:
            torch.cuda.default_generators[index].manual_seed(value)

    with torch.random.fork_rng(devices=[] if index is None else [index]):
        reseed(seed)
        yield reseed


def fit(
    model: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    step: Callable[[int], Tensor],
    steps: int,
    seed: int,
    device: str = "cpu",
    checkpointing: Checkpointing | None = None,
    is_over: Callable[[int], bool] = lambda _: False,
) -> float:
    """Call ``step(number)``, which trains and returns its loss, ``steps`` times. Returns the seconds spent.

    A step may depend only on its number, the model, the optimisers and torch's generators. Those are seeded
    afresh for each step, so a checkpoint needs no generator state. ``is_over(number)`` ends training before
    that step.

    Raises:
        DivergedError: A loss or a weight is no longer finite.
    """
    done, seconds = 0, 0.0
    if checkpointing is not None and checkpointing.path.exists():
        state = load_checkpoint(checkpointing.path)
        model.load_state_dict(state["model"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        done, seconds = state["steps"], state["seconds"]
    clock = time.process_time if device == "cpu" else time.perf_counter
    start, saved_at = clock() - seconds, time.monotonic()
    model.train()
    for layer in model.modules():
        if isinstance(layer, Penalty | EchoChannel):
            layer.validate = device == "cpu"  # On a GPU, the loop's own check for divergence will do.
    with seeded(seed, device) as reseed:
        for number in range(done, steps):
            if is_over(number):
                break
            reseed(derive_seed(seed, number))
            try:
                loss = step(number)
            except NotFiniteError as error:  # Layers that check their input meet a NaN first.
                raise DivergedError(f"Training diverged by step {number + 1}: {error}") from error
            except (ValueError, RuntimeError):
                _check_finite(model, None, number + 1)
                raise
            is_due = checkpointing is not None and time.monotonic() - saved_at >= checkpointing.interval
            if is_due or (number + 1) % _CHECK_EVERY == 0 or number + 1 == steps:
                _check_finite(model, loss, number + 1)
            if checkpointing is not None and is_due:
                states = {"model": model.state_dict(), "optimizers": [each.state_dict() for each in optimizers]}
                save_checkpoint(checkpointing.path, {"steps": number + 1, "seconds": clock() - start, **states})
                saved_at = time.monotonic()
    model.eval()
    return clock() - start


def _check_finite(model: nn.Module, loss: Tensor | None, steps: int) -> None:
    sums = torch.stack([weights.detach().sum() for weights in model.parameters()])
    if (sums.sum() + (0 if loss is None else loss)).isfinite():  # One look at the device serves all.
        return
    if loss is not None and not loss.isfinite():
        raise DivergedError(f"Training diverged by step {steps}: the loss is {float(loss)}.")
    for name, weights in model.named_parameters():
        if not weights.isfinite().all():
            raise DivergedError(f"Training diverged by step {steps}: {name} is not finite.")
