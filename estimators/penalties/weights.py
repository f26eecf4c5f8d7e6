"""Sums and means over weighted rows. Rows run along axis −2, and any axes before it are kept."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.estimators.penalties.linear import product

# The least divisor for a sum of weights, so that a stratum without rows has means of 0.
_NO_WEIGHT = 1e-12


class RowWeights(NamedTuple):
    """How often each row counts. A row of weight 0 is left out, and one of weight 2 is as two equal rows.

    Where there are leading axes, the last of them runs over strata, and each row has weight in one stratum at most.

    Attributes:
        values: (..., rows, 1), or None if every row counts once.
        total: Their sum, which stands for n in every formula: a number if ``values`` is None, else (..., 1, 1).
        is_mask: Whether all values are known to be 0 or 1.
    """

    values: Tensor | None
    total: Any
    is_mask: bool

    @classmethod
    def equal(cls, rows: int) -> "RowWeights":
        return cls(None, rows, True)

    @classmethod
    def of(cls, values: Tensor, is_mask: bool = False) -> "RowWeights":
        return cls(values, values.sum(-2, keepdim=True).clamp(min=_NO_WEIGHT), is_mask)

    @classmethod
    def counting(cls, values: Tensor, is_whole: Tensor) -> "RowWeights":
        """A user's weights. Whole numbers count rows. Others are relative, and get a mean of 1 where they are not 0."""
        mean = cls.of((values > 0).to(values.dtype)).mean(values)
        values = values / torch.where(is_whole | (mean == 0), 1.0, mean)
        # The total is a count of rows, which rounding must not take below a threshold.
        return cls(values, values.sum(-2, keepdim=True).round().clamp(min=1), False)

    @property
    def effective(self) -> Any:
        """Kish's (Σw)² / Σw²: the number of equal rows whose mean would be as noisy."""
        if self.values is None or self.is_mask:
            return self.total
        squares = (self.values / self.total).square().sum(-2, keepdim=True)
        return 1 / squares.clamp(min=_NO_WEIGHT)

    def take(self, rows: slice, count: int) -> "RowWeights":
        """The weights of the ``count`` rows in this slice."""
        if self.values is None:
            return RowWeights.equal(count)
        return RowWeights.of(self.values[..., rows, :], self.is_mask)

    def apply(self, columns: Tensor) -> Tensor:
        """Each row times its weight."""
        return columns if self.values is None else columns * self.values

    def blank(self, columns: Tensor, fill: float = 0.0) -> Tensor:
        """With ``fill`` in the rows that are left out. No gradient reaches those, whatever they hold."""
        return columns if self.values is None else torch.where(self.values > 0, columns, fill)

    def sum(self, columns: Tensor) -> Tensor:
        """(..., rows, d) -> (..., 1, d)."""
        return self.apply(columns).sum(-2, keepdim=True)

    def mean(self, columns: Tensor) -> Tensor:
        """(..., rows, d) -> (..., 1, d)."""
        if self.values is None:
            return columns.mean(-2, keepdim=True)
        return self.sum(columns) / self.total

    def centred(self, columns: Tensor) -> Tensor:
        """Less their means, and 0 in the rows that are left out."""
        return self.blank(columns - self.mean(columns))

    def moments(self, first: Tensor, second: Tensor) -> Tensor:
        """The mean outer product of the rows: (..., rows, a) and (..., rows, b) -> (..., a, b)."""
        return product(first.mT, self.apply(second)) / self.total

    def merged(self, columns: Tensor) -> Tensor:
        """Each row as its own stratum has it: (..., strata, rows, d) -> (..., 1, rows, d).

        One matrix over pairs of rows then serves all strata.
        """
        if self.values is None or self.values.ndim == 2:
            return columns
        return self.blank(columns, 0).sum(-3, keepdim=True)

    def same_stratum(self) -> Tensor:
        """Which pairs of rows share a stratum, for ``merged`` columns. The rows that are left out form one too."""
        assert self.values is not None
        if self.values.ndim == 2:
            return self.values.new_ones(1, 1, dtype=torch.bool)
        numbers = torch.arange(1, self.values.shape[-3] + 1, dtype=self.values.dtype, device=self.values.device)
        own = self.merged(numbers[:, None, None])
        return own == own.mT


def are_whole(weight: Tensor) -> Tensor:
    """Whether all weights (..., rows, 1) are whole numbers: (..., 1, 1)."""
    return (weight == weight.floor()).all(-2, keepdim=True)
