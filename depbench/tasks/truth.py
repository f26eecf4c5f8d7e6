"""Asking any task, built in or a user's own, for the value that an estimate is scored against."""

import inspect
from collections.abc import Mapping
from typing import Any

from depbench.core.errors import UnsupportedError
from depbench.tasks.base import INFORMATION_MEASURES, MEASURES, ROUNDING, Task


def true_value(task: Any, measure: str, options: Mapping[str, Any]) -> float:
    """The task's truth in this measure, under the options that select it, such as a bandwidth.

    Raises:
        UnsupportedError: The task does not know it.
    """
    value = _asked(task, measure, options)
    if value is None and _is_independent(task):
        return 0.0  # Any measure is 0 under independence.
    if value is None:
        raise UnsupportedError(f"This task does not know its {measure}.")
    if measure in INFORMATION_MEASURES and abs(value) < ROUNDING:  # A true hsic can be far smaller.
        return 0.0
    return value


def _is_independent(task: Any) -> bool:
    mi = _asked(task, "mi", {})
    return mi is not None and abs(mi) < ROUNDING


def _asked(task: Any, measure: str, options: Mapping[str, Any]) -> float | None:
    """None for a measure that the task has not heard of, or options that its ``truth`` does not take."""
    if isinstance(task, Task) and measure not in MEASURES:
        return None
    try:
        inspect.signature(task.truth).bind(measure, **options)
    except TypeError:
        return None
    value = task.truth(measure, **options)
    return None if value is None else float(value)
