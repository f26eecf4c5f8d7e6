"""``levels``, ``weight`` and ``whiten`` for a subclass whose ``update(code, s, z)`` knows none of them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor

from depbench.core.devices import reads_are_free


def is_plain_update(update: object) -> bool:
    """Whether it takes the penalty, two sides and ``z``, and nothing else."""
    return inspect.isfunction(update) and list(inspect.signature(update).parameters)[3:] == ["z"]


def taking_weights(own_update: Callable[..., Any]) -> Callable[..., Any]:
    """That ``update``, given its batch as ``score`` will be. Without the options, it gets the user's own tensors."""

    @functools.wraps(own_update)
    def update(self: Any, code: Tensor, s: Tensor, z: Tensor | None = None, weight: Tensor | None = None) -> Any:
        is_outermost = type(self).update is update  # Not a parent's, reached through super().
        is_plain = weight is None and not self.is_declared
        if not is_outermost or (is_plain and self.validate):
            return own_update(self, code, s, z=z)
        batch = self.checked_batch(code, s, z, weight)
        if reads_are_free(batch.code) and not batch.is_finite():
            return None
        if is_plain:
            return own_update(self, code, s, z=z)
        for penalty, part in self.unweighted_parts(batch):
            condition = _shaped_as(z, part.z.columns())
            own_update(penalty, _shaped_as(code, part.code), _shaped_as(s, part.attribute), z=condition)
        return None

    del update.__wrapped__  # So that its signature shows the weight.
    return update


def _shaped_as(given: Tensor | None, columns: Tensor | None) -> Tensor | None:
    """A vector again, if the user passed one."""
    if given is None or columns is None or given.ndim > 1:
        return columns
    return columns.squeeze(-1)
