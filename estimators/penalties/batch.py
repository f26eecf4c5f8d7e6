"""A user's tensors as one checked ``Batch``.

``levels=`` says which columns of s and z are categorical (labels) and which are continuous. Without it,
the dtype decides. ``read_batch`` sorts the columns by kind, validates them, converts them to the working precision, and
zeroes the rows of weight 0, so that nothing later has to think about NaN in a row that does not count.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.batches import check_finite, check_matrices, check_weights, working_dtype
from depbench.core.devices import reads_are_free
from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_count
from depbench.estimators.penalties.ops import RowWeights, are_counts, known, outside_graph

# For one variable: a count of labels or None, for all of its columns or by column.
Declared = int | tuple[int | None, ...] | None
Levels = dict[str, Declared]

_VARIABLES = ("s", "z")


class BatchVariable(NamedTuple):
    """The columns of s or z, by kind. Each part is (..., rows, columns), or None if the variable has no such column.

    Attributes:
        labels: In int64.
        continuous: In the working precision.
        counts: How many labels each column of ``labels`` has, or None if that was not declared.
    """

    labels: Tensor | None = None
    continuous: Tensor | None = None
    counts: tuple[int, ...] | None = ()

    def columns(self) -> Tensor | None:
        """All of the variable as one tensor: of floats, if it has both kinds."""
        if self.labels is None:
            return self.continuous
        if self.continuous is None:
            return self.labels
        return torch.cat([self.labels.to(self.continuous.dtype), self.continuous], -1)


def check_levels(levels: object) -> Levels:
    """The user's ``levels``, with each list as a tuple."""
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        raise InputError(f"levels must be a dict such as {{'s': 2, 'z': None}}, not {levels!r}.")
    checked: Levels = {}
    for name, declared in levels.items():
        if name not in _VARIABLES:
            raise unknown_name("variable in levels", name, _VARIABLES)
        if isinstance(declared, Sequence) and not isinstance(declared, str):
            checked[name] = tuple(_checked_count(name, count) for count in declared)
        else:
            checked[name] = _checked_count(name, declared)
    return checked


def _checked_count(name: str, count: Any) -> int | None:
    if count is None:
        return None
    check_count(f"levels[{name!r}], a count of labels (None declares a quantity),", count)
    return int(count)


def by_kind(name: str, columns: Tensor, levels: Levels) -> BatchVariable:
    """Sort a variable's columns into labels and continuous: as declared, or else by dtype. No dtype changes yet."""
    if name not in levels:
        return (
            BatchVariable(continuous=columns)
            if columns.is_floating_point()
            else BatchVariable(labels=columns, counts=None)
        )
    declared = levels[name]
    width = columns.shape[-1]
    by_column = declared if isinstance(declared, tuple) else (declared,) * width
    if len(by_column) != width:
        raise InputError(f"levels[{name!r}] declares {len(by_column)} columns, but {name} has {width}.")
    labels = [place for place, count in enumerate(by_column) if count is not None]
    continuous = [place for place, count in enumerate(by_column) if count is None]
    counts = tuple(count for count in by_column if count is not None)
    return BatchVariable(_columns_at(columns, labels), _columns_at(columns, continuous), counts)


def _columns_at(columns: Tensor, places: list[int]) -> Tensor | None:
    if not places:
        return None
    if len(places) == columns.shape[-1]:
        return columns
    return torch.stack([columns[..., place] for place in places], -1)  # An index would have to be sent to the device.


def in_range(labels: Tensor, counts: tuple[int, ...]) -> Tensor:
    """Which rows hold whole numbers from 0 to count − 1 in every column, shape (..., rows, 1)."""
    if labels.is_floating_point():
        is_valid = (labels >= 0) & (labels == labels.floor())
    else:
        labels = labels.long()
        is_valid = labels >= 0
    for place, count in enumerate(counts):
        is_valid = is_valid & (labels[..., place : place + 1] < count)
    return is_valid.all(-1, keepdim=True)


def is_plainly_in_range(labels: Tensor, counts: tuple[int, ...]) -> bool:
    """A quicker look than ``in_range``, which settles the usual batch."""
    if labels.numel() == 0 or (labels.dtype == torch.bool and min(counts) > 1):
        return True
    low, high = labels.aminmax()
    is_within = low.item() >= 0 and high.item() < min(counts)
    return is_within and not (labels.is_floating_point() and labels.frac().any())


def out_of_range_error(name: str, labels: Tensor, counts: tuple[int, ...], is_valid: Tensor) -> InputError:
    bad_rows = labels[~is_valid[..., 0]]
    return InputError(
        f"{name} holds {_listed(bad_rows[0].tolist())}, but levels= declares {_listed(list(counts))} labels, numbered "
        f"from 0. {len(bad_rows)} of {is_valid.numel()} rows are out of range. Give a row weight 0 to leave it out."
    )


def _listed(values: list[Any]) -> str:
    return str(values[0] if len(values) == 1 else values)


