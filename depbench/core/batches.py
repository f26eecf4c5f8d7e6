"""The one place where a penalty's batch is checked. Unlike ``inputs``, it keeps the autograd graph."""

import math

import torch
from torch import Tensor

from depbench.core.errors import InputError


def check_batch(code: Tensor, s: Tensor, z: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each side as a matrix: int64 if discrete, otherwise float32 or float64 (half precision is raised)."""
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
    sides = {name: _matrix(name, side, dtype) for name, side in given.items()}
    return sides["code"], sides["s"], sides.get("z")


def _matrix(name: str, side: Tensor, dtype: torch.dtype) -> Tensor:
    side = side.unsqueeze(1) if side.ndim == 1 else side
    if not side.is_floating_point():
        return side.long()
    side = side.to(dtype)
    # One cheap sum finds any NaN or infinity; only then are the rows counted.
    if not math.isfinite(side.detach().sum()) and (bad := int((~side.isfinite()).any(1).sum())):
        raise InputError(f"{name} holds NaN or infinite values in {bad} of {len(side)} rows.")
    return side


def check_pair(**sides: Tensor) -> tuple[Tensor, Tensor]:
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
    return _matrix(first_name, first, dtype), _matrix(second_name, second, dtype)
