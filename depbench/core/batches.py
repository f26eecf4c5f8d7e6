"""The one place where a penalty's batch is checked. Unlike ``inputs``, it keeps the autograd graph."""

import math

import torch
from torch import Tensor

from depbench.core.errors import InputError, NotFiniteError


def check_batch(
    code: Tensor, s: Tensor, z: Tensor | None, validate: bool = True
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each side as a matrix: int64 if discrete, otherwise float32 or float64 (half precision is raised).

    Values are looked at only to ``validate``.
    """
    given = {"code": code, "s": s} | ({} if z is None else {"z": z})
    for name, side in given.items():
        if not isinstance(side, Tensor):
            raise InputError(f"A penalty takes torch tensors, but {name} is a {type(side).__name__}.")
        if side.ndim not in (1, 2) or 0 in side.shape[1:] or side.is_complex():
            raise InputError(
                f"{name} must be real with shape (rows,) or (rows, columns); "
                f"got {side.dtype} of shape {tuple(side.shape)}."
            )
        if len(side) != len(code):
            raise InputError(f"code has {len(code)} rows but {name} has {len(side)}.")
        if side.device != code.device:
            raise InputError(f"code is on {code.device} but {name} is on {side.device}.")
    dtype = torch.float64 if any(side.dtype == torch.float64 for side in given.values()) else torch.float32
    sides = {name: _matrix(side, dtype) for name, side in given.items()}
    if validate:
        _check_finite(sides)
    return sides["code"], sides["s"], sides.get("z")


def _matrix(side: Tensor, dtype: torch.dtype) -> Tensor:
    side = side.unsqueeze(1) if side.ndim == 1 else side
    return side.to(dtype) if side.is_floating_point() else side.long()


def _check_finite(sides: dict[str, Tensor]) -> None:
    # One cheap sum, read once, finds any NaN or infinity; only then are the rows counted.
    sums = [side.detach().sum() for side in sides.values() if side.is_floating_point()]
    if sums and not math.isfinite(sum(sums[1:], sums[0])):
        for name, side in sides.items():
            if bad := int((~side.isfinite()).any(1).sum()):
                raise NotFiniteError(f"{name} holds NaN or infinite values in {bad} of {len(side)} rows.")


def check_pair(validate: bool = True, /, **sides: Tensor) -> tuple[Tensor, Tensor]:
    """Two floating-point matrices of one shape, raised to a common precision of at least float32."""
    for name, side in sides.items():
        if not isinstance(side, Tensor) or not side.is_floating_point() or side.ndim != 2:
            raise InputError(f"{name} must be a floating-point tensor of shape (batch, dim).")
    (first_name, first), (second_name, second) = sides.items()
    if first.shape != second.shape or first.device != second.device:
        raise InputError(
            f"{first_name} is {tuple(first.shape)} on {first.device}, "
            f"but {second_name} is {tuple(second.shape)} on {second.device}."
        )
    dtype = torch.float64 if torch.float64 in (first.dtype, second.dtype) else torch.float32
    first, second = first.to(dtype), second.to(dtype)
    if validate:
        _check_finite({first_name: first, second_name: second})
    return first, second
