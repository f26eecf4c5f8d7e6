"""Reading one array, list, tensor or pandas object as typed columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype

from depbench.core.errors import InputError

_REAL_KINDS = ("floating", "mixed-integer-float", "decimal")
_TIME_KINDS = ("datetime", "datetime64", "date")


@dataclass(frozen=True)
class Column:
    """``values`` are float64. For text they are arbitrary codes, and ``has_units`` is False."""

    label: Any
    values: np.ndarray
    missing: np.ndarray
    is_label: bool = False
    has_units: bool = True


def read_columns(name: str, data: Any) -> list[Column]:
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        frame = pd.Series(data).to_frame(getattr(data, "name", None) or 0)
    else:
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(_as_matrix(name, data))
    if 0 in frame.shape:
        raise InputError(f"{name} is empty: it has {frame.shape[0]} rows and {frame.shape[1]} columns.")
    return [_read_column(name, label, series) for label, series in frame.items()]


def _as_matrix(name: str, data: Any) -> np.ndarray:
    if isinstance(data, torch.Tensor):
        tensor = data.detach().cpu()
        data = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not a table with rows of equal length: {error}") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # NumPy would turn the numbers beside a text into text.
    if array.ndim not in (1, 2) or array.dtype.kind == "V":
        raise InputError(
            f"{name} must have shape (rows,) or (rows, columns); got a {type(data).__name__} of shape {array.shape}."
        )
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _read_column(name: str, label: Any, series: pd.Series) -> Column:
    missing = series.isna().to_numpy(copy=True)
    present = series[~missing]
    is_label = isinstance(series.dtype, pd.CategoricalDtype)
    if is_label:
        present = present.astype(object)
    kind = infer_dtype(present)
    if kind == "complex":
        raise InputError(f"{name} holds complex numbers. Pass the real and imaginary parts as two columns.")
    if kind in _TIME_KINDS:
        times = pd.to_datetime(present, utc=True)
        present, kind = times - times.min(), "timedelta"
    values = np.zeros(len(series))
    if kind in ("timedelta", "timedelta64"):
        values[~missing] = pd.to_timedelta(present).dt.total_seconds()
    elif kind == "integer":
        values[~missing] = _shifted_integers(present)
    elif kind in _REAL_KINDS or kind == "boolean":
        values[~missing] = present.to_numpy(dtype=np.float64)
    else:
        try:
            values[~missing] = _by_frequency(present)
        except TypeError as error:
            raise InputError(f"{name} holds values that are neither numbers nor labels: {error}") from error
        return Column(label, values, missing, is_label=True, has_units=False)
    return Column(label, values, missing | ~np.isfinite(values), is_label or kind == "boolean")


def _by_frequency(labels: pd.Series) -> np.ndarray:
    """Codes that follow the labels' counts, not their spelling, so that renaming labels changes nothing."""
    codes = pd.factorize(labels)[0]
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def _shifted_integers(series: pd.Series) -> np.ndarray:
    """Integers as floats. Those too large for a float to tell apart are shifted exactly first."""
    values = series.to_numpy(dtype=np.float64)
    if len(values) and np.abs(values).max() >= 2**53:
        exact = series.to_numpy(dtype=object)
        return (exact - exact[np.argsort(values)[len(values) // 2]]).astype(np.float64)
    return values
