"""Checked data, as estimators receive it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from depbench.core.doubts import Doubt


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
    """One variable of a problem. Constant columns are gone, and numbers are centred on their median.

    Attributes:
        continuous: (n, a) floats in the data's own units.
        discrete: (n, b) integer codes.
        discrete_values: (n, b) the numbers behind those codes; NaN in a column of text.
        names: What messages call each column, the continuous ones first. Empty for a variable that no user passed.

    Example:
        >>> import torch
        >>> from depbench.core.samples import Variable
        >>> variable = Variable.of_numbers(torch.tensor([[0.5, 1.0], [-0.5, 1.0], [0.0, 2.0]]))
        >>> variable.width, variable.is_discrete, variable.take(torch.tensor([0, 1])).width
        (2, False, 1)
    """

    continuous: Tensor
    discrete: Tensor
    discrete_values: Tensor
    names: tuple[str, ...] = ()

    @staticmethod
    def of_numbers(columns: Tensor) -> "Variable":
        """A variable whose columns (n, a) are all continuous, taken as they are."""
        return Variable(columns, columns[:, :0].long(), columns[:, :0])

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.continuous.shape[1] + self.discrete.shape[1]

    @property
    def is_discrete(self) -> bool:
        """Whether it has no continuous column."""
        return self.continuous.shape[1] == 0

    @property
    def is_text(self) -> Tensor:
        """For each discrete column, whether it has no numbers behind its codes, shape (b,)."""
        return self.discrete_values[0].isnan()

    def codes(self) -> Tensor:
        """One code for each combination of the discrete columns, shape (n,)."""
        return joint_codes(self.discrete)

    def columns(self) -> Tensor:
        """Every column as floats, shape (n, width): the continuous ones, then the codes."""
        return torch.cat([self.continuous, self.discrete.to(self.continuous.dtype)], 1)

    def continuous_part(self) -> "Variable":
        """This variable without its discrete columns."""
        return Variable.of_numbers(self.continuous)

    def take(self, rows: Tensor) -> "Variable":
        """Some rows, without the columns that are constant on them."""
        continuous = self.continuous[rows]
        discrete = self.discrete[rows]
        kept = _varies(discrete)
        varies = _varies(continuous)
        names = tuple(compress(self.names, torch.cat([varies, kept]).tolist())) if self.names else ()
        return Variable(continuous[:, varies], discrete[:, kept], self.discrete_values[rows][:, kept], names)


def _varies(columns: Tensor) -> Tensor:
    return (columns != columns[:1]).any(0)


@dataclass(frozen=True)
class Samples:
    """Paired rows of x, y and z, as an estimator's ``from_samples`` receives them. ``len`` gives their number.

    Attributes:
        x: One variable, with its ``continuous`` and ``discrete`` columns.
        y: The other variable.
        z: What is given. Without a z, it has no columns.
        notes: What checking the input found. ``estimate`` adds them to the warnings.
        groups: (n,), each row's subject or other group, numbered from 0. None where the rows are independent.
        doubts: What checking the input found that makes any result on these rows unreliable.

    Example:
        >>> import depbench
        >>> class Describe(depbench.Estimator):
        ...     def from_samples(self, data: depbench.Samples, random):
        ...         print(len(data), data.x.is_discrete, data.y.is_discrete, sorted(map(len, data.strata())))
        ...         return depbench.Estimate(0.0, "mi")
        >>> _ = depbench.estimate(Describe(), [0.1, 0.7, 0.4, 0.2, 0.9], list("ababb"), z=list("uuvvv"))
        5 False True [2, 3]
    """

    x: Variable
    y: Variable
    z: Variable
    notes: tuple[str, ...] = ()
    groups: Tensor | None = None
    doubts: tuple[Doubt, ...] = ()

    def __len__(self) -> int:
        return len(self.x.continuous)

    @property
    def width(self) -> int:
        """The columns of x, y and z together."""
        return self.x.width + self.y.width + self.z.width

    @property
    def has_constant_side(self) -> bool:
        """Whether x or y has no column left, so that the dependence is 0."""
        return self.x.width == 0 or self.y.width == 0

    def swapped(self) -> "Samples":
        """With x and y exchanged."""
        return replace(self, x=self.y, y=self.x)

    def take(self, rows: Tensor) -> "Samples":
        """Some rows, without the columns that are constant on them. Their groups are numbered from 0 again."""
        groups = None if self.groups is None else self.groups[rows].unique(return_inverse=True)[1]
        return Samples(self.x.take(rows), self.y.take(rows), self.z.take(rows), groups=groups, doubts=self.doubts)

    def strata(self) -> Iterator[Tensor]:
        """The row numbers of each level of z's discrete columns."""
        if self.z.discrete.shape[1] == 0:
            yield torch.arange(len(self), device=self.z.discrete.device)
            return
        codes = self.z.codes()
        yield from codes.argsort(stable=True).split(codes.bincount().tolist())
