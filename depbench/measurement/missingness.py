"""Missing values that are informative: whether a cell is empty depends on the other variable.

A fee that is recorded only for those who cancelled gives the cancellation away, and its complete rows show none of it.
With m the indicator that x is missing, the information in such a column is

    I(x, m; y) = I(m; y) + P(m = 0) · I(x; y | m = 0),

and dropping rows keeps only the last factor. So before rows are dropped, m is tested against y. If it depends on y, the
rows stay: m becomes a column of x, and each gap is filled with its column's median. That loses nothing, so the filled
columns and m hold exactly the information above, in a form that every test, estimator and probe takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from depbench.core.columns import Column, take_rows
from depbench.core.errors import InputError
from depbench.core.inputs import build_samples, group_codes
from depbench.core.randomness import Random
from depbench.estimators.auto.test import auto_test
from depbench.io.selection import GIVEN, GROUPS, Field, Selection
from depbench.measurement.text import name_list

# The gaps are tested at this share of the level of the values. Gaps at random then raise a level of 5% to 5.1% at most.
LEVEL_SHARE = 0.02


def gap_indicator(columns: Sequence[Column], min_rows: int = 3) -> Column | None:
    """Whether any of the columns is missing in a row. None unless ``min_rows`` rows are, and as many are not."""
    if all(column.filled == len(column.values) for column in columns):
        return None
    missing = np.any([column.missing for column in columns], axis=0)
    if not min_rows <= missing.sum() <= len(missing) - min_rows:
        return None
    return Column(f"whether {columns[0].name} is missing", missing, is_label=True)


def keep_gaps_in_columns(
    variables: Mapping[str, list[Column]], name: str, other: str, seed: int | None
) -> tuple[dict[str, list[Column]], list[str]]:
    """The variables, with the gaps of ``name`` kept as columns if they depend on ``other``; and a note if they do."""
    columns = variables[name]
    gaps = _informative_gaps(
        columns, variables[other], variables.get("z", []), variables.get("groups", []), False, seed
    )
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
    gaps = _informative_gaps(own, others, given, groups, serial, seed)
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


def _informative_gaps(
    columns: Sequence[Column],
    other: Sequence[Column],
    given: Sequence[Column],
    groups: Sequence[Column],
    serial: bool,
    seed: int | None,
    max_patterns: int = 64,
    max_cells: int = 2_000_000,
) -> dict[int, Column]:
    """By a column's place, the indicator of each distinct pattern of gaps; none unless they depend on ``other``."""
    patterns: dict[bytes, tuple[int, Column]] = {}
    for place, column in enumerate(columns):
        if gap := gap_indicator([column]):
            patterns.setdefault(np.packbits(gap.values).tobytes(), (place, gap))
    gaps = dict(sorted(patterns.values(), key=lambda item: -item[1].values.sum())[:max_patterns])
    if not gaps:
        return {}
    rows = np.flatnonzero(~np.any([column.missing for column in (*other, *given, *groups)], axis=0))
    if not len(rows):
        return {}
    affordable = max_cells // (len(gaps) + len(other) + len(given))
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:affordable])
    variables = {"x": list(gaps.values()), "y": other, GIVEN: given}
    samples, _ = build_samples(
        {name: take_rows(variable, rows) for name, variable in variables.items()}, (), "cpu", torch.float64
    )
    subjects = group_codes(take_rows(groups, rows), "cpu")
    try:
        pvalue = auto_test(samples, Random(seed), groups=subjects, serial=serial, find_copies=False).pvalue
    except InputError:  # Too few rows.
        return {}
    return gaps if pvalue <= 0.05 * LEVEL_SHARE else {}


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
