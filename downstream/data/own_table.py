"""A user's own table as a fairness data set. It is read as ``depbench measure`` reads it."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.errors import InputError
from depbench.downstream.data.tabular import Dataset
from depbench.io.selection import Field, FieldReader, Selection, find_roles, open_for, select
from depbench.io.table import Reading

_TARGET = "--target"
_ATTRIBUTE = "--attribute"
_FEATURE = "features"

_MIN_ROWS = 200  # A test fold has a tenth of them.
_MIN_LABEL_ROWS = 10  # One for each fold.
_FEW_GROUP_ROWS = 1000  # A test fold has a hundred of them, and their rate is then unsure by 0.05.
_MAX_GROUPS = 20
_MAX_NUMBERED_GROUPS = 10  # Numbers with more values, such as ages, are continuous.
_MAX_FEATURES = 2000
_IDENTIFIER_SHARE = 0.5  # Text with more distinct values than this share of its rows names them.
_LISTED_VALUES = 6


def load_table(
    path: str,
    target: str,
    attribute: str,
    positive: str | None = None,
    exclude: Sequence[str] = (),
    discrete: Sequence[str] = (),
    continuous: Sequence[str] = (),
    dropna: bool = False,
    reading: Mapping[str, Any] | None = None,
    checksum: str | None = None,
) -> Dataset:
    """Every other column is a feature. The arguments are those of ``OwnTable``.

    Args:
        checksum: What the data must be, if it has been read before.

    Raises:
        InputError: The table cannot be read, or cannot be trained on.
    """
    how = Reading(**(reading or {}))
    roles = {_TARGET: [target], _ATTRIBUTE: [attribute]}
    table = open_for(Path(path), roles, how)
    role_of = find_roles(table, roles)
    for role in roles:
        count = list(role_of.values()).count(role)
        if count > 1:
            raise InputError(f"{role} must name one column, and names {count}.")
    excluded = [*table.find(tuple(exclude)), *table.redundant]
    role_of |= {place: _FEATURE for place in range(len(table.names)) if place not in (*role_of, *excluded)}
    if len(role_of) - len(roles) > _MAX_FEATURES:
        raise InputError(f"{path} has over {_MAX_FEATURES:,} other columns. Leave some out with --exclude.")
    selection = select(table, role_of, FieldReader(table, how, discrete, continuous))
    data = _dataset(selection.complete(dropna, list(roles)), positive, Path(path).name)
    if checksum not in (None, data.checksum):
        raise InputError(
            f"{path} has changed since this run began, or this worker has another copy. Run the command again."
        )
    return data


def _dataset(selection: Selection, positive: str | None, file: str) -> Dataset:
    if len(selection) < _MIN_ROWS:
        raise InputError(f"{file} has {len(selection)} usable rows, and ten folds need at least {_MIN_ROWS}.")
    target, of_target = _target(selection.fields_of(_TARGET)[0], positive)
    attribute, of_attribute = _attribute(selection.fields_of(_ATTRIBUTE)[0])
    features, of_features = _features(selection.fields_of(_FEATURE))
    digest = hashlib.sha256(target.tobytes() + attribute.tobytes())
    digest.update(pd.util.hash_pandas_object(features, index=False).to_numpy().tobytes())
    notes = [f"{file} has {len(selection):,} rows. {of_target} {of_attribute}", *of_features]
    of_unused = {note for field in selection.fields_of(_FEATURE) if _says_nothing(field) for note in field.notes}
    notes += [note for note in selection.notes if note not in of_unused]
    return Dataset(features, target, attribute, digest.hexdigest()[:16], notes=tuple(notes))


def _counts(field: Field) -> pd.Series:
    """The rows of each value as a user would write it, the commonest first."""
    if field.column.missing.any():
        raise InputError(f"Column {field.name!r} holds infinite numbers. Name them with --missing, and pass --dropna.")
    counts = _spelt(field).value_counts()
    if len(counts) < 2:
        raise InputError(f"{field.role} {field.name!r} is {counts.index[0]!r} in every row.")
    return counts


def _spelt(field: Field) -> pd.Series:
    return field.values.astype(object).map(lambda value: str(value).removesuffix(".0"))


def _listed(counts: pd.Series) -> str:
    shown = [f"{value!r} ({rows:,})" for value, rows in counts.iloc[:_LISTED_VALUES].items()]
    return ", ".join(shown) + (", …" if len(counts) > _LISTED_VALUES else "")


def _is_labels(field: Field) -> bool:
    return field.column.is_label if field.declared is None else field.declared


def _target(field: Field, positive: str | None) -> tuple[np.ndarray, str]:
    """0/1 integers or floats, and how they were read."""
    counts = _counts(field)
    column = field.column
    is_binary = len(counts) == 2 and field.declared is not False
    if positive is None and not is_binary:
        if _is_labels(field):
            raise InputError(
                f"--target {field.name!r} has {len(counts):,} labels: {_listed(counts)}. Name one with --positive to "
                "predict it against the rest."
            )
        return column.values.astype(np.float64), f"The target {field.name!r} is continuous, so this is a regression."
    spelt = _spelt(field)
    if positive is None:
        positive = spelt.iloc[column.values.argmax()]  # The larger number, True, or the rarer text.
    if positive not in counts.index:
        raise InputError(f"--positive {positive!r} is no value of {field.name!r}, which has {_listed(counts)}.")
    labels = (spelt == positive).to_numpy(dtype=np.int64)
    fewest = np.bincount(labels).min()
    if fewest < _MIN_LABEL_ROWS:
        raise InputError(f"The rarer label of {field.name!r} has {fewest} rows, and each of ten folds needs one.")
    return labels, f"The positive label is {field.name!r} = {positive!r} ({labels.mean():.1%} of them)."


def _attribute(field: Field) -> tuple[np.ndarray, str]:
    """Groups numbered from the largest, or z-scores, and how they were read."""
    counts = _counts(field)
    is_numbered = field.declared is None and len(counts) <= _MAX_NUMBERED_GROUPS
    if not (_is_labels(field) or is_numbered):
        values = field.column.values.astype(np.float64)
        note = f"The attribute {field.name!r} is continuous, so each gap is a correlation."
        return (values - values.mean()) / values.std(), note
    if len(counts) > _MAX_GROUPS:
        raise InputError(
            f"--attribute {field.name!r} has {len(counts):,} groups: {_listed(counts)}. Merge them into at most "
            f"{_MAX_GROUPS}."
        )
    rare = counts[counts < _MIN_LABEL_ROWS]
    if len(rare):
        raise InputError(
            f"--attribute {field.name!r} has groups of under {_MIN_LABEL_ROWS} rows: {_listed(rare)}. Merge them "
            "with others, or leave them out with --missing VALUE --dropna."
        )
    note = f"The groups of {field.name!r} are {_listed(counts)}."
    if counts.min() < _FEW_GROUP_ROWS:
        note += f" With {counts.min():,} rows in the smallest, much of a test fold's gap is chance."
    return counts.index.get_indexer(_spelt(field)).astype(np.int64), note


def _features(fields: Sequence[Field]) -> tuple[pd.DataFrame, list[str]]:
    """Numbers as floats, with a flag where they are missing, and labels as text, with missing as a label."""
    columns: list[np.ndarray] = []
    used = []
    unused = []
    for field in fields:
        column = field.column
        if _says_nothing(field):
            unused.append(repr(field.name))
            continue
        used.append(field)
        values = np.where(column.missing, np.nan, column.values)
        if _is_labels(field):
            columns.append(pd.factorize(values)[0].astype(str).astype(object))
            continue
        columns.append(values)
        if column.missing.any():
            columns.append(column.missing.astype(np.float64))
    if not used:
        raise InputError("The table has no column to predict from, beside the target, the attribute and identifiers.")
    notes = []
    if unused:
        notes.append(f"Left out, as constant or as the rows' names or numbers: {', '.join(unused)}.")
    holed = [repr(field.name) for field in used if field.column.missing.any()]
    if holed:
        notes.append(f"Rows with a missing feature are kept, and a flag marks the gap: {', '.join(holed)}.")
    return pd.DataFrame({f"column_{place}": values for place, values in enumerate(columns)}), notes


def _says_nothing(field: Field) -> bool:
    """A constant, or an identifier. In a table that is sorted by its target, the rows' numbers would give that away."""
    column = field.column
    if column.levels + column.missing.any() < 2:
        return True
    if _is_labels(field):
        return column.levels > _IDENTIFIER_SHARE * len(column.values)
    counts_up = (np.diff(column.values) > 0).all() and (column.values % 1 == 0).all()
    return field.declared is None and not column.is_time and bool(counts_up)
