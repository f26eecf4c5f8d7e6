"""From a side's columns to the bases that are tested, with z taken out."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.conditioning.conditioner import Conditioner
from depbench.estimators.auto.conditioning.terms import indicators
from depbench.estimators.auto.scoring.bases import Basis, label_basis, number_basis, orthonormalised
from depbench.estimators.ranks import mid_ranks

# A column is lumpy if two rows are tied with more than this probability. Its residuals would be a function of z on
# each lump, and fine functions of them would be as rough in z.
_LUMPY_TIES = 0.02
# The functions of a lumpy column given a continuous z: finer ones have means that the regression has not followed.
_LUMPY_FUNCTIONS = 4
# A function is dropped if z leaves less than this share of its variance: the rest may be the regression's error.
_LEAST_LEFT_BY_Z = 0.005
# With fewer rows for each, a sum of squared scores strays from its distribution.
_ROWS_PER_FUNCTION = 6
_ROWS_PER_CONTRAST = 4
_GUIDE_LABELS = 4
# Columns go through in batches of about this many function values.
_BATCH_ELEMENTS = 2**21


@dataclass(frozen=True)
class Side:
    """Columns as (columns, rows), NaN where missing: ``numbers`` have an order, and ``labels`` are codes."""

    numbers: Tensor
    labels: Tensor

    @classmethod
    def of(cls, variable: Variable) -> "Side":
        """Discrete numbers, such as ratings and counts, keep their order."""
        is_text = variable.discrete_values[0].isnan()
        numbers = variable.continuous
        if not is_text.all():
            numbers = torch.cat([numbers, variable.discrete_values[:, ~is_text]], 1)
        return cls(numbers.T, variable.discrete[:, is_text].T.double())

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.labels)

    @property
    def rows(self) -> int:
        return self.numbers.shape[1]

    def as_numbers(self) -> Tensor:
        """The numbers, and flags of the commonest labels."""
        if len(self.labels) == 0:
            return self.numbers
        flags = [indicators(column, _GUIDE_LABELS).T for column in self.labels]
        return torch.cat([self.numbers.double(), *flags])


@dataclass(frozen=True)
class Expander:
    """Makes bases.

    Attributes:
        conditioner: Takes z out; None if there is no z.
        functions: The most functions of a number.
        contrasts: The most contrasts between the labels of a column.
    """

    conditioner: Conditioner | None
    functions: int
    contrasts: int
    random: Random

    def batches(self, side: Side) -> Iterator[Basis]:
        """The side's columns in order, numbers first, a bounded amount at a time."""
        for numbers in in_batches(side.numbers, self.functions):
            yield self.of_numbers(numbers)
        for labels in in_batches(side.labels, self.contrasts):
            yield self.of_labels(labels)

    def of_numbers(self, numbers: Tensor) -> Basis:
        count = max(2, min(self.functions, numbers.shape[1] // _ROWS_PER_FUNCTION))
        if self.conditioner is None:
            return number_basis(numbers, count)
        is_lumpy = _are_lumpy(numbers)
        is_coarse = is_lumpy & (not self.conditioner.is_exact)
        if is_coarse.all():
            count = min(count, _LUMPY_FUNCTIONS)
        basis = number_basis(self._errors(numbers, is_lumpy), count)
        basis.values[is_coarse, :, _LUMPY_FUNCTIONS:] = 0
        return self._without_z(basis)

    def of_labels(self, labels: Tensor) -> Basis:
        basis = label_basis(labels, min(self.contrasts, labels.shape[1] // _ROWS_PER_CONTRAST), self.random)
        return basis if self.conditioner is None else self._without_z(basis)

    def ranks(self, numbers: Tensor) -> Tensor:
        """Those that the functions of (columns, rows) are made from."""
        if self.conditioner is None:
            return mid_ranks(numbers)
        return mid_ranks(self._errors(numbers, _are_lumpy(numbers)))

    def residuals(self, functions: Tensor) -> Tensor:
        """Of functions (columns, rows, functions)."""
        if self.conditioner is None:
            return functions - functions.mean(1, keepdim=True)
        return functions - self.conditioner.fitted(functions)

    def _errors(self, numbers: Tensor, is_lumpy: Tensor) -> Tensor:
        assert self.conditioner is not None
        errors = numbers.to(torch.float64, copy=True)
        if not is_lumpy.all():
            errors[~is_lumpy] = self.conditioner.errors(numbers[~is_lumpy])
        return errors

    def _without_z(self, basis: Basis) -> Basis:
        values = orthonormalised(self.residuals(basis.values), basis.present, _LEAST_LEFT_BY_Z)
        return Basis.of(values, basis.ends, basis.present)


def batch_size(rows: int, functions: int) -> int:
    """How many columns can be expanded at once in so many functions."""
    return max(1, _BATCH_ELEMENTS // (rows * functions))


def in_batches(columns: Tensor, functions: int) -> Iterator[Tensor]:
    """Contiguous batches of (columns, rows), each of the ``batch_size``."""
    size = batch_size(columns.shape[1], functions)
    for start in range(0, len(columns), size):
        yield columns[start : start + size].contiguous()


def _are_lumpy(numbers: Tensor) -> Tensor:
    shares = []
    for column in numbers:
        counts = column[~column.isnan()].unique(return_counts=True)[1].double()
        shares.append((counts * (counts - 1)).sum() / counts.sum().square())
    return torch.stack(shares) > _LUMPY_TIES