class Batch(NamedTuple):
    """Tensors of shape (rows, columns), or (stack, rows, columns). A row of weight 0 holds zeros in all of them.

    Attributes:
        code: Floats in the working precision, or int64 labels.
        weight: (..., rows, 1), or None if all rows count once.
        is_mask: Whether each weight is known to be 0 or 1.
        dtype: The working precision.
    """

    code: Tensor
    s: BatchVariable
    z: BatchVariable
    weight: Tensor | None
    is_mask: bool
    dtype: torch.dtype

    @property
    def rows(self) -> int:
        return self.code.shape[-2]

    @property
    def is_declared(self) -> bool:
        """Whether every shape that scoring needs is known without a look at the values."""
        return self.code.is_floating_point() and self.s.counts is not None and self.z.counts is not None

    @property
    def attribute(self) -> Tensor:
        """The columns of an s that is of one kind."""
        columns = self.s.continuous if self.s.labels is None else self.s.labels
        assert columns is not None
        return columns

    @property
    def level_counts(self) -> tuple[int, ...]:
        """The counts of z's declared labels. Without labels there is one level."""
        return self.z.counts or (1,)

    @property
    def strata_count(self) -> int:
        return math.prod(self.level_counts)

    @property
    def row_weights(self) -> RowWeights:
        if self.weight is None:
            return RowWeights.equal(self.rows)
        return RowWeights.counting(self.weight, are_counts(self.weight))

    def is_finite(self) -> bool:
        parts = (self.code, self.s.continuous, self.z.continuous, self.weight)
        return all(part is None or bool(part.isfinite().all()) for part in parts)

    def take(self, index: Tensor | int) -> "Batch":
        """Along the first axis: some rows, or one model of a stack."""
        return self._replace(
            code=_taken(self.code, index),
            s=BatchVariable(_taken(self.s.labels, index), _taken(self.s.continuous, index), self.s.counts),
            z=BatchVariable(_taken(self.z.labels, index), _taken(self.z.continuous, index), self.z.counts),
            weight=_taken(self.weight, index),
        )

    def chained(self) -> tuple["Batch", "Batch"]:
        """For an s of both kinds: the batch of its labels, and that of its continuous columns given those."""
        assert self.s.labels is not None and self.s.counts is not None
        labels = self.s.labels
        if self.z.labels is not None:
            labels = torch.cat([self.z.labels, labels], -1)
        counts = None if self.z.counts is None else self.z.counts + self.s.counts
        of_labels = self._replace(s=BatchVariable(self.s.labels, None, self.s.counts))
        of_continuous = self._replace(
            s=BatchVariable(None, self.s.continuous), z=BatchVariable(labels, self.z.continuous, counts)
        )
        return of_labels, of_continuous


def _taken(columns: Any, index: Tensor | int) -> Any:
    if columns is None:
        return None
    return columns[index] if isinstance(index, int) else columns.index_select(0, index)


def read_batch(given: dict[str, object], levels: Levels, stack: int | None, validate: bool) -> Batch:
    """Check ``code``, ``s``, and ``z`` and ``weight`` where given. Values are looked at only to ``validate``.

    Without that, a row whose label is out of range, or whose weight is negative or NaN, is given weight 0.
    """
    matrices = check_matrices(given, stack)
    code = matrices["code"]
    weight = matrices.get("weight")
    if weight is not None and weight.shape[-1] != 1:
        raise InputError(f"weight must hold one number a row, but it has {weight.shape[-1]} columns.")
    variables: dict[str, BatchVariable] = {
        name: by_kind(name, matrices[name], levels) for name in ("s", "z") if name in matrices
    }
    if validate:
        outside_graph(_check_values)(code, variables, weight)

    is_counted = None if weight is None else weight > 0
    if not validate:
        is_counted = _without_strays(is_counted, variables)
    dtype = working_dtype(
        code, *[variable.continuous for variable in variables.values() if variable.continuous is not None]
    )
    code = _converted(code, dtype if code.is_floating_point() else torch.long, is_counted)
    s = _converted_variable(variables["s"], dtype, is_counted)
    z = _converted_variable(variables.get("z", BatchVariable()), dtype, is_counted)
    if is_counted is None:
        return Batch(code, s, z, None, True, dtype)
    if weight is None or weight.dtype == torch.bool:
        return Batch(code, s, z, is_counted.to(dtype), True, dtype)
    return Batch(code, s, z, _converted(weight.detach(), dtype, is_counted), False, dtype)


def _check_values(code: Tensor, variables: dict[str, BatchVariable], weight: Tensor | None) -> None:
    is_counted = None
    if weight is not None:
        check_weights(weight)
        is_counted = weight > 0
    numbers = {"code": code} | {
        name: variable.continuous for name, variable in variables.items() if variable.continuous is not None
    }
    check_finite({name: _converted(columns, columns.dtype, is_counted) for name, columns in numbers.items()})
    for name, variable in variables.items():
        if variable.labels is None or variable.counts is None:
            continue
        labels = _converted(variable.labels, variable.labels.dtype, is_counted)
        if is_plainly_in_range(labels, variable.counts):
            continue
        is_valid = in_range(labels, variable.counts)
        if not is_valid.all():
            check_finite({name: labels})
            raise out_of_range_error(name, labels, variable.counts, is_valid)


def _without_strays(is_counted: Tensor | None, variables: dict[str, BatchVariable]) -> Tensor | None:
    """Leave out the rows with a label outside its declared range."""
    for variable in variables.values():
        if variable.labels is None or variable.counts is None:
            continue
        if reads_are_free(variable.labels) and is_plainly_in_range(variable.labels, variable.counts):
            continue
        is_valid = in_range(variable.labels, variable.counts)
        if known(is_valid) is not True:
            is_counted = is_valid if is_counted is None else is_counted & is_valid
    return is_counted


def _converted(columns: Tensor, dtype: torch.dtype, is_counted: Tensor | None) -> Tensor:
    if is_counted is not None:
        columns = torch.where(is_counted, columns, columns.new_zeros(()))
    return columns if columns.dtype == dtype else columns.to(dtype)


def _converted_variable(variable: BatchVariable, dtype: torch.dtype, is_counted: Tensor | None) -> BatchVariable:
    labels = None if variable.labels is None else _converted(variable.labels, torch.long, is_counted)
    continuous = None if variable.continuous is None else _converted(variable.continuous, dtype, is_counted)
    return BatchVariable(labels, continuous, variable.counts)
