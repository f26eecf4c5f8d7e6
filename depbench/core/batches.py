"""Checks of the tensors that a training loop passes in. Unlike ``inputs``, they keep the autograd graph."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from depbench.core.errors import InputError, NotFiniteError


def check_matrices(given: Mapping[str, object], stack: int | None = None) -> dict[str, Tensor]:
    """Each tensor as (rows, columns), or (stack, rows, columns), with the rows and the device of the first."""
    matrices = {name: _matrix(name, variable, stack) for name, variable in given.items()}
    first_name, first = next(iter(matrices.items()))
    for name, variable in matrices.items():
        if variable.shape[-2] != first.shape[-2]:
            raise InputError(f"{first_name} has {first.shape[-2]} rows but {name} has {variable.shape[-2]}.")
        if variable.device != first.device:
            raise InputError(f"{first_name} is on {first.device} but {name} is on {variable.device}.")
    return matrices


def _matrix(name: str, variable: object, stack: int | None) -> Tensor:
    if not isinstance(variable, Tensor):
        raise InputError(f"A penalty takes torch tensors, but {name} is a {type(variable).__name__}.")
    if stack is None:
        own_axes = variable.ndim
        shapes = "(rows,) or (rows, columns)"
    else:
        own_axes = variable.ndim - 1
        shapes = f"({stack}, rows) or ({stack}, rows, columns), as stack={stack}"
    has_shape = own_axes == 1 or (own_axes == 2 and variable.shape[-1] > 0)
    if not has_shape or variable.is_complex() or (stack is not None and len(variable) != stack):
        raise InputError(
            f"{name} must be real with shape {shapes}; got {variable.dtype} of shape {tuple(variable.shape)}."
        )
    return variable.unsqueeze(-1) if own_axes == 1 else variable


def check_finite(variables: Mapping[str, Tensor]) -> None:
    """Raise ``NotFiniteError``, with the count of bad rows, if one of these matrices holds NaN or infinity."""
    # One cheap sum, read once, finds any NaN or infinity; only then are the rows counted.
    sums = [variable.detach().sum() for variable in variables.values() if variable.is_floating_point()]
    if not sums or math.isfinite(sum(sums[1:], sums[0])):
        return
    for name, variable in variables.items():
        is_bad = ~variable.isfinite().all(-1)
        if is_bad.any():
            raise NotFiniteError(
                f"{name} holds NaN or infinite values in {int(is_bad.sum())} of {is_bad.numel()} rows."
            )


def check_weights(weight: Tensor) -> None:
    """Require sample weights that are finite and not negative."""
    is_bad = ~((weight >= 0) & weight.isfinite())
    if is_bad.any():
        raise InputError(
            f"weight must be finite and at least 0, but is negative, NaN or infinite in {int(is_bad.sum())} of "
            f"{is_bad.numel()} rows."
        )


def working_dtype(*variables: Tensor) -> torch.dtype:
    """Float64 if a variable has it. Otherwise float32, to which half precision is raised."""
    for variable in variables:
        if variable.dtype == torch.float64:
            return torch.float64
    return torch.float32


def check_pair(validate: bool = True, /, **variables: Tensor) -> tuple[Tensor, Tensor]:
    """Two floating-point matrices of one shape, raised to a common precision of at least float32."""
    for name, variable in variables.items():
        if not isinstance(variable, Tensor) or not variable.is_floating_point() or variable.ndim != 2:
            raise InputError(f"{name} must be a floating-point tensor of shape (batch, dim).")
    (first_name, first), (second_name, second) = variables.items()
    if first.shape != second.shape or first.device != second.device:
        raise InputError(
            f"{first_name} is {tuple(first.shape)} on {first.device}, "
            f"but {second_name} is {tuple(second.shape)} on {second.device}."
        )
    dtype = working_dtype(first, second)
    first = first.to(dtype)
    second = second.to(dtype)
    if validate:
        check_finite({first_name: first, second_name: second})
    return first, second
