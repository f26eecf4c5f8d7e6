"""Checks of keyword options, and lookup of classes by name."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, TypeVar

from depbench.core.errors import InputError, unknown_name

T = TypeVar("T")


def load(path: str) -> Any:
    """Import the object that ``"module:name"`` points to."""
    module, _, name = path.partition(":")
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Cannot load {path!r}: {error}") from error


def construct(factory: Callable[..., T], label: str, options: Mapping[str, Any]) -> T:
    """Call ``factory(**options)``, answering a misspelt option with the near matches."""
    parameters = inspect.signature(factory).parameters
    takes_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in options:
        if name not in parameters and not takes_any_name:
            raise unknown_name(f"{label} option", name, parameters)
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and name not in options:
            raise InputError(f"{label} needs the option {name!r}, which has no default.")
    return factory(**options)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise unknown_name(name, value, choices)


def check_flag(name: str, value: object) -> None:
    import numpy as np  # Here, because the command line reads this module before it knows that it has work to do.

    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Require a whole number from ``least`` to ``most``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {int(value):,}, which is above the limit of {most:,}.")


def check_between(name: str, value: object, low: float = 0.0, high: float = math.inf) -> None:
    """Require a number strictly between ``low`` and ``high``."""
    if isinstance(value, Real) and not isinstance(value, bool) and low < float(value) < high:
        return
    if high == math.inf:
        raise InputError(f"{name} must be a finite number above {low:g}, not {value!r}.")
    raise InputError(f"{name} must be a finite number strictly between {low:g} and {high:g}, not {value!r}.")
