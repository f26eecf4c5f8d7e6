"""The one place where the data of an estimate or a test is checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from depbench.core.columns import Column, take_rows
from depbench.core.devices import check_device
from depbench.core.discreteness import Kind, choose_kinds
from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_flag
from depbench.core.samples import Samples, Variable, joint_codes, level_count
from depbench.core.sides import read_side
from depbench.core.totals import totals_row

Sides = Mapping[str, Sequence[Column]]

# A table of counts has a row for each combination of x, y and a few other labels. A balanced design may have more.
_MOST_ROWS_A_COUNTED_CELL = 32


def choose_device(device: str | torch.device | None, *data: object) -> torch.device:
    """The device asked for, or else the one that the tensors are on."""
    if device is not None:
        return check_device(device)
    devices = {item.device for item in data if isinstance(item, torch.Tensor)}
    if len(devices) > 1:
        raise InputError(f"The tensors are on different devices ({sorted(map(str, devices))}). Pass device=.")
    return check_device(devices.pop() if devices else "cpu")


def check_samples(
    x: Any,
    y: Any,
    z: Any = None,
    groups: Any = None,
    *,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> Samples:
    """Turn user data into ``Samples``, or raise an ``InputError``. The data is copied once, and never changed."""
    return check_grouped(x, y, z, groups, discrete=discrete, dropna=dropna, device=device, dtype=dtype)[0]


def check_grouped(
    x: Any,
    y: Any,
    z: Any = None,
    groups: Any = None,
    *,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> tuple[Samples, Tensor | None]:
    """As ``check_samples``, with the code of each remaining row's group, shape (n,), if there are ``groups``."""
    return check_sides({"x": x, "y": y}, z, groups, discrete=discrete, dropna=dropna, device=device, dtype=dtype)


