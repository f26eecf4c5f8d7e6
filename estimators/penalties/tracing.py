"""Decisions that depend on values, written once for code that may look at them and for code that may not.

A flag is a Python bool where its value is known, so that work can be skipped, and a tensor where it is not.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from depbench.core.devices import is_transformed, reads_are_free

Flag = bool | Tensor
Function = TypeVar("Function", bound=Callable[..., Any])


def known(flag: Flag) -> Flag:
    """True or False, if looking is free and all elements agree. Otherwise the tensor."""
    if isinstance(flag, bool) or not reads_are_free(flag):
        return flag
    if flag.numel() == 1:
        return bool(flag)
    if flag.all():
        return True
    return flag if flag.any() else False


def seen(value: Tensor) -> Any:
    """The one number of a tensor, if looking is free: Python compares it far faster. Otherwise the detached tensor."""
    if value.numel() == 1 and reads_are_free(value):
        return value.item()
    return value.detach()


def negated(flag: Flag) -> Flag:
    return not flag if isinstance(flag, bool) else ~flag


def is_finite(matrices: Tensor) -> Flag:
    """For each matrix in the last two axes: (..., 1, 1)."""
    if reads_are_free(matrices) and math.isfinite(matrices.sum()):
        return True
    return known(matrices.isfinite().flatten(-2).all(-1)[..., None, None])


def choose(flag: Flag, if_true: Any, if_false: Any, trailing: int = 0) -> Any:
    """``torch.where`` that costs nothing when the flag is known. The values have ``trailing`` more axes than it."""
    if isinstance(flag, bool):
        return if_true if flag else if_false
    return torch.where(flag.reshape(flag.shape + (1,) * trailing), if_true, if_false)


def at_least(value: Any, floor: float) -> Any:
    """Of a number or a tensor."""
    return value.clamp(min=floor) if isinstance(value, Tensor) else max(value, floor)


def is_compiling_for_cpu(tensor: Tensor) -> bool:
    """Then a custom operator may look at values: the compiler does not see inside it, and no device is waited for."""
    return torch.compiler.is_compiling() and tensor.is_cpu and not is_transformed()


def outside_graph(function: Function) -> Function:
    """The function, such that ``torch.compile`` breaks its graph to call it and does not trace it."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(function)
    return function


def while_tracing(function: Function) -> Function:
    """Have ``torch.compile`` call this function once as it traces, and leave it out of the graph.

    This is ``torch.compiler.assume_constant_result``, without the seconds that importing the compiler takes.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def argsort(values: Tensor) -> Tensor:
    """Along the last axis, with ties in any order. On a CPU, NumPy's is several times as fast as torch's."""
    if reads_are_free(values):
        return _numpy_argsort(values)
    if is_compiling_for_cpu(values):
        return torch.ops.depbench.argsort(values.detach())
    return values.argsort(-1)


def _numpy_argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(values.detach().contiguous().numpy().argsort(-1))


# The wrappers of ``torch.library.custom_op`` would take longer than the sort.
_LIBRARY = torch.library.Library("depbench", "FRAGMENT")
_LIBRARY.define("argsort(Tensor values) -> Tensor")
_LIBRARY.impl("argsort", _numpy_argsort, "CPU")


@torch.library.register_fake("depbench::argsort", lib=_LIBRARY)
def _argsort_shape(values: Tensor) -> Tensor:
    return values.new_empty(values.shape, dtype=torch.long)


def lasting() -> AbstractContextManager[object]:
    """For writing buffers: no gradients, and no inference mode, whose tensors could never be updated outside it."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return torch.no_grad()
    return _outside_inference()


@contextmanager
def _outside_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield
