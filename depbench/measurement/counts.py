"""Tables in which a row stands for a count of cases."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.parsing.texts import as_texts
from depbench.io.names import folded
from depbench.io.selection import COUNTS, Field, Selection
from depbench.io.table import Table

# No estimator is given more rows than this, so a larger total is sampled instead of being written out.
MAX_EXPANDED_ROWS = 1_000_000
_MAX_EXPANDED_CELLS = 50_000_000
_MAX_TOTAL = 2**53

UNCLAIMED_COUNTS = Doubt(
    "unclaimed-counts",
    "This looks like a table of counts, with one row for each combination of labels. If {name!r} counts the cases, "
    "pass --counts {name} (counts={name!r}): each row was taken as one case.",
)
_COUNT_NAME = re.compile(r"\b(freq(uency)?|counts?|n|num(ber)?|cases|weights?|total|size|anzahl)\b")
# A table of counts is small: a few columns of labels, and their combinations.
_MOST_COLUMNS = 12
_MOST_ROWS = 100_000
# Without a telling name, a column is taken for counts only if the rows cover this share of all combinations.
_LEAST_COVERAGE = 0.5


def expanded(selection: Selection, seed: int) -> Selection:
    """Each row as often as its count says, or a random sample of those rows if they are too many."""
    counts = _checked_counts(selection.side(COUNTS))
    total = int(counts.sum())
    most = min(MAX_EXPANDED_ROWS, _MAX_EXPANDED_CELLS // len(selection.fields))
    notes = []
    if total > most:
        counts = _sampled(counts, most, seed)
        notes.append(f"The counts add up to {total:,} rows, of which {counts.sum():,} were drawn at random.")
    return selection.take(np.repeat(np.arange(len(counts)), counts), *notes)


def _checked_counts(fields: list[Field]) -> np.ndarray:
    if len(fields) != 1:
        raise InputError(f"counts must name one column, not {len(fields)}.")
    name = fields[0].name
    column = fields[0].column
    if not column.has_units or column.is_time:
        raise InputError(f"The counts in {name!r} must be numbers.")
    counts = np.asarray(fields[0].values, dtype=np.float64)
    unfit = counts[(counts < 0) | (counts % 1 != 0)]
    if len(unfit):
        raise InputError(f"The counts in {name!r} must be whole numbers from 0 up, and {unfit[0]:g} is not.")
    if not 0 < counts.sum() < _MAX_TOTAL:
        raise InputError(f"The counts in {name!r} add up to {counts.sum():g}, which is no number of rows.")
    return counts.astype(np.int64)


def _sampled(counts: np.ndarray, rows: int, seed: int) -> np.ndarray:
    """About ``rows`` cases. Each is kept or not by itself, so none is drawn twice and a test keeps its level."""
    return np.random.default_rng(seed).binomial(counts, rows / counts.sum())


def unclaimed_counts(table: Table, chosen: Collection[int], rows: int) -> list[Doubt]:
    """A doubt, if each row is another combination of labels and a column that was not chosen could count it."""
    if len(table.names) > _MOST_COLUMNS or rows > _MOST_ROWS:
        return []
    try:
        columns = table.load(range(len(table.names)))
        levels = [cells.nunique() for cells in columns]
    except (InputError, TypeError):  # Columns that were not chosen may hold anything.
        return []
    candidates = [place for place, cells in enumerate(columns) if place not in chosen and _could_count(cells)]
    for place in reversed(candidates):  # The counts usually come last.
        is_named = bool(_COUNT_NAME.search(folded(table.names[place])))
        keys = [key for key in range(len(columns)) if key != place and 2 * levels[key] <= rows]
        is_full = rows >= _LEAST_COVERAGE * math.prod(levels[key] for key in keys)
        if keys and set(chosen) <= set(keys) and (is_named or is_full) and _are_unique([columns[key] for key in keys]):
            return [UNCLAIMED_COUNTS.about(name=table.names[place])]
    return []


def _could_count(cells: pd.Series) -> bool:
    """Whole numbers from 0 up, unless they just number the rows."""
    texts = as_texts(cells.dropna())
    if not len(texts) or not texts.str.fullmatch(r"\d+([,. ]\d{3})*(\.0)?").all():
        return False
    steps = pd.to_numeric(texts, errors="coerce").astype(float).diff().iloc[1:]
    return not (steps == 1).all()


def _are_unique(columns: list[pd.Series]) -> bool:
    return not pd.MultiIndex.from_arrays(columns).has_duplicates
