"""What a penalty learns, held so that trainers leave it intact.

A penalty's model takes its shapes from the data, and grows when a new label arrives. Buffers cannot do that:
``AveragedModel`` and ``DistributedDataParallel`` pair the buffers of two copies of a module and assume equal shapes,
and ``.half()`` on a parent module would round a running sum until it stops moving. So the state is kept in plain
tensor attributes, which ``Stateful`` saves, loads and moves as buffers would be.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

_HALF_PRECISION = (torch.float16, torch.bfloat16)


class Stateful(nn.Module):
    """A module with tensors that are in its ``state_dict`` and follow ``.to()``, but are not among its ``buffers()``.

    They keep their precision under a cast to half precision, and take the saved shapes in ``load_state_dict``. Weight
    averaging does not touch them, and each process of a distributed run has its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._state_names: tuple[str, ...] = ()

    def register_state(self, name: str, tensor: Tensor) -> None:
        """As ``register_buffer``. The attribute may later be changed in place, or replaced by one of any shape."""
        self._state_names = (*self._state_names, name)
        setattr(self, name, _at_least_float32(tensor))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name in self._state_names:
            tensor = getattr(self, name)
            with torch.inference_mode(False):  # An inference tensor could never be updated in training.
                moved = fn(tensor)
                if moved.dtype in _HALF_PRECISION:
                    moved = tensor.to(moved.device)
            setattr(self, name, moved)
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._state_names:
            destination[prefix + name] = getattr(self, name).detach()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        *errors: Any,
    ) -> None:
        others = dict(state_dict)
        for name in self._state_names:
            saved = others.pop(prefix + name, None)
            if saved is None:
                missing_keys.append(prefix + name)
                continue
            is_assigned = local_metadata.get("assign_to_params_buffers", False)
            device = saved.device if is_assigned else getattr(self, name).device
            with torch.inference_mode(False):
                setattr(self, name, _at_least_float32(saved.detach().to(device, copy=True)))
        super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, *errors)


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _HALF_PRECISION else tensor
