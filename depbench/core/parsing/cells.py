"""One column of cells as numbers, times or labels. A column of numbers never silently becomes one of labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

from depbench.core.parsing.labels import label_notes
from depbench.core.parsing.numerals import as_numbers, as_plain_numbers
from depbench.core.parsing.spelling import CellError, Spelling
from depbench.core.parsing.texts import as_texts, holds_text, is_categorical_text
from depbench.core.parsing.times import as_times


@dataclass(frozen=True)
class Parsed:
    """``values`` has a gap for each of the cells that ``missing`` counts by how they were written."""

    values: pd.Series
    missing: Mapping[str, int]
    notes: tuple[str, ...] = ()


def parse_cells(name: str, cells: pd.Series, spelling: Spelling, as_labels: bool = False) -> Parsed:
    """Type a column, and find its missing cells.

    Args:
        name: What the notes call the column.
        as_labels: Take text as labels, if it does not read as numbers or times throughout.

    Raises:
        CellError: Text is mostly numbers or times, but cannot be read as such.
    """
    if is_categorical_text(cells):
        return replace(_with_gaps(cells, spelling), notes=label_notes(name, cells, declared=True))
    if not holds_text(cells):
        return _with_gaps(cells, spelling)
    texts = as_texts(cells)
    is_missing = texts.str.lower().isin(spelling.missing_words).to_numpy(dtype=bool)
    missing = {text or "empty": int(count) for text, count in texts[is_missing].value_counts(sort=False).items()}
    try:
        quantities = _as_quantities(texts.reset_index(drop=True)[~is_missing], spelling)
    except CellError:
        if not as_labels:
            raise
        quantities = None
    if quantities is None:
        labels = texts.mask(is_missing)
        return Parsed(labels, missing, label_notes(name, labels, as_labels))
    parsed = _with_gaps(quantities.reindex(range(len(cells))).set_axis(cells.index), spelling)
    others = {kind: count for kind, count in parsed.missing.items() if kind != "NaN"}
    return Parsed(parsed.values, missing | others)


def _as_quantities(texts: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The number or the time in each cell, or None for labels."""
    if texts.empty:
        return texts.astype(float)
    quantities = as_plain_numbers(texts, spelling)
    if quantities is None:
        counts = texts.value_counts(sort=False).astype(int)
        by_text = as_numbers(counts, spelling)
        if by_text is None:
            by_text = as_times(counts, spelling)
        if by_text is None:
            return None
        quantities = by_text.reindex(texts).set_axis(texts.index)
    if quantities.dtype.kind in "iu":
        return quantities.convert_dtypes()  # Unlike NumPy's integers, these keep their digits beside a gap.
    return quantities


def _with_gaps(values: pd.Series, spelling: Spelling) -> Parsed:
    """Typed values, with a gap for each infinity and each number that means missing. Most need no copy."""
    if values.dtype == object and infer_dtype(values) in ("floating", "mixed-integer-float"):
        values = pd.Series(values.to_numpy(dtype=float, na_value=np.nan), values.index)
    found = {"NaN": np.asarray(values.array.isna())}
    if is_float_dtype(values):
        found["infinite"] = np.isinf(values.to_numpy())
    for word in spelling.missing:
        as_number = pd.to_numeric(pd.Series([word]), errors="coerce").dropna()
        found[word] = values.isin([word, *as_number]).to_numpy(dtype=bool)
    missing = {kind: int(rows.sum()) for kind, rows in found.items() if rows.any()}
    if missing.keys() <= {"NaN"}:
        return Parsed(values, missing)
    return Parsed(values.mask(np.any(list(found.values()), axis=0)), missing)


def describe_missing(missing: Mapping[str, int]) -> str:
    """Such as "3 'NA', 1 empty"."""
    parts = []
    for kind, count in missing.items():
        written = kind if kind in ("empty", "infinite") else repr(kind)
        parts.append(f"{count:,} {written}")
    return ", ".join(parts)
