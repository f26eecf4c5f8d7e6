"""Keeping the rows whose gaps are informative, as ``estimators.missingness`` finds them.

The indicator that x is missing becomes a column of x, and each gap is filled with its column's median. That loses
nothing, so those columns hold all the information of x and its gaps, in a form that every test, estimator and probe
takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from depbench.core.columns import Column
from depbench.estimators.missingness import informative_gaps
from depbench.io.selection import GIVEN, GROUPS, Field, Selection
from depbench.measurement.text import name_list


def keep_gaps_in_columns(
    variables: Mapping[str, list[Column]], name: str, other: str, seed: int | None
) -> tuple[dict[str, list[Column]], list[str]]:
    """The variables, with the gaps of ``name`` kept as columns if they depend on ``other``; and a note if they do."""
    columns = variables[name]
    gaps = informative_gaps(columns, variables[other], variables.get("z", []), variables.get("groups", []), False, seed)
    if not gaps:
        return dict(variables), []
    filled = [column.take(_donors(column)) for column in columns]
    return {**variables, name: [*gaps.values(), *filled]}, [_note([columns[place].name for place in gaps], other)]


def keep_gaps_in_table(selection: Selection, role: str, other: str, serial: bool, seed: int) -> Selection:
    """The same for the columns of two roles in a table. The indicators come first, so that a plot shows one."""
    fields = selection.fields_of(role)
    own, others, given, groups = (
        [field.column for field in selection.fields_of(each)] for each in (role, other, GIVEN, GROUPS)
    )
    gaps = informative_gaps(own, others, given, groups, serial, seed)
    if not gaps:
        return selection
    rows = fields[0].values.index
    kept = [
        Field(f"{fields[place].name} is missing", role, pd.Series(gap.values, rows), {}, (), None)
        for place, gap in gaps.items()
    ]
    for field in fields:
        kept.append(replace(field, values=field.values.iloc[_donors(field.column)].set_axis(rows)))
    rest = [field for field in selection.fields if field.role != role]
    note = _note([own[place].name for place in gaps], name_list([field.name for field in selection.fields_of(other)]))
    return replace(selection, fields=[*kept, *rest], notes=[note, *selection.notes])


def _donors(column: Column) -> np.ndarray:
    """For each row, the row whose value it takes: its own, or else one that holds the median."""
    rows = np.arange(len(column.values))
    if column.filled:
        recorded = rows[~column.missing]
        rows[column.missing] = recorded[column.values[recorded].argsort()[column.filled // 2]]
    return rows


def _note(names: Sequence[str], other: str) -> str:
    return (
        f"Whether {name_list(names)} is missing depends on {other}, so those rows were kept, and being missing counts "
        "as a value. To ask about the recorded values alone, drop the rows first."
    )
