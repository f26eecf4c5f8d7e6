"""``estimate``: check the input, run an estimator, and explain the result.

Around every estimator it does the same: copied rows count once, groups are respected (``groups``), nearly collinear
columns are separated, and a z that fixes a variable is named as the cause of what follows from that.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from depbench.core.conditionals import HasConditionals
from depbench.core.devices import check_dtype
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import choose_device
from depbench.core.progress import shown
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.base import Estimator, settled
from depbench.estimators.calls import check_suited, computing, configured, constant_note
from depbench.estimators.diagnostics.collinear import without_collinearity
from depbench.estimators.diagnostics.condition import blame_condition
from depbench.estimators.diagnostics.groups import few_groups
from depbench.estimators.diagnostics.repeats import resolve_copies
from depbench.estimators.groups import (
    MIN_GROUPS,
    average_over_draws,
    group_count,
    groups_matter,
    without_dominant_groups,
)
from depbench.estimators.missingness import complete_samples
from depbench.estimators.models.validation import INDEPENDENCE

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
    groups: Any = None,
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
        y: The other variable, with the same rows.
        z: What is given, with the same rows.
        groups: Each row's subject, site or other group. Groups must be independent, but rows within one need not be:
            the value and its interval allow for that. Without it, rows that are copies of each other are found and
            count once. ``groups=range(n)`` takes every row as it is.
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
    if isinstance(x, HasConditionals):
        if any(argument is not None for argument in (y, z, groups, discrete)):
            raise InputError("A task stands for x, y and z together: pass no y, z, groups or discrete with it.")
        with shown("Estimating"), computing(random):
            return _explained(settled(method, method.from_conditionals(x.conditionals(), random)))
    if y is None:
        raise InputError("y is missing. Pass x and y, or a task in place of both.")
    with shown("Estimating"), computing(random):
        data = complete_samples(
            x, y, z, groups, discrete=discrete, dropna=dropna, seed=seed, device=random.device, dtype=random.dtype
        )
        return estimate_checked(method, resolve_copies(data), random)


def estimate_checked(method: Estimator, data: Samples, random: Random) -> Estimate:
    """``estimate`` on rows that are checked already. It respects their groups, but does not look for copies."""
    unused = copy.deepcopy(random)  # So that every method meets the same review, whatever it has drawn itself.
    return method.review(own_estimate(method, data, random), data, unused)


def own_estimate(method: Estimator, data: Samples, random: Random) -> Estimate:
    """The same before the method's ``review``, which changes no value."""
    if not groups_matter(data):
        data = replace(data, groups=None)
    _check_enough_groups(method, data)
    with computing(random):
        prepared = _prepared(method, data, random)
        check_suited(method, prepared)
        if method.traits.takes_groups:
            result = _of_rows(method, prepared, random)
        else:
            result = average_over_draws(prepared, lambda rows: _of_rows(method, rows, random), random)
        result = result.noted(*prepared.notes).doubted(*data.doubts)
        if not data.has_constant_side:
            result = blame_condition(result.doubted(few_groups(data.groups)), data, random)
    return _explained(result)


def _check_enough_groups(method: Estimator, data: Samples) -> None:
    needed = MIN_GROUPS if method.traits.takes_groups else method.min_rows
    if data.groups is not None and group_count(data) < needed:
        problem = f"{method.name} needs at least {needed} groups, but the rows come from {group_count(data)}."
        advice = "To measure the dependence within the groups, pass them as z."
        raise InputError(" ".join([problem, advice, *data.notes]))  # A note may say where the groups came from.


def _prepared(method: Estimator, data: Samples, random: Random) -> Samples:
    """The rows in the form that the method's traits ask for, with a note on each change."""
    if method.traits.takes_groups and data.groups is not None:
        data = without_dominant_groups(data, random)
    if method.traits.columnwise and not data.has_constant_side:
        data = without_collinearity(data, random)
    return data


def _of_rows(method: Estimator, data: Samples, random: Random) -> Estimate:
    if data.has_constant_side:
        return Estimate(0.0, method.measure, (0.0, 0.0), details={"model": INDEPENDENCE}).noted(constant_note(data))
    return settled(method, method.from_samples(data, random))


def _explained(result: Estimate) -> Estimate:
    if not math.isfinite(result.value):
        return replace(result, interval=None).doubted(NOT_FINITE)
    if result.value < -_ROUNDING:
        return result.noted(NEGATIVE)
    return result
