"""What is worth saying about a column of labels."""

import unicodedata

import pandas as pd

from depbench.core.parsing.texts import as_strings

# Fewer labels than this are no identifier, however short the table is.
_LEAST_IDENTIFIERS = 11
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def label_notes(name: str, labels: pd.Series, declared: bool) -> tuple[str, ...]:
    """Warnings about the labels of the column ``name``. If they were ``declared``, numbers are no surprise."""
    counts = as_strings(labels).value_counts(sort=False)
    notes = [_identifier(name, counts), _twins(name, counts.index), _subtotals(name, counts.index)]
    if not declared:
        notes.append(_numbers_among_words(name, counts.index))
    return tuple(note for note in notes if note)


def is_identifier(levels: int, rows: int) -> bool:
    """Whether most rows have a label of their own."""
    return levels >= _LEAST_IDENTIFIERS and 2 * levels > rows


def _identifier(name: str, counts: pd.Series) -> str | None:
    if not is_identifier(len(counts), counts.sum()):
        return None
    return (
        f"{name} looks like an identifier: it has {len(counts):,} distinct labels in {counts.sum():,} rows. "
        "A label that seldom repeats seems to predict anything, so leave the column out."
    )


def _twins(name: str, labels: pd.Index) -> str | None:
    first_spelling: dict[str, str] = {}
    for label in labels:
        twin = first_spelling.setdefault(_bare(label), label)
        if twin != label:
            return f"In {name}, {twin!r} and {label!r} are taken as different labels."
    return None


def _bare(label: str) -> str:
    """A label without its letter case, width, kinds of space, quote and dash, invisible marks and final stop."""
    normal = unicodedata.normalize("NFKC", label).casefold().translate(_TYPOGRAPHY)
    spaced = " ".join(normal.split())
    return "".join(filter(str.isprintable, spaced)).rstrip(".。")


def _subtotals(name: str, labels: pd.Index) -> str | None:
    totals = labels[labels.str.lower().isin(["total", "totals"])]
    if not len(totals):
        return None
    return f"In {name}, {totals[0]!r} is taken as a label. If its rows are totals of others, leave them out."


def _numbers_among_words(name: str, labels: pd.Index) -> str | None:
    numbers = labels[pd.to_numeric(labels, errors="coerce").notna()]
    if not len(numbers):
        return None
    return f"{name} is mostly words, so its numbers, such as {numbers[0]!r}, are taken as labels too."
