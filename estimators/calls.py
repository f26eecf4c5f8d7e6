"""What ``estimate`` and ``independence_test`` do alike before a method runs."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from depbench.core.devices import full_precision
from depbench.core.errors import InputError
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


def check_suited(method: Estimator, data: Samples) -> None:
    """Raise unless the method takes these rows. Every method can answer for a constant variable."""
    if len(data) < method.min_rows:
        problem = f"{method.name} needs at least {method.min_rows} rows, but got {len(data)}."
        raise InputError(" ".join([problem, *data.notes]))  # A note may say why rows were left out.
    if not data.has_constant_side:
        method.traits.check_takes(method.name, data)


def constant_note(data: Samples) -> str:
    variable = "x" if data.x.width == 0 else "y"
    return f"{variable} is constant, so the dependence is exactly 0."


@contextmanager
def computing(random: Random) -> Iterator[None]:
    """The libraries' default settings, whatever the caller's program has set, and no gradients.

    That means no precision below the one asked for, no error on a harmless underflow, and arrays from scikit-learn.
    """
    numpy_defaults = np.errstate(divide="warn", over="warn", invalid="warn", under="ignore")
    with torch.no_grad(), full_precision(random.device), numpy_defaults, _scikit_learn_defaults():
        yield


def _scikit_learn_defaults() -> AbstractContextManager[object]:
    """Its import takes a second, and until then nobody can have changed its settings."""
    sklearn = sys.modules.get("sklearn")
    if sklearn is None:
        return nullcontext()
    return sklearn.config_context(transform_output="default", array_api_dispatch=False, enable_metadata_routing=False)
