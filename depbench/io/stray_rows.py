"""Rows that are no data: totals, and a header that comes again."""

import numpy as np
import pandas as pd

from depbench.core.parsing.texts import as_texts, holds_text

_TOTAL = r"totals?|totaa?le?|totaux|sum|summe|gesamt|insgesamt|合計|合计|итого"
_SUBTOTAL = r"(grand |sub[- ]?)totals?"
# These could be honest labels, so they count only in the last rows.
_CLOSING = r"(grand )?totals?\W.*|all|overall|average|mean"
_CLOSING_ROWS = 3
# A row's name stands at its left.
_SEARCHED_COLUMNS = 8
_LISTED_ROWS = 5


def without_stray_rows(frame: pd.DataFrame, unit: str) -> tuple[pd.DataFrame, list[str]]:
    """The frame without them, and a note on each kind that names its rows by the index."""
    texts = [as_texts(cells) for _, cells in frame.iloc[:, :_SEARCHED_COLUMNS].items() if holds_text(cells)]
    row_names = [as_texts(frame.index.to_series())] if holds_text(frame.index) else []
    found = {"a repeated header": _repeats_header(texts), "a totals row": _names_a_total(texts + row_names)}
    keep = np.full(len(frame), True)
    notes = []
    for kind, is_stray in found.items():
        if np.any(is_stray):
            keep &= ~is_stray
            listed = ", ".join(map(str, frame.index[is_stray][:_LISTED_ROWS]))
            notes.append(f"Left out as {kind}, {is_stray.sum()} in all: {unit} {listed}.")
    return (frame[keep] if notes else frame), notes


def _repeats_header(texts: list[pd.Series]) -> np.ndarray:
    """The rows in which two or more columns hold their own names, unless those are labels in other rows too."""
    matches = [(cells == cells.name).to_numpy(dtype=bool) for cells in texts if cells.name]
    names_in_row = np.sum(matches, axis=0)
    return (names_in_row >= 2) & ~np.any(names_in_row == 1)


def _names_a_total(texts: list[pd.Series]) -> np.ndarray:
    found = []
    for cells in texts:
        words = cells.str.lower().str.rstrip(":.")
        is_closing = np.arange(len(cells)) >= len(cells) - _CLOSING_ROWS
        is_total = _matches(words, _TOTAL) | (is_closing & _matches(words, _CLOSING))
        # A word that recurs in its column is one of its labels.
        is_lone = is_total.any() and ~words.duplicated(keep=False).to_numpy()
        found.append((is_total & is_lone) | _matches(words, _SUBTOTAL))
    return np.any(found, axis=0)


def _matches(words: pd.Series, pattern: str) -> np.ndarray:
    return words.str.fullmatch(f"({pattern})").to_numpy(dtype=bool)
