"""``levels=``: which columns of s and z are labels and which are quantities, whatever their dtype."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_count

# For one side: a count of labels or None, for all of its columns or by column.
Declared = int | tuple[int | None, ...] | None
Levels = dict[str, Declared]

_SIDES = ("s", "z")


class Side(NamedTuple):
    """The columns of s or z, by kind. Each part is (..., rows, columns), or None if the side has no such column.

    Attributes:
        labels: In int64.
        quantities: In the working precision.
        counts: How many labels each column of ``labels`` has, or None if that was not declared.
    """

    labels: Tensor | None = None
    quantities: Tensor | None = None
    counts: tuple[int, ...] | None = ()

    def columns(self) -> Tensor | None:
        """All of the side as one tensor: of floats, if it has both kinds."""
        if self.labels is None:
            return self.quantities
        if self.quantities is None:
            return self.labels
        return torch.cat([self.labels.to(self.quantities.dtype), self.quantities], -1)


def check_levels(levels: object) -> Levels:
    """The user's ``levels``, with each list as a tuple."""
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        raise InputError(f"levels must be a dict such as {{'s': 2, 'z': None}}, not {levels!r}.")
    checked: Levels = {}
    for name, declared in levels.items():
        if name not in _SIDES:
            raise unknown_name("side in levels", name, _SIDES)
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


def by_kind(name: str, columns: Tensor, levels: Levels) -> Side:
    """Sort a side's columns into labels and quantities: as declared, or else by dtype. Dtypes are not yet changed."""
    if name not in levels:
        return Side(quantities=columns) if columns.is_floating_point() else Side(labels=columns, counts=None)
    declared = levels[name]
    width = columns.shape[-1]
    by_column = declared if isinstance(declared, tuple) else (declared,) * width
    if len(by_column) != width:
        raise InputError(f"levels[{name!r}] declares {len(by_column)} columns, but {name} has {width}.")
    labels = [place for place, count in enumerate(by_column) if count is not None]
    quantities = [place for place, count in enumerate(by_column) if count is None]
    counts = tuple(count for count in by_column if count is not None)
    return Side(_columns_at(columns, labels), _columns_at(columns, quantities), counts)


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
