"""Where a computation runs, and in what precision."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from depbench.core.errors import InputError
from depbench.core.options import check_choice

_DEVICE_NAMES = "Use 'cpu', 'cuda' or a numbered GPU such as 'cuda:1'."
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")  # Before torch 2.13, the compiler cannot trace a call that asks.

# The switches that let a float32 product round its factors to TF32 or bfloat16, and their settings that do not.
_PRODUCT_SWITCHES = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
_EXACT_SETTINGS = ("none", "ieee")


def check_device(device: str | torch.device) -> torch.device:
    """The device, if this machine has it. ``cpu:0`` comes back as ``cpu``, so ``str`` of the result is its one name."""
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Unknown device {device!r}. {_DEVICE_NAMES}") from error
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type != "cuda":
        raise InputError(f"Device {str(device)!r} is not supported. {_DEVICE_NAMES}")
    if (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {str(device)!r} was asked for, but torch finds no such CUDA device.")
    return chosen


def is_cpu(device: str | torch.device) -> bool:
    """True of ``cpu:0`` too, which a comparison with ``"cpu"`` would take for a GPU."""
    return torch.device(device).type == "cpu"


def reads_are_free(tensor: torch.Tensor) -> bool:
    """Whether Python can look at a value at no cost.

    On a GPU, each look waits for all the work queued there. Under ``torch.compile`` it breaks the graph, and under
    ``torch.func`` it is an error.
    """
    if torch.compiler.is_compiling() or is_transformed():
        return False
    return tensor.is_cpu


def is_transformed() -> bool:
    """Whether this runs inside ``torch.func.vmap`` or one of its kin. Torch has no public name for it."""
    return torch._C._are_functorch_transforms_active()


def full_precision(place: torch.Tensor | torch.device) -> AbstractContextManager[object]:
    """Compute in the tensors' own precision: no autocast, and no TF32 or bfloat16 inside float32 products.

    A squared distance is a difference of products, of which TF32 would keep three digits. The user's settings are back
    when the block ends. A compiled graph cannot change them, so there the block only turns autocast off.

    Args:
        place: The device that computes, or a tensor on it.
    """
    device = place.device if isinstance(place, torch.Tensor) else place
    if torch.compiler.is_compiling():
        return _without_autocast(device.type)
    return _without_shortcuts(device.type)


def _without_autocast(kind: str) -> AbstractContextManager[object]:
    if kind in _AUTOCAST_DEVICES and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


@contextmanager
def _without_shortcuts(kind: str) -> Iterator[None]:
    with _without_autocast(kind), _EXACT_PRODUCTS:
        yield


class _ExactProducts:
    """The switches belong to the whole process: the first thread to enter sets them, and the last to leave restores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if any(switch.fp32_precision not in _EXACT_SETTINGS for switch in _PRODUCT_SWITCHES):
                self._make_exact()
            self._entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entered -= 1
            if self._entered == 0:
                self._undo.close()

    def _make_exact(self) -> None:
        for switch in _PRODUCT_SWITCHES:
            self._undo.callback(_restore, switch, switch.fp32_precision)
            switch.fp32_precision = "ieee"
        # Torch keeps its older setting beside the switches, and raises on reading either while they disagree. The older
        # one can always be read once the switches are exact.
        self._undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")


_EXACT_PRODUCTS = _ExactProducts()


def _restore(switch: Any, setting: str) -> None:
    """A switch at "none" reads as ``torch.backends.fp32_precision``. One that followed it must go on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != setting:
        switch.fp32_precision = setting


def check_dtype(dtype: object) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, ("float32", "float64"))
    return getattr(torch, name)
