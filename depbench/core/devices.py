"""Checks of the device and the precision."""

from contextlib import AbstractContextManager, nullcontext

import torch

from depbench.core.errors import InputError
from depbench.core.options import check_choice


def check_device(device: str | torch.device) -> torch.device:
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Unknown device {device!r}. Use 'cpu' or 'cuda'.") from error
    if chosen.type not in ("cpu", "cuda"):
        raise InputError(f"Device {str(device)!r} is not supported. Use 'cpu' or 'cuda'.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {str(device)!r} was asked for, but torch finds no such CUDA device.")
    return chosen


def reads_are_free(tensor: torch.Tensor) -> bool:
    """Whether Python can look at a value at no cost. On a GPU, each look waits for all the work queued there."""
    return tensor.is_cpu


def full_precision(like: torch.Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on this tensor's device."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()


def check_dtype(dtype: object) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, ("float32", "float64"))
    return getattr(torch, name)
