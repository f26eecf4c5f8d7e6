"""Reading x, y or z from memory as columns."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from depbench.core.columns import Column, as_column
from depbench.core.containers import as_frame, plain_series
from depbench.core.discreteness import LEAST_REPEATS, looks_discrete
from depbench.core.errors import InputError, unknown_name
from depbench.core.parsing.cells import parse_cells
from depbench.core.parsing.labels import label_notes
from depbench.core.parsing.spelling import CellError, DateOrderError, Spelling
from depbench.core.parsing.texts import as_strings, holds_text, is_categorical_text


def read_side(side: str, data: Any, discrete: Any = None) -> tuple[list[Column], list[str]]:
    """The columns of one side, and notes on how they were read.

    Args:
        discrete: True or False for all of its columns, or a list of the discrete ones. None leaves it open.
    """
    frame = as_frame(side, data)
    if 0 in frame.shape:
        raise InputError(f"{side} is empty: it has {frame.shape[0]} rows and {frame.shape[1]} columns.")
    declared = _declared(side, list(frame.columns), discrete)
    columns = []
    notes: list[str] = []
    for (label, cells), is_discrete in zip(frame.items(), declared, strict=True):
        name = side if label == 0 and frame.shape[1] == 1 else f"{label!r} of {side}"
        values = plain_series(cells)
        if holds_text(values):
            values, remarks = _read_text(name, values, is_discrete)
            notes += remarks
        elif is_categorical_text(values):
            notes += label_notes(name, values, declared=True)
        columns.append(as_column(name, values, is_discrete))
    return columns, notes


def _declared(side: str, labels: list[Any], discrete: Any) -> list[bool | None]:
    """Per column: True or False where the caller decided whether it is discrete."""
    if discrete is None:
        return [None] * len(labels)
    if isinstance(discrete, bool | np.bool_):
        return [bool(discrete)] * len(labels)
    if not isinstance(discrete, list | tuple) or any(isinstance(item, bool) for item in discrete):
        raise InputError(f"discrete[{side!r}] must be True, False or a list of column names or numbers.")
    for label in discrete:
        if label not in labels:
            raise unknown_name(f"column of {side}", label, map(str, labels))
    return [label in discrete for label in labels]


def _read_text(name: str, cells: pd.Series, declared: bool | None) -> tuple[pd.Series, tuple[str, ...]]:
    """Text as the numbers or times that it spells, or else as the labels that it is."""
    if declared:
        return cells, ()
    levels = as_strings(cells).nunique()
    is_few = declared is None and looks_discrete(levels, len(cells))
    is_repeated = declared is None and LEAST_REPEATS * levels <= len(cells)
    try:
        parsed = parse_cells(name, cells, Spelling())
    except CellError as error:
        if is_few:
            return cells, ()
        fault = f"In the text of {name}, row {error.row_in(cells)}: {error}"
        if isinstance(error, DateOrderError):
            raise InputError(f"{fault} Convert it with pd.to_datetime(dayfirst=...).") from None
        if is_repeated:
            return cells, (f"{name} is text, and is taken as labels: {error}",)
        raise InputError(f"{fault} Correct it, or pass discrete= to take labels.") from None
    if holds_text(parsed.values):
        return cells, label_notes(name, cells, declared=False)
    if is_few:
        return cells, ()
    # Making strings of site numbers is a common way to say that they are labels.
    if is_repeated and infer_dtype(cells) == "string" and cells.dropna().str.isdecimal().all():
        return cells, (f"{name} holds whole numbers as text, which are taken as labels. Convert a quantity first.",)
    return parsed.values, ()