def check_sides(
    pair: Mapping[str, Any],
    z: Any = None,
    groups: Any = None,
    *,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> tuple[Samples, Tensor | None]:
    """As ``check_grouped``, for a ``pair`` of sides under the names that errors and ``discrete`` know them by."""
    check_flag("dropna", dropna)
    given = dict(pair)
    if z is not None:
        given["z"] = z
    declared = _check_discrete(discrete, given)
    if groups is not None:
        given["groups"] = groups
        declared["groups"] = True
    sides = {}
    notes: list[str] = []
    for name, data in given.items():
        sides[name], remarks = read_side(name, data, declared.get(name))
        notes += remarks
    _check_lengths(sides)
    _check_indexes(given)
    keep, remarks = _usable_rows(sides, dropna)
    if not keep.all():
        sides = {name: take_rows(columns, keep) for name, columns in sides.items()}
    group_columns = sides.pop("groups", [])
    samples, _ = build_samples(sides, [*remarks, *notes], device, dtype)
    samples = replace(samples, groups=group_codes(group_columns, device))
    return samples, samples.groups


def build_samples(
    sides: Sides, notes: Sequence[str], device: str | torch.device, dtype: torch.dtype
) -> tuple[Samples, dict[str, list[Kind]]]:
    """``Samples`` from two or three sides without missing cells, and how each column was taken."""
    kinds, remarks = choose_kinds(sides)
    rows = len(next(iter(sides.values()))[0].values)
    variables = [build_variable(sides[name], kinds[name], rows, device, dtype) for name in sides]
    if len(variables) == 2:
        variables.append(build_variable([], [], rows, device, dtype))
    x, y, z = variables
    samples = Samples(x, y, z)
    return replace(samples, notes=(*notes, *remarks, *_balance_notes(samples))), kinds


def build_variable(
    columns: Sequence[Column], kinds: Sequence[Kind], rows: int, device: str | torch.device, dtype: torch.dtype
) -> Variable:
    """One side, written a column at a time into its final type, so that wide data is copied only once."""
    labels = []
    quantities: list[Column] = []
    for column, kind in zip(columns, kinds, strict=True):
        if column.levels == 1:
            continue
        if kind is Kind.LABEL:
            labels.append(column)
        elif kind is Kind.INDICATORS:
            quantities += _indicators(column)
        else:
            quantities.append(column)
    codes = torch.empty((rows, len(labels)), dtype=torch.long, device="cpu")
    for place, column in enumerate(labels):
        codes.numpy()[:, place] = column.codes()
    continuous = _centred(quantities, rows, dtype)
    discrete_values = _centred(labels, rows, dtype)
    return Variable(continuous.to(device), codes.to(device), discrete_values.to(device))


def group_codes(columns: Sequence[Column], device: str | torch.device) -> Tensor | None:
    """One code for each combination of the columns, shape (n,). None without columns."""
    if not columns:
        return None
    codes = np.stack([column.codes() for column in columns], 1)
    return joint_codes(torch.from_numpy(codes)).to(device)


def _check_discrete(discrete: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    if discrete is None:
        return {}
    if not isinstance(discrete, Mapping):
        raise InputError(f"discrete must be a dict such as {{'x': False, 'y': True}}, not {discrete!r}.")
    for name in discrete:
        if name not in given:
            raise unknown_name("side in discrete=", name, given)
    return dict(discrete)


def _check_lengths(sides: Sides) -> None:
    lengths = {name: len(columns[0].values) for name, columns in sides.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"The sides need the same number of rows, but {sizes}.")


def _check_indexes(given: Mapping[str, Any]) -> None:
    indexed = [(name, data.index) for name, data in given.items() if isinstance(data, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if not index.equals(first):
            count = sum(a != b for a, b in zip(first, index, strict=True))
            raise InputError(
                f"The pandas indexes of {first_name} and {name} differ in {count} of {len(index)} rows. "
                "Align them, or pass .to_numpy() to pair the rows by position."
            )


def _usable_rows(sides: Sides, dropna: bool) -> tuple[np.ndarray, list[str]]:
    """Which rows are neither a totals row nor incomplete, and a note on each kind that is left out."""
    x, y, *_ = sides.values()
    rows = len(x[0].values)
    keep = np.full(rows, True)
    notes = []
    totals = totals_row([*x, *y])
    if totals is not None:
        keep[totals] = False
        notes.append(f"Left out row {totals} (counting from 0) as a totals row: it is the sum of the others.")
    gaps = {name: keep & _any_missing(columns) for name, columns in sides.items()}
    incomplete = np.any(list(gaps.values()), axis=0)
    if not incomplete.any():
        return keep, notes
    if not dropna:
        counts = " and ".join(f"{gap.sum()} rows of {name}" for name, gap in gaps.items() if gap.any())
        raise InputError(f"Missing (NaN) or infinite values in {counts}. Pass dropna=True to drop those rows.")
    keep &= ~incomplete
    if not keep.any():
        raise InputError(f"All {rows} rows hold a missing (NaN) or infinite value.")
    return keep, [*notes, f"Dropped {incomplete.sum()} of {rows} rows with missing values."]


def _any_missing(columns: Sequence[Column]) -> np.ndarray:
    missing = columns[0].missing
    for column in columns[1:]:
        missing |= column.missing
    return missing


def _indicators(column: Column) -> Iterator[Column]:
    codes = column.codes()
    for level in range(1, column.levels):
        yield Column(column.name, codes == level)


def _centred(columns: Sequence[Column], rows: int, dtype: torch.dtype) -> Tensor:
    """(rows, columns) numbers less their median, which is subtracted in float64. Codes of text become NaN."""
    matrix = torch.empty((rows, len(columns)), dtype=dtype, device="cpu")
    limit = torch.finfo(dtype).max / 4  # So that differences stay finite.
    for place, column in enumerate(columns):
        values = column.values.astype(np.float64).clip(-limit, limit)
        # The median, because an outlier in the mean would round every other value away.
        median = np.partition(values, rows // 2)[rows // 2]
        matrix.numpy()[:, place] = values - median if column.has_units else np.nan
    return matrix


def _balance_notes(data: Samples) -> list[str]:
    """A table of counts that is read as one case a row has every combination of its labels equally often."""
    if data.has_constant_side or not (data.x.is_discrete and data.y.is_discrete):
        return []
    x = data.x.codes()
    y = data.y.codes()
    combinations = level_count(x) * level_count(y)
    repeats, remainder = divmod(len(data), combinations)
    if remainder or repeats > _MOST_ROWS_A_COUNTED_CELL:
        return []
    if (torch.bincount(x * level_count(y) + y, minlength=combinations) != repeats).any():
        return []
    return [
        "Every combination of the two sides occurs equally often, so they are independent by construction. If this "
        "is a table of counts, repeat each row by its count, as counts= does in measure."
    ]
