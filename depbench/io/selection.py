"""Taking from a table the columns that the user chose, typed, with their missing cells counted.

A *role* is what a column is chosen for, such as x, y or given. ``open_for`` opens the table, ``find_roles`` gives each
chosen column its role, and ``select`` reads and types those columns alone.

Example:
    >>> import pandas as pd
    >>> roles = {"x": "weight", "y": [0.5, 0.7, 0.2]}
    >>> table = open_for(pd.DataFrame({"weight": ["70 kg", "82 kg", "64 kg"]}), roles, Reading())
    >>> selection = select(table, find_roles(table, roles), FieldReader(table, Reading(), None, None))
    >>> {field.name: field.values.tolist() for field in selection.fields}
    {'weight': [70, 82, 64], 'y': [0.5, 0.7, 0.2]}
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from depbench.core.columns import Column, as_column, totals_row
from depbench.core.containers import as_frame, check_indexes, plain_series
from depbench.core.errors import InputError
from depbench.core.text import CellError, describe_missing, parse_cells
from depbench.core.vectors import holds_vectors
from depbench.io.opening import names_a_file, open_table
from depbench.io.table import HEAD_ROWS, KEEP_ALL_ROWS, Reading, Source, Table, as_words, check_size, is_position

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

    def fields_of(self, role: str) -> list[Field]:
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
    """Open the table in which the columns of these roles are to be found.

    Args:
        data: A path or a table in memory. None if every role brings its own values.
        roles: For each role, None, tokens that select columns, the path of a file of its own, or its values.
    """
    roles = {role: choice for role, choice in roles.items() if choice is not None}
    wanted = [word for choice in roles.values() for word in _tokens(choice) if not names_a_file(word)]
    table = open_table(pd.DataFrame() if data is None else data, wanted, reading)
    in_memory = {"the data": data}
    for role, choice in roles.items():
        if _is_values(role, choice, table):
            in_memory[role] = choice
            table = _with_values(table, role, choice)
        elif any(map(names_a_file, _tokens(choice))):
            table = _with_files(table, role, _tokens(choice), reading)
        elif data is None and _tokens(choice):
            raise InputError(f"There is no file {_tokens(choice)[0]!r}, and no table to look for such a column in.")
    check_indexes(in_memory)
    if any(re.fullmatch(r"0?:\d*", word.strip()) for word in ",".join(wanted).split(",")):
        table = replace(table, notes=[*table.notes, *table.redundant.values()])  # The slice passes over them.
    return table


def find_roles(table: Table, roles: Mapping[str, Any]) -> dict[int, str]:
    """The role of each chosen column, by its place. ``roles`` are some or all of those given to ``open_for``."""
    role_of: dict[int, str] = {}
    for role, choice in roles.items():
        places = table.supplied[role] if role in table.supplied else _find(table, role, choice)
        if not places and role not in ROW_ROLES:
            raise InputError(f"{role} names no column.")
        check_size(role, len(places), MAX_SIDE_COLUMNS, "columns")
        for place in places:
            if place in role_of:
                raise InputError(f"Column {table.names[place]!r} is in both {role_of[place]} and {role}.")
            role_of[place] = role
    return role_of


def _find(table: Table, argument: str, choice: Any) -> list[int]:
    """The places that tokens select. Values are refused, since those of a 0/1 array would pass for positions."""
    tokens = _tokens(choice)
    is_repeating_array = _is_array(choice) and len(set(tokens)) < len(tokens)
    is_too_long = len(tokens) > 2 * len(table.columns)
    if _is_matrix(choice) or tokens != as_words(choice) or is_repeating_array or is_too_long:
        count = choice.shape[0] if hasattr(choice, "shape") else len(choice)
        raise InputError(
            f"{argument} got an array of {count:,} values where the names or positions of columns belong. The table "
            f"has {len(table.index):,} rows and {len(table.columns):,} columns."
        )
    return table.find(tokens)


def _is_array(choice: Any) -> bool:
    return pd.api.types.is_list_like(choice) and hasattr(choice, "shape") and not isinstance(choice, pd.Index)


def _is_matrix(choice: Any) -> bool:
    """A table, or a list of vectors. A tuple may be the name of a column."""
    if len(getattr(choice, "shape", ())) > 1:
        return True
    first = next(iter(choice), None) if pd.api.types.is_list_like(choice) else None
    return pd.api.types.is_list_like(first) and not isinstance(first, tuple)


def _tokens(choice: Any) -> tuple[str, ...]:
    """The choice as words, or none if it can only be values: a matrix, or a list that mostly repeats itself."""
    words = () if _is_matrix(choice) else as_words(choice)
    return words if len(words) <= 2 * len(set(words)) else ()


def _is_values(role: str, choice: Any, table: Table) -> bool:
    """Whether a choice is a matrix, or has an entry for each row and is no list of distinct columns."""
    if _is_matrix(choice):
        return True
    words = as_words(choice)
    if len(words) < 2 or all(map(names_a_file, words)):
        return False
    if not table.columns:
        return True
    if len(words) != len(table.index):
        return False
    try:
        is_columns = len(table.find(words)) >= len(words)
    except InputError:
        return True
    if is_columns and _is_array(choice) and all(map(is_position, words)):
        raise InputError(
            f"{role} is an array that could hold a value for each row or the positions of columns. Pass positions as a "
            "list, or values as a column of the table."
        )
    return not is_columns


def _with_values(table: Table, role: str, values: Any) -> Table:
    """The table with these values as the columns of a role. Those that it has already are not added again."""
    frame = as_frame(role, values)
    if isinstance(frame.columns, pd.RangeIndex) or list(frame.columns) == [0]:
        frame = frame.set_axis([role] if frame.shape[1] == 1 else [f"{role}[{place}]" for place in frame], axis=1)
    return _joined(table, role, Table.of(frame), f"The array of values for {role}")


def _with_files(table: Table, role: str, tokens: Sequence[str], reading: Reading) -> Table:
    """The table with all columns of the files among a role's tokens, beside those that its other tokens select."""
    files = [token for token in tokens if names_a_file(token) and token not in table.names]
    own = table.find([token for token in tokens if token not in files])
    table = replace(table, supplied={**table.supplied, role: own})
    for file in files:
        other = open_table(file, (), reading)
        columns = [column for place, column in enumerate(other.columns) if place not in other.redundant]
        if len({column.vector for column in columns}) > 1:
            listed = ", ".join(dict.fromkeys(column.vector or str(column.label) for column in columns))
            raise InputError(f"{file} holds several arrays: {listed}. Pass it as the table, and name one.")
        names = [file] if len(columns) == 1 else [f"{file}[{place}]" for place in range(len(columns))]
        renamed = [replace(column, label=name) for column, name in zip(columns, names, strict=True)]
        table = _joined(table, role, replace(other, columns=renamed), file)
    return table


