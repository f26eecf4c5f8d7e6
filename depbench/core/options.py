"""Checks of what a caller asks for: names, keyword options, and the size of the work.

Work that would exhaust memory or patience is refused before it is allocated. docs/reference/ lists the limits.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, TypeVar

from depbench.core.errors import InputError, UnsupportedError, unknown_name

T = TypeVar("T")

# In any one tensor that grows with more than the input: 1 GB in float64.
MAX_ELEMENTS = 2**27

# Of one test. That resolves a p-value of one in a million, and takes the fastest test minutes.
MAX_PERMUTATIONS = 1_000_000

# Of a sample that a suite draws: 80 MB a column, in each worker, before an estimator makes its copies.
MAX_ROWS = 10_000_000

# Of repeats, whether seeds or tests within a cell. A mean over these is exact to 1% of one repeat's spread.
MAX_SEEDS = 10_000

# Of one run. All its records are held in memory for the report, at a few kilobytes each.
MAX_CELLS = 1_000_000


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


def refuse_above(amount: int, limit: int, what: str, cheaper: str) -> None:
    """Raise ``UnsupportedError`` if ``amount`` is above ``limit``.

    Args:
        what: The unit and its use, as in "rows in an HSIC test".
        cheaper: A sentence that says what to do instead.
    """
    if amount > limit:
        raise UnsupportedError(f"{amount:,} {what} is above the limit of {limit:,}. {cheaper}")
