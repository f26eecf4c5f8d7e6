"""Columns that hold a vector in each cell, as embeddings are often stored.

A cell may be a list, an array or a tensor of numbers, or the text that a CSV file keeps of one. NumPy and torch print
a long vector with "..." in place of most of its numbers. Such text is refused: as labels, or as the few numbers that
are left, it would seem to depend on nothing.

Example:
    >>> import pandas as pd
    >>> stack_vectors("emb", pd.Series(["[0.5 1.5]", None, "tensor([2., 3.])"])).tolist()
    [[0.5, 1.5], [nan, nan], [2.0, 3.0]]
"""

import re
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.containers import dense
from depbench.core.discreteness import looks_discrete
from depbench.core.errors import InputError
from depbench.core.text import MISSING_WORDS

# So many of a column's first cells tell whether it holds vectors. One would do, but it may be a stray word.
_SAMPLED_CELLS = 5

# What stands round the numbers in "array([1., 2.], dtype=float32)", "tensor([1., 2.])" or "[np.float32(1.0), ...]".
_WRAPPERS = re.compile(r"array(?=\()|tensor(?=\()|np\.\w+|\b(dtype|device|grad_fn|requires_grad|shape)=[\s\S]*")
_PUNCTUATION = str.maketrans(dict.fromkeys("[](){},;|", " "))
_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_FRACTION = r"[-+]?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)"
_SEPARATOR = r"(\s*[,;|]\s*|\s+)"
_VECTOR_STARTS = (
    rf"[\[{{(\s]*[\[{{][\s(]*({_NUMBER}|nan)[\s)]*{_SEPARATOR}[\s(]*({_NUMBER}|nan)",  # [1, 2 or {1,2
    rf"[\[(\s]+{_FRACTION}\)*\]",  # [0.5]
    rf"\({_NUMBER}, {_NUMBER}",  # A tuple has a space after its comma; an accountant's (1,200) has none.
    rf"({_FRACTION}{_SEPARATOR}){{2}}{_FRACTION}",  # Without brackets, a few whole numbers may be a phone number ...
    rf"({_NUMBER}{_SEPARATOR}){{7}}{_NUMBER}",  # ... or groups of thousands.
)
_VECTOR_START = re.compile("|".join(_VECTOR_STARTS), re.IGNORECASE)
# An interval as pandas or R prints it, such as (18, 25].
_HALF_OPEN = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")


def holds_vectors(cells: pd.Series) -> bool:
    """Whether the cells are vectors of numbers. Text with a few distinct values stays labels, which loses nothing."""
    if cells.dtype.kind not in "OU":
        return False
    sample = islice((cell for cell in cells if not is_missing_cell(cell)), _SAMPLED_CELLS)
    vectors = [cell for cell in sample if _is_vector(cell)]
    if not vectors:
        return False
    if not isinstance(vectors[0], str):
        return True
    texts = cells.astype(str)
    return not looks_discrete(texts.nunique(), len(cells)) and not texts.str.fullmatch(_HALF_OPEN.pattern).any()


def stack_vectors(name: str, cells: pd.Series, unit: str = "row") -> np.ndarray:
    """The vectors as the rows of a matrix. A missing cell becomes a row of NaN.

    Args:
        name: What errors call the column.
        unit: What they call an entry of its index.

    Raises:
        InputError: A cell is no vector, is cut short, or differs in length from the first.
    """
    vectors = {}
    width = None
    for place, (row, cell) in enumerate(cells.items()):
        if is_missing_cell(cell):
            continue
        try:
            vectors[place] = _parse(cell) if isinstance(cell, str) else _numbers(cell)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} holds vectors, but that of {unit} {row} cannot be read: {error}") from None
        if width is None:
            width = len(vectors[place])
        if len(vectors[place]) != width:
            raise InputError(
                f"{name} holds vectors of unequal length: {unit} {row} has {len(vectors[place]):,} numbers, and the "
                f"first has {width:,}. Pool or pad them to one length."
            )
    dtype = np.result_type(np.float32, *{vector.dtype for vector in vectors.values()})
    matrix = np.full((len(cells), width or 1), np.nan, dtype)
    for place, vector in vectors.items():
        matrix[place] = vector
    return matrix


def is_missing_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in MISSING_WORDS
    return pd.api.types.is_scalar(cell) and pd.isna(cell)


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        start = _WRAPPERS.sub("", cell[:200]).strip()
        return _VECTOR_START.match(start) is not None
    try:
        return np.ndim(dense("A cell", cell)) > 0 and len(_numbers(cell)) > 0
    except (ValueError, TypeError):
        return False


def _numbers(cell: Any) -> np.ndarray:
    array = np.asarray(dense("A cell", cell))
    if array.dtype == object:  # Arrow gives a matrix as an array of arrays, and JSON gives NaN as None.
        array = np.array(array.tolist(), dtype=np.float64)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"it holds {array.dtype}, not real numbers.")
    return array.ravel()


def _parse(text: str) -> np.ndarray:
    if "..." in text or "…" in text or text.count("[") != text.count("]"):
        raise ValueError(
            "it was saved as text and cut short, so most of its numbers are lost. Save the vectors again, as Parquet "
            "or npy, or as lists with .tolist()."
        )
    return np.array(_WRAPPERS.sub("", text).translate(_PUNCTUATION).split(), dtype=np.float64)
