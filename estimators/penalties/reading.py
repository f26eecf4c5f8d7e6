"""The result of scoring a batch, and the counts of batches that could not be scored in full."""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.tracing import Flag

COUNTERS = ("batches", "tiny_batches", "incomplete_batches", "stale_batches")


class Reading(NamedTuple):
    """The value of a batch, and what there is to count about it. In a stack, each has one element a model."""

    value: Tensor
    is_tiny: Flag = False
    is_incomplete: Flag = False
    is_stale: Flag = False

    def plus(self, other: "Reading") -> "Reading":
        """With another term on the same rows."""
        is_incomplete = self.is_incomplete | other.is_incomplete
        return Reading(self.value + other.value, self.is_tiny, is_incomplete, self.is_stale | other.is_stale)

    def add_to(self, counts: Tensor) -> None:
        """Count this batch, once for each model, in the order of ``COUNTERS``."""
        flags = (True, self.is_tiny, self.is_incomplete, self.is_stale)
        if any(isinstance(flag, Tensor) for flag in flags):
            nothing = torch.zeros_like(self.value, dtype=torch.bool)
            counts.add_(torch.stack([(nothing | flag).sum() for flag in flags]))
            return
        for place, flag in enumerate(flags):
            if flag:
                counts[place].add_(self.value.numel())


def zero_for(batch: Batch) -> Tensor:
    """A zero that belongs to the inputs' graph, so that ``backward`` works."""
    zero = (batch.code * 0).sum((-2, -1)).to(batch.dtype)
    if batch.s.quantities is None:
        return zero
    return zero + (batch.s.quantities * 0).sum((-2, -1))
