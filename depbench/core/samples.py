"""Checked data, as estimators receive it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor


def joint_codes(columns: Tensor) -> Tensor:
    """Number the distinct rows 0, 1, ... in sorted order: (n, k) -> (n,)."""
    if columns.shape[1] == 0:
        return torch.zeros(len(columns), dtype=torch.long, device=columns.device)
    codes = _numbered(columns[:, 0])
    # Column by column, because unique(dim=0) is hundreds of times slower.
    for column in columns.T[1:]:
        codes = _numbered(codes * len(columns) + _numbered(column))
    return codes


def _numbered(column: Tensor) -> Tensor:
    if column.dtype == torch.long:
        low, high = column.aminmax()
        if int(low) == 0 and int(high) <= 1:  # The commonest labels are numbered already, and need no sort.
            return column
    return column.unique(return_inverse=True)[1]


def level_count(codes: Tensor) -> int:
    return int(codes.max()) + 1


@dataclass(frozen=True)
class Variable:
    """One side of a problem. Constant columns are gone, and numbers are centred on their median.

    Attributes:
        continuous: (n, a) floats in the data's own units.
        discrete: (n, b) integer codes.
        discrete_values: (n, b) the numbers behind those codes; NaN in a column of text.
    """

    continuous: Tensor
    discrete: Tensor
    discrete_values: Tensor

    @property
    def width(self) -> int:
        return self.continuous.shape[1] + self.discrete.shape[1]

    @property
    def is_discrete(self) -> bool:
        return self.continuous.shape[1] == 0

    def codes(self) -> Tensor:
        """One code for each combination of the discrete columns, shape (n,)."""
        return joint_codes(self.discrete)

    def columns(self) -> Tensor:
        """Every column as floats, shape (n, width)."""
        return torch.cat([self.continuous, self.discrete.to(self.continuous.dtype)], 1)

    def take(self, rows: Tensor) -> "Variable":
        """Some rows, without the columns that are constant on them."""
        continuous, discrete = self.continuous[rows], self.discrete[rows]
        varies, differs = (continuous != continuous[:1]).any(0), (discrete != discrete[:1]).any(0)
        return Variable(continuous[:, varies], discrete[:, differs], self.discrete_values[rows][:, differs])


@dataclass(frozen=True)
class Samples:
    """Paired rows of x, y and z. Without a z, ``z`` has no columns."""

    x: Variable
    y: Variable
    z: Variable
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.x.continuous)

    @property
    def has_constant_side(self) -> bool:
        return self.x.width == 0 or self.y.width == 0

    def swapped(self) -> "Samples":
        return replace(self, x=self.y, y=self.x)

    def take(self, rows: Tensor) -> "Samples":
        return Samples(self.x.take(rows), self.y.take(rows), self.z.take(rows))

    def strata(self) -> Iterator[Tensor]:
        """The row numbers of each level of z's discrete columns."""
        codes = self.z.codes()
        yield from codes.argsort(stable=True).split(codes.bincount().tolist())
