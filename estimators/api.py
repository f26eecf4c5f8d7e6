"""``estimate``: check the input, run an estimator, explain the result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from depbench.core.devices import check_dtype
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import choose_device
from depbench.core.protocols import HasConditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.base import Estimator, settled
from depbench.estimators.calls import check_suited, checked_rows, computing, configured, constant_note
from depbench.estimators.diagnostics.condition import blame_condition
from depbench.estimators.diagnostics.repeats import repeated_rows

NOT_FINITE = Doubt("not-finite", "The computation left the range of floating point.")

NEGATIVE = (
    "The estimate is negative although the measure cannot be: this is sampling noise around a small value. "
    "It is not clipped, so that averages stay honest."
)
# A value this close to 0 is 0 but for rounding, and its sign needs no explanation.
_ROUNDING = 1e-12


def estimate(
    estimator: str | Estimator | Callable[..., Any],
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    seed: int | None = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | str = torch.float64,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    **options: Any,
) -> Estimate:
    """Measure the dependence between x and y, given z if there is one.

    Args:
        estimator: A name from ``depbench list``, a ``module:name``, an ``Estimator``, or a function of x and y.
        x: An array, list, tensor or pandas object of shape (n,) or (n, columns). A task in place of x and y stands
            for its known conditionals.
        y: The other side, with the same rows.
        z: What is given, with the same rows.
        seed: Fixes every random choice; None draws a fresh one. Global generators are never touched.
        device: Where to compute. By default, where the tensors are.
        dtype: The working precision, float64 or float32, whatever the data's own.
        discrete: Overrides which columns are discrete, as in ``{"x": False, "y": True, "z": ["site"]}``.
        dropna: Drop rows with missing or infinite values instead of raising.
        **options: The estimator's own.

    Returns:
        The value with its interval, and the doubts about it.

    Raises:
        InputError: The data or the options cannot be used.

    Example:
        >>> import depbench
        >>> task = depbench.task("gaussian", rho=0.8)
        >>> result = depbench.estimate("cca", *task.sample(2000, seed=0))
        >>> round(result.value, 1), round(task.truth("mi"), 1), result.reliable
        (0.5, 0.5, True)
        >>> x, _ = task.sample(2000, seed=0)
        >>> [doubt.code for doubt in depbench.estimate("ksg", x, x**3).doubts]
        ['saturated']
    """
    method = configured(estimator, options, registry.estimator)
    random = Random(seed, choose_device(device, x, y, z), check_dtype(dtype))
    if not isinstance(x, HasConditionals):
        return estimate_checked(method, checked_rows(x, y, z, discrete, dropna, random), random)
    if y is not None or z is not None or discrete is not None:
        raise InputError("A task stands for x, y and z together: pass no y, z or discrete with it.")
    with computing(random):
        result = settled(method, method.from_conditionals(x.conditionals(), random))
    return _explained(result)


def estimate_checked(method: Estimator, data: Samples, random: Random) -> Estimate:
    """``estimate`` on rows that are checked already, with the doubts that hold whatever the method."""
    check_suited(method, data)
    if data.has_constant_side:
        return Estimate(0.0, method.measure, (0.0, 0.0)).noted(*data.notes, constant_note(data))
    with computing(random):
        result = settled(method, method.from_samples(data, random))
        result = result.noted(*data.notes).doubted(repeated_rows(data, random))
        result = blame_condition(result, data, random)
    return _explained(result)


def _explained(result: Estimate) -> Estimate:
    if not math.isfinite(result.value):
        return replace(result, interval=None).doubted(NOT_FINITE)
    if result.value < -_ROUNDING:
        return result.noted(NEGATIVE)
    return result
