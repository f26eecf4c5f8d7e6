"""Taking from a table the columns that the user chose, typed, with their missing cells counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.columns import Column, as_column
from depbench.core.containers import plain_series
from depbench.core.errors import InputError
from depbench.core.parsing.cells import describe_missing, parse_cells
from depbench.core.parsing.spelling import CellError
from depbench.core.totals import totals_row
from depbench.io.names import Names
from depbench.io.opening import open_table
from depbench.io.reading import Reading, as_words
from depbench.io.table import Table, check_size

MAX_SIDE_COLUMNS = 16_384
GIVEN = "given"
COUNTS = "counts"
GROUPS = "groups"
# The roles that only describe the rows, and may name no column.
ROW_ROLES = (GIVEN, COUNTS, GROUPS)
_LISTED_COLUMNS = 8


@dataclass(frozen=True)
class Field:
    """One chosen column.

    Attributes:
        values: Its typed cells, as a user would know them.
        missing: How many cells were missing, by how they were written.
        declared: True or False where the user said whether it is discrete.
    """

    name: str
    role: str
    values: pd.Series
    missing: Mapping[str, int]
    notes: Sequence[str]
    declared: bool | None

    @cached_property
    def column(self) -> Column:
        """The same cells as numbers."""
        return as_column(repr(self.name), self.values, self.declared)


@dataclass(frozen=True)
class Selection:
    """The chosen columns, on the same rows. ``dropped`` rows were left out for a missing value."""

    fields: Sequence[Field]
    notes: Sequence[str]
    dropped: int = 0

    @classmethod
    def of(cls, fields: Sequence[Field], table: Table) -> "Selection":
        """The fields with the notes on them and on their table."""
        notes = list(table.notes)
        for field in fields:
            if field.role != GROUPS:  # Subjects are meant to look like identifiers.
                notes += field.notes
        return cls(fields, notes)

    def __len__(self) -> int:
        return len(self.fields[0].values)

    def side(self, role: str) -> list[Field]:
        return [field for field in self.fields if field.role == role]

    def take(self, rows: np.ndarray, *notes: str) -> "Selection":
        """Some rows, by a mask or by their places, with more notes."""
        fields = [replace(field, values=field.values.iloc[rows]) for field in self.fields]
        return replace(self, fields=fields, notes=[*self.notes, *notes])

    def complete(self, dropna: bool, roles: Sequence[str] | None = None) -> "Selection":
        """The rows without a missing value, in all columns or in those of some roles.

        Raises:
            InputError: There are others and ``dropna`` is False, or none is left.
        """
        holed = [field for field in self.fields if field.missing and (roles is None or field.role in roles)]
        incomplete = np.full(len(self), False)
        for field in holed:
            incomplete |= field.column.missing
        count = int(incomplete.sum())
        if not count:
            return self
        found = f"{count:,} of {len(self):,} rows have a missing value: {_describe_gaps(holed)}."
        found += _keep_hint(holed)
        if incomplete.all():
            raise InputError(found)
        if not dropna:
            raise InputError(f"{found} Pass --dropna (dropna=True) to leave those rows out.")
        return replace(self.take(~incomplete, f"{found} Those rows are left out."), dropped=count)


def open_for(data: object, roles: Mapping[str, Any], reading: Reading) -> Table:
    """Open the table in which the columns of these roles are to be found."""
    wanted: list[str] = []
    for tokens in roles.values():
        wanted += as_words(tokens)
    return open_table(data, wanted, reading)


def find_roles(table: Table, roles: Mapping[str, Any]) -> dict[int, str]:
    """The role of each chosen column, by its position. ``roles`` maps each role to its names, slices or patterns."""
    names = Names(table.names)
    role_of: dict[int, str] = {}
    for role, tokens in roles.items():
        places = names.find(as_words(tokens))
        if not places and role not in ROW_ROLES:
            raise InputError(f"{role} names no column.")
        check_size(role, len(places), MAX_SIDE_COLUMNS, "columns")
        for place in places:
            if place in role_of:
                raise InputError(f"Column {table.names[place]!r} is in both {role_of[place]} and {role}.")
            role_of[place] = role
    return role_of


class FieldReader:
    """Types a table's columns by the file options, and by which the user called discrete or continuous."""

    def __init__(self, table: Table, reading: Reading, discrete: Any, continuous: Any) -> None:
        names = Names(table.names)
        labels = names.find(as_words(discrete))
        quantities = names.find(as_words(continuous))
        both = set(labels) & set(quantities)
        if both:
            raise InputError(f"Column {table.names[min(both)]!r} cannot be both discrete and continuous.")
        self._table = table
        self._spelling = reading.spelling(table.point_is_usual)
        self._declared = dict.fromkeys(labels, True) | dict.fromkeys(quantities, False)

    def field(self, place: int, role: str, cells: pd.Series) -> Field:
        """The column at ``place``, from its cells. An error says where the faulty cell stands."""
        name = self._table.names[place]
        declared = True if role == GROUPS else self._declared.get(place)
        try:
            parsed = parse_cells(repr(name), plain_series(cells), self._spelling, as_labels=bool(declared))
        except CellError as error:
            row = error.row_in(cells)
            remedies = f"{error.remedy} To take the column as labels, use --discrete.".strip()
            raise InputError(f"Column {name!r}, {self._table.unit} {row}: {error} {remedies}") from None
        return Field(name, role, parsed.values, parsed.missing, parsed.notes, declared)


def select(table: Table, role_of: Mapping[int, str], reader: FieldReader) -> Selection:
    """Read and type the chosen columns, and leave out a totals row."""
    fields = list(map(reader.field, role_of, role_of.values(), table.load(list(role_of))))
    return without_totals(Selection.of(fields, table), table.unit)


def without_totals(selection: Selection, unit: str) -> Selection:
    if not len(selection):
        raise InputError("The table has no rows.")
    place = totals_row([field.column for field in selection.fields if field.role != GROUPS])
    if place is None:
        return selection
    row = selection.fields[0].values.index[place]
    note = f"Left out as a totals row, since it is the sum of the others: {unit} {row}."
    return selection.take(np.arange(len(selection)) != place, note)


def _describe_gaps(holed: Sequence[Field]) -> str:
    gaps = [f"{field.name!r} has {describe_missing(field.missing)}" for field in holed[:_LISTED_COLUMNS]]
    if len(holed) > _LISTED_COLUMNS:
        gaps.append("…")
    return "; ".join(gaps)


def _keep_hint(holed: Sequence[Field]) -> str:
    """Among labels, a word such as NA may stand for Namibia or North America."""
    for field in holed:
        words = [word for word in field.missing if word not in ("empty", "NaN")]
        if words and not field.column.has_units:
            return f" If {words[0]!r} is a real label, pass --keep {words[0]} (keep={words[0]!r})."
    return ""
