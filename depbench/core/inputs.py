"""The one place where the data of an estimate or a test is checked."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from depbench.core.columns import Column, read_columns
from depbench.core.devices import check_device
from depbench.core.errors import InputError, unknown_name
from depbench.core.options import check_flag
from depbench.core.samples import Samples, Variable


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
    *,
    discrete: Mapping[str, Any] | None = None,
    dropna: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float64,
) -> Samples:
    """Turn user data into ``Samples``, or raise an ``InputError``. The data is copied, never changed."""
    check_flag("dropna", dropna)
    given = {"x": x, "y": y} | ({} if z is None else {"z": z})
    if discrete is not None and not isinstance(discrete, Mapping):
        raise InputError(f"discrete must be a dict such as {{'x': False, 'y': True}}, not {discrete!r}.")
    overrides = discrete or {}
    for name in overrides:
        if name not in given:
            raise unknown_name("side in discrete=", name, given)
    sides = {name: read_columns(name, data) for name, data in given.items()}
    _check_pairing(given, sides)
    keep = _complete_rows(sides, dropna)
    notes = () if keep.all() else (f"Dropped {(~keep).sum()} of {len(keep)} rows with missing values.",)
    x_side, y_side, z_side = (
        _variable(name, sides.get(name, []), keep, overrides.get(name), device, dtype) for name in "xyz"
    )
    return Samples(x_side, y_side, z_side, notes)


def looks_discrete(levels: int, rows: int) -> bool:
    """Few values (20, or √rows up to 100), each repeated three times on average."""
    return levels <= max(20, min(100, math.sqrt(rows))) and 3 * levels <= rows


def _check_pairing(given: Mapping[str, Any], sides: Mapping[str, list[Column]]) -> None:
    lengths = {name: len(columns[0].values) for name, columns in sides.items()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"The sides need the same number of rows, but {sizes}.")
    indexed = [(name, data.index) for name, data in given.items() if isinstance(data, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if not index.equals(first):
            count = sum(a != b for a, b in zip(first, index, strict=True))
            raise InputError(
                f"The pandas indexes of {first_name} and {name} differ in {count} of {len(index)} rows. "
                "Align them, or pass .to_numpy() to pair the rows by position."
            )


def _complete_rows(sides: Mapping[str, list[Column]], dropna: bool) -> np.ndarray:
    bad = {name: np.any([column.missing for column in columns], axis=0) for name, columns in sides.items()}
    keep = ~np.any(list(bad.values()), axis=0)
    if not keep.all() and not dropna:
        counts = " and ".join(f"{rows.sum()} rows of {name}" for name, rows in bad.items() if rows.any())
        raise InputError(f"Missing (NaN) or infinite values in {counts}. Pass dropna=True to drop those rows.")
    if not keep.any():
        raise InputError(f"All {len(keep)} rows hold a missing (NaN) or infinite value.")
    return keep


def _forced(name: str, columns: list[Column], override: Any) -> list[bool | None]:
    """Per column: True or False where the caller decided whether it is discrete."""
    if override is None or isinstance(override, bool | np.bool_):
        return [None if override is None else bool(override)] * len(columns)
    if not isinstance(override, list | tuple) or any(isinstance(item, bool) for item in override):
        raise InputError(f"discrete[{name!r}] must be True, False or a list of column names or numbers.")
    labels = [column.label for column in columns]
    for label in override:
        if label not in labels:
            raise unknown_name(f"column of {name}", label, map(str, labels))
    return [label in override for label in labels]


def _variable(
    name: str,
    columns: list[Column],
    keep: np.ndarray,
    override: Any,
    device: str | torch.device,
    dtype: torch.dtype,
) -> Variable:
    rows = int(keep.sum())
    continuous, codes, numbers = [], [], []
    limit = torch.finfo(dtype).max / 4
    for column, forced in zip(columns, _forced(name, columns, override), strict=True):
        if forced is False and not column.has_units:
            raise InputError(f"Column {column.label!r} of {name} is text, so it cannot be continuous.")
        levels, code = np.unique(column.values[keep], return_inverse=True)
        if len(levels) == 1:
            continue
        # The median, because an outlier in the mean would round every other value away.
        values = np.clip(levels, -limit, limit)[code]
        values -= np.partition(values, rows // 2)[rows // 2]
        if (column.is_label or looks_discrete(len(levels), rows)) if forced is None else forced:
            codes.append(code)
            numbers.append(values if column.has_units else np.full(rows, np.nan))
        else:
            continuous.append(values)

    def matrix(parts: list[np.ndarray], kind: torch.dtype) -> torch.Tensor:
        return torch.from_numpy(np.stack(parts, 1) if parts else np.empty((rows, 0))).to(device, kind)

    return Variable(matrix(continuous, dtype), matrix(codes, torch.long), matrix(numbers, dtype))
