"""Reading the columns of a screen. One that cannot be used is set aside with its reason, and stops nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.columns import Column
from depbench.core.containers import as_frame
from depbench.core.discreteness import acts_as_codes, codes_note
from depbench.core.errors import InputError
from depbench.core.parsing.labels import is_identifier
from depbench.io.reading import Reading
from depbench.io.selection import (
    COUNTS,
    GIVEN,
    MAX_SIDE_COLUMNS,
    ROW_ROLES,
    FieldReader,
    Selection,
    find_roles,
    open_for,
    without_totals,
)
from depbench.io.table import MAX_CELLS, Table, check_size
from depbench.measurement.counts import expanded, unclaimed_counts

SCREENED = "x"
TARGET = "y"


@dataclass(frozen=True)
class Candidates:
    """The columns of a screen, on the rows that are complete in what is given.

    Attributes:
        labels: What the result calls each screened column, in the order of ``selection.side(SCREENED)``.
        unusable: By such a label, why a column is not tested.
        total_rows: The rows before any was left out for a missing value.
    """

    selection: Selection
    labels: Sequence[Any]
    unusable: Sequence[tuple[Any, str]]
    total_rows: int

    def columns(self, role: str) -> list[Column]:
        return [field.column for field in self.selection.side(role)]


def read_candidates(
    data: Any, roles: Mapping[str, Any], reading: Reading, discrete: Any, continuous: Any, dropna: bool, seed: int
) -> Candidates:
    """Without a role ``SCREENED``, every column that has no other role is screened."""
    if not isinstance(data, str | PathLike):
        data = as_frame("data", data)
    table = open_for(data, roles, reading)
    labels = list(data.columns if isinstance(data, pd.DataFrame) else table.names)
    role_of = _with_screened(table, roles)
    reader = FieldReader(table, reading, discrete, continuous)
    fields = {}
    unusable = []
    for place, role in role_of.items():
        try:
            fields[place] = reader.field(place, role, table.load([place])[0])
            _check_no_identifier(fields[place].column, role)
        except InputError as error:
            if role != SCREENED:
                raise
            fields.pop(place, None)
            unusable.append((labels[place], str(error)))
        else:
            check_size("The screen", len(fields[place].values) * len(role_of), MAX_CELLS, "chosen cells")
    screened = [labels[place] for place in fields if role_of[place] == SCREENED]
    if len(screened) < (1 if TARGET in roles else 2):
        reasons = " ".join(reason for _, reason in unusable)
        raise InputError(f"There are too few usable columns to screen: {len(screened)}. {reasons}".strip())
    _check_lengths([field.values for field in fields.values()])
    selection = without_totals(Selection.of(list(fields.values()), table), table.unit)
    hints = [] if selection.side(COUNTS) else _count_hints(table, role_of, len(selection))
    complete = selection.complete(dropna=True, roles=None if dropna else ROW_ROLES)
    if not complete.side(COUNTS):
        return Candidates(_with_codes_declared(complete, hints), screened, unusable, len(selection))
    cases = expanded(complete, seed)
    return Candidates(_with_codes_declared(cases, hints), screened, unusable, len(cases))


def _with_screened(table: Table, roles: Mapping[str, Any]) -> dict[int, str]:
    """The role of each column. A pattern of screened columns may well match the target, which keeps its role."""
    role_of = find_roles(table, {role: tokens for role, tokens in roles.items() if role != SCREENED})
    targets = list(role_of.values()).count(TARGET)
    if targets > 1:
        raise InputError(f"y must name one column, not {targets}. Screen against each in turn.")
    screened = find_roles(table, {SCREENED: roles[SCREENED]}) if SCREENED in roles else range(len(table.names))
    check_size("The screen", len(screened), MAX_SIDE_COLUMNS, "columns")
    return role_of | {place: SCREENED for place in screened if place not in role_of}


def _check_no_identifier(column: Column, role: str) -> None:
    if role == SCREENED and not column.has_units and is_identifier(column.levels, column.filled):
        raise InputError(f"It looks like an identifier: {column.levels:,} distinct labels in {column.filled:,} rows.")


def _check_lengths(columns: Sequence[pd.Series]) -> None:
    lengths = sorted({len(values) for values in columns})
    if len(lengths) > 1:
        raise InputError(f"The columns need the same number of rows, but have {lengths}. Choose some with --x (x=).")


def _count_hints(table: Table, role_of: Mapping[int, str], rows: int) -> list[str]:
    """A screened column may itself be the counts."""
    named = [place for place, role in role_of.items() if role != SCREENED]
    return [doubt.message for doubt in unclaimed_counts(table, named, rows)]


def _with_codes_declared(selection: Selection, notes: Sequence[str]) -> Selection:
    """Declare as labels the whole numbers that act as codes: towards the target, or else towards other columns."""
    targets = selection.side(TARGET)
    fields = []
    notes = [*selection.notes, *notes]
    for field in selection.fields:
        others = targets if targets and field.role == SCREENED else selection.fields
        towards = (other.column for other in others if other is not field and other.role not in ROW_ROLES)
        if field.role in (SCREENED, TARGET, GIVEN) and acts_as_codes(field.column, towards):
            notes.append(codes_note(field.column))
            fields.append(replace(field, declared=True))
        else:
            fields.append(field)
    return replace(selection, fields=fields, notes=notes)


def as_matrix(columns: Sequence[Column]) -> np.ndarray:
    """(rows, columns) in float64, with NaN for a missing cell and codes from 0 for labels."""
    matrix = np.empty((len(columns), len(columns[0].values)))
    for row, column in zip(matrix, columns, strict=True):
        row[:] = column.codes() if is_unordered(column) else column.values
        row[column.missing] = np.nan
    return matrix.T


def is_unordered(column: Column) -> bool:
    """Ratings and counts keep their order, which a test can use, unless the user calls them discrete."""
    return column.is_label if column.declared is None else column.declared
