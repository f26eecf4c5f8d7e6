"""When HSIC uses its Numba kernels, and how it does without them."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from depbench.core.errors import DepbenchWarning
from depbench.estimators.hsic.kernels import Kernel, keeps_digits

_FUSED_FROM = 256  # Rows. Fewer are not worth Numba's import.

Result = TypeVar("Result")

# What Numba raised, once it has failed. It is not tried again in this process.
_failures: list[Exception] = []


def fused_kernels() -> ModuleType | None:
    """None without a working Numba."""
    return _attempted(_imported)


@cache
def _imported() -> ModuleType | None:
    try:
        import numba
    except ImportError:  # It is optional.
        return None
    if numba.config.DISABLE_JIT:
        return None
    from depbench.estimators.hsic import fused

    return fused


def _attempted(work: Callable[..., Result], *arguments: Any) -> Result | None:
    """None, with one warning, if Numba fails. It compiles a kernel on first use, and its errors share no class."""
    if _failures:
        return None
    try:
        return work(*arguments)
    except Exception as error:
        _failures.append(error)
        reason = str(error).strip().partition("\n")[0]
        warnings.warn(
            f"Numba could not compile HSIC's kernels ({type(error).__name__}: {reason}). PyTorch gives the same "
            "values, more slowly. Set DEPBENCH_FUSED=0 to leave Numba out.",
            DepbenchWarning,
            stacklevel=2,
        )
        return None


class Fusion(NamedTuple):
    """Two operands as the fused kernels take them. A method returns None if Numba fails."""

    kernels: ModuleType
    first: Any
    second: Any
    rows: int

    def sums(self, precision: torch.dtype) -> tuple[Tensor, Tensor] | None:
        return _attempted(self.kernels.sums, self.first, self.second, self.rows, precision)

    def gradients(self, slopes: Tensor, factor: float, wanted: tuple[bool, ...]) -> list[Tensor | None] | None:
        return _attempted(self.kernels.gradients, self.first, self.second, slopes, factor, wanted)


def fuse(first: Kernel, second: Kernel) -> Fusion | None:
    """None where the fused kernels do not apply."""
    if len(first) < _FUSED_FROM or first.device.type != "cpu" or os.environ.get("DEPBENCH_FUSED") == "0":
        return None
    kernels = fused_kernels()
    columns = sum(kernel.points.shape[1] for kernel in (first, second) if kernel.points is not None)
    if kernels is None or columns > kernels.MAX_COLUMNS:
        return None
    operands = []
    for kernel in (first, second):
        packed = _attempted(kernels.packed, kernel)
        if packed is None or not keeps_digits(packed.largest_square, kernel.dtype):
            return None
        operands.append(packed.operand)
    return Fusion(kernels, operands[0], operands[1], len(first))