def _joined(table: Table, role: str, other: Table, what: str) -> Table:
    """The columns of ``other`` added to a role. Rows are paired by their order."""
    index = table.index if table.columns else other.index
    if len(other.index) != len(index):
        sizes = f"{what} has {len(other.index):,} rows, but the other columns have {len(index):,}."
        raise InputError(" ".join([sizes, *table.notes, *other.notes]))
    columns = list(table.columns)
    places = list(table.supplied.get(role, ()))
    place_of = {name: place for place, name in enumerate(table.names)}
    for name, column in zip(other.names, other.columns, strict=True):
        cells = column.read().set_axis(index)
        if name in place_of and cells.equals(columns[place_of[name]].read()):
            places.append(place_of[name])
            continue
        label = f"{name} (as {role})" if name in place_of else column.label
        places.append(len(columns))
        columns.append(Source(label, partial(pd.Series, cells, copy=False), vector=column.vector))
    supplied = {**table.supplied, role: places}
    return replace(table, columns=columns, index=index, notes=[*table.notes, *other.notes], supplied=supplied)


class FieldReader:
    """Types a table's columns by the file options, and by which the user called discrete or continuous."""

    def __init__(self, table: Table, reading: Reading, discrete: Any, continuous: Any) -> None:
        categorical = _find(table, "discrete", discrete)
        numeric = _find(table, "continuous", continuous)
        both = set(categorical) & set(numeric)
        if both:
            raise InputError(f"Column {table.names[min(both)]!r} cannot be both discrete and continuous.")
        self._table = table
        self._spelling = reading.spelling(table.point_is_usual)
        self._declared = dict.fromkeys(categorical, True) | dict.fromkeys(numeric, False)

    def field(self, place: int, role: str, cells: pd.Series) -> Field:
        """The column at ``place``, from its cells. An error says where the faulty cell stands."""
        name = self._table.names[place]
        declared = True if role == GROUPS else self._declared.get(place)
        if not declared and holds_vectors(cells):  # Any others were split into their components on opening.
            raise InputError(f"Column {name!r} holds vectors, but not in its first {HEAD_ROWS:,} rows. Drop those.")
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
    return without_totals(Selection.of(fields, table), table)


def without_totals(selection: Selection, table: Table) -> Selection:
    if not len(selection):
        raise InputError("The table has no rows.")
    if table.all_rows:
        return selection
    place = totals_row([field.column for field in selection.fields if field.role != GROUPS])
    if place is None:
        return selection
    row = selection.fields[0].values.index[place]
    note = f"Left out as a totals row, since it is the sum of the others: {table.unit} {row}. {KEEP_ALL_ROWS}"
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
