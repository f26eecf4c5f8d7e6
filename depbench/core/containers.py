"""Whatever holds a user's data in memory, as a data frame. Numbers are not copied where a view will do.

This module does not import torch, so that reading a file does not wait for it.
"""

import sys
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from scipy import sparse

from depbench.core.errors import InputError
from depbench.core.options import MAX_ELEMENTS, refuse_above

# The column in which Arrow keeps the row labels of a pandas frame. It is no data.
_PANDAS_INDEX = "__index_level_0__"


def as_frame(name: str, data: Any) -> pd.DataFrame:
    """A pandas object, an Arrow table or array, a tensor, a sparse or dense array, or nested lists.

    Args:
        name: What errors call the data.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data).to_frame(getattr(data, "name", None) or 0)
    if hasattr(data, "__arrow_c_stream__"):
        return _from_arrow(pyarrow.chunked_array(data))
    if hasattr(data, "__arrow_c_array__"):
        return _from_arrow(pyarrow.chunked_array([pyarrow.array(data)]))
    return pd.DataFrame(as_array(name, data), copy=False)


def check_indexes(given: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose indexes differ, since their rows may not belong together."""
    indexed = [(name, data.index) for name, data in given.items() if isinstance(data, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if not index.equals(first):
            count = sum(a != b for a, b in zip_longest(first, index))
            raise InputError(
                f"The pandas indexes of {first_name} and {name} differ in {count} of {len(index)} rows. "
                "Align them, or pass .to_numpy() to pair the rows by position."
            )


def plain_series(series: pd.Series) -> pd.Series:
    """A column that is sparse or held by Arrow, in pandas' ordinary types."""
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype):
        return from_arrow_column(pyarrow.array(series)).set_axis(series.index)
    return series


def from_arrow_column(column: Any) -> pd.Series:
    """Integers beside a gap stay exact."""
    return column.to_pandas(integer_object_nulls=True)


def native_array(array: np.ndarray) -> np.ndarray:
    """An array in a type and a byte order that pandas computes with."""
    if array.dtype.kind == "f" and array.dtype.itemsize < 4:
        return array.astype(np.float32)
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        return array.astype(np.float64)
    if array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _from_arrow(chunks: Any) -> pd.DataFrame:
    if not pyarrow.types.is_struct(chunks.type):
        return from_arrow_column(chunks).to_frame(0)
    columns = dict(enumerate(map(from_arrow_column, chunks.flatten())))
    frame = pd.DataFrame(columns, copy=False).set_axis([field.name for field in chunks.type], axis=1)
    return frame.drop(columns=_PANDAS_INDEX, errors="ignore")


def as_array(name: str, data: Any) -> np.ndarray:
    """A tensor, a sparse or dense array, or a list of values or of vectors, with one or two axes."""
    if isinstance(data, list | tuple) and any(np.ndim(row) == 1 for row in data[:1] if hasattr(row, "ndim")):
        data = [dense(name, row) for row in data]
    data = dense(name, data)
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
    return native_array(array)


def dense(name: str, data: Any) -> Any:
    """Tensors, sparse and masked arrays as plain arrays; anything else as it is."""
    torch = sys.modules.get("torch")  # Whoever passes a tensor has imported torch; reading a file need not.
    if torch is not None and isinstance(data, torch.Tensor):
        tensor = data.detach().cpu()
        if tensor.layout != torch.strided:
            _check_dense_size(name, tensor.shape)
            tensor = tensor.to_dense()
        if tensor.is_floating_point() and tensor.dtype != torch.float64:
            tensor = tensor.float()  # NumPy has no bfloat16.
        return tensor.numpy()
    if sparse.issparse(data):
        _check_dense_size(name, data.shape)
        return data.toarray()
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    return data


def _check_dense_size(name: str, shape: tuple[int, ...]) -> None:
    cells = int(np.prod(shape, dtype=float))
    refuse_above(cells, MAX_ELEMENTS, f"cells in the dense form of {name}", "Pass fewer rows or columns.")
