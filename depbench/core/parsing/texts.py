"""Cells of any type as Arrow strings, on which pandas' string methods are quick."""

import pandas as pd
from pandas.api.types import infer_dtype

TEXT = "string[pyarrow]"


def holds_text(cells: pd.Series | pd.Index) -> bool:
    return infer_dtype(cells) in ("string", "mixed", "mixed-integer")


def is_categorical_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) and holds_text(cells.cat.categories)


def as_strings(cells: pd.Series) -> pd.Series:
    """Each cell as it prints. Gaps stay gaps."""
    if cells.dtype == object:
        cells = cells.map(_encodable, na_action="ignore")
    return cells.astype(TEXT)


def as_texts(cells: pd.Series) -> pd.Series:
    """Each cell as text without the spaces round it; a gap as the empty text."""
    return as_strings(cells).fillna("").str.strip()


def _encodable(cell: object) -> str:
    """Arrow takes only valid UTF-8, and a frame may hold raw bytes."""
    return str(cell).encode(errors="backslashreplace").decode()
