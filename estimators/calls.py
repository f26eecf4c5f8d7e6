"""What ``estimate`` and ``independence_test`` do alike before a method runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from depbench.core.devices import full_precision
from depbench.core.errors import InputError
from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator


def configured(method: Any, options: Mapping[str, Any], make: Callable[..., Estimator]) -> Estimator:
    """The object itself, or what ``make`` builds from a name, a class or a function."""
    if not isinstance(method, Estimator):
        return make(method, **options)
    if options:
        raise InputError(f"Options {sorted(options)} go to the estimator's constructor when you pass an object.")
    return method


def checked_rows(x: Any, y: Any, z: Any, discrete: Mapping[str, Any] | None, dropna: bool, random: Random) -> Samples:
    """The caller's data, on the device and in the precision of ``random``."""
    if y is None:
        raise InputError("y is missing. Pass x and y, or a task in place of both.")
    return check_samples(x, y, z, discrete=discrete, dropna=dropna, device=random.device, dtype=random.dtype)


def check_suited(method: Estimator, data: Samples) -> None:
    """Raise unless the method takes these rows. Every method can answer for a constant side."""
    if len(data) < method.min_rows:
        raise InputError(f"{method.name} needs at least {method.min_rows} rows, but got {len(data)}.")
    if not data.has_constant_side:
        method.traits.check_takes(method.name, data)


def constant_note(data: Samples) -> str:
    side = "x" if data.x.width == 0 else "y"
    return f"{side} is constant, so the dependence is exactly 0."


@contextmanager
def computing(random: Random) -> Iterator[None]:
    """No gradients, and no precision below the one asked for, whatever the caller's training loop has set."""
    with torch.no_grad(), full_precision(random.device):
        yield
