"""What a table's rows stand for, where they are not one independent case each: counts, copies and subjects.

A row may count many cases, and is then expanded. Many rows may be copies of one, and then one is kept. Or several rows
may belong to one subject. If two variables both cluster by the subject, with intraclass correlations ρ₁ and ρ₂ over m
rows a subject, the variance of their correlation is 1 + (m − 1) ρ₁ ρ₂ times that of independent rows. A test that
ignores this design effect finds dependence in noise. So the table's other columns are searched for a subject id.

No statistic tells 30 subjects from 30 categories. A column is taken for subjects if its name says so, or if it has many
values that share the rows evenly. Any other is an ordinary cause, whose dependence is real, and the verdict names it.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from depbench.core.columns import Column
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.samples import Variable
from depbench.core.text import as_texts
from depbench.estimators.diagnostics.groups import MAX_DESIGN_EFFECT, design_effect, intraclass_correlations
from depbench.estimators.diagnostics.repeats import table_copies
from depbench.io.selection import COUNTS, Field, FieldReader, Selection
from depbench.io.table import Table, folded

# The role of the columns that the user did not choose. They only show how the rows belong together.
OTHER = "other"
MIN_SUBJECTS = 3

UNCLAIMED_COUNTS = Doubt(
    "unclaimed-counts",
    "This looks like a table of counts, with one row for each combination of labels. If {name!r} counts the cases, "
    "pass --counts {name} (counts={name!r}): each row was taken as one case.",
)
_COUNT_NAME = re.compile(r"\b(freq(uency)?|counts?|n|num(ber)?|cases|weights?|total|size|anzahl)\b")
_SUBJECT_NAME = re.compile(
    r"\b(subj(ect)?|participant|patient|person|individual|respondent|user|customer|speaker|animal|mouse|donor)"
    r"s? ?(id|no|nr|number|code|name)?$"
)
_ID_NAME = re.compile(r"\b((uu|[gpsu])?id|identifier|key)\b")


def _is_named(name: str, pattern: re.Pattern[str]) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return pattern.search(folded(words)) is not None


def _is_named_as_id(name: str) -> bool:
    return _is_named(name, _SUBJECT_NAME) or _is_named(name, _ID_NAME)


def _counts_cases(name: str) -> bool:
    """A table that was expanded by hand keeps its counts, which mark its repeats without making them copies."""
    return _is_named(name, _COUNT_NAME) and not _is_named_as_id(name)


# Counts.


def expanded(selection: Selection, seed: int, max_rows: int = 1_000_000, max_cells: int = 50_000_000) -> Selection:
    """Each row as often as its count says, or a random sample of those rows if no estimator would take them all."""
    counts = _checked_counts(selection.fields_of(COUNTS))
    total = int(counts.sum())
    limit = min(max_rows, max_cells // len(selection.fields))
    notes = []
    if total > limit:
        # Each case is kept or not by itself, so none is drawn twice and a test keeps its level.
        counts = np.random.default_rng(seed).binomial(counts, limit / total)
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
    if not 0 < counts.sum() < 2**53:
        raise InputError(f"The counts in {name!r} add up to {counts.sum():g}, which is no number of rows.")
    return counts.astype(np.int64)


def unclaimed_counts(table: Table, chosen: Collection[int], rows: int) -> list[Doubt]:
    """A doubt, if each row is another combination of labels and a column that was not chosen could count it.

    Without a telling name, a column is taken for counts only if the rows cover half of all combinations.
    """
    if len(table.names) > 12 or rows > 100_000:  # A table of counts is small.
        return []
    try:
        columns = table.load(range(len(table.names)))
        levels = [cells.nunique() for cells in columns]
    except (InputError, TypeError):  # Columns that were not chosen may hold anything.
        return []
    candidates = [place for place, cells in enumerate(columns) if place not in chosen and _could_count(cells)]
    for place in reversed(candidates):  # The counts usually come last.
        keys = [key for key in range(len(columns)) if key != place and 2 * levels[key] <= rows]
        if not keys or not set(chosen) <= set(keys):
            continue
        is_full = 2 * rows >= math.prod(levels[key] for key in keys)
        is_plausible = is_full or _is_named(table.names[place], _COUNT_NAME)
        if is_plausible and not pd.MultiIndex.from_arrays([columns[key] for key in keys]).has_duplicates:
            return [UNCLAIMED_COUNTS.about(name=table.names[place])]
    return []


def _could_count(cells: pd.Series) -> bool:
    """Whole numbers from 0 up, unless they just number the rows."""
    texts = as_texts(cells.dropna())
    if not len(texts) or not texts.str.fullmatch(r"\d+([,. ]\d{3})*(\.0)?").all():
        return False
    steps = pd.to_numeric(texts, errors="coerce").astype(float).diff().iloc[1:]
    return not (steps == 1).all()


# The other columns.


def with_other_columns(
    selection: Selection, table: Table, chosen: Collection[int], reader: FieldReader, max_cells: int = 5_000_000
) -> Selection:
    """The selection with up to 64 more columns in the role ``OTHER``, and with the named levels of a frame's index.

    Columns that are named as ids come first, and then those at the two ends of the table, where ids usually stand.
    """
    rows = selection.fields[0].values.index
    left_out = {*chosen, *table.redundant, *(place for places in table.vectors.values() for place in places)}
    places = [place for place, name in enumerate(table.names) if place not in left_out and not _counts_cases(name)]
    places.sort(key=lambda place: (not _is_named_as_id(table.names[place]), min(place, len(table.names) - place)))
    others = []
    for place in places[: min(64, max_cells // len(rows) + 1)]:
        try:
            (cells,) = table.load([place])
            field = reader.field(place, OTHER, cells if len(cells) == len(rows) else cells[cells.index.isin(rows)])
            is_aligned = len(field.column.values) == len(rows)
        except InputError:  # Columns that were not chosen may hold anything.
            continue
        if is_aligned:
            others.append(field)
    for level, name in enumerate(rows.names):
        if name is not None and name not in table.names:
            others.append(Field(str(name), OTHER, pd.Series(rows.get_level_values(level)), {}, (), None))
    return replace(selection, fields=[*selection.fields, *others])


def as_matrix(columns: Sequence[Column]) -> Tensor:
    """(rows, columns) in float64, with NaN for a missing cell and codes from 0 for labels."""
    matrix = np.empty((len(columns), len(columns[0].values)))
    for row, column in zip(matrix, columns, strict=True):
        row[:] = column.codes() if is_unordered(column) else column.values
        row[column.missing] = np.nan
    return torch.from_numpy(matrix.T)


def is_unordered(column: Column) -> bool:
    """Ratings and counts keep their order, which a test can use, unless the user calls them discrete."""
    return column.is_label if column.declared is None else column.declared


def evenly_spaced(count: int, limit: int = 16) -> slice:
    """Up to ``limit`` of so many columns, from all over, since an image's first ones are blank."""
    return slice(None, None, max(1, math.ceil(count / limit)))


# Copies.


def without_copies(
    selection: Selection, id_roles: Collection[str] = (OTHER,), min_design_effect: float = 1.02
) -> tuple[Selection, list[Doubt]]:
    """One row of each set of copies, with a note. Where they could be honest ties, all rows and a doubt.

    The whole table is compared, since two coarse columns cannot show by themselves that their rows were copied. The
    few duplicates that any large table has change no p-value, and stay. So do the rows of a subject that is named
    by a column in one of ``id_roles``.
    """
    columns = []
    for role in dict.fromkeys(field.role for field in selection.fields):
        fields = selection.fields_of(role)
        columns += [field.column for field in fields[evenly_spaced(len(fields))] if not _numbers_the_rows(field)]
    if len(columns) < 2:
        return selection, []
    values = as_matrix(columns)
    copies = table_copies(values, list(map(is_unordered, columns)))
    if copies is not None and copies.kind != "repeats":
        # Counts and dates lie on a lattice, where rows are near each other and in line by nature.
        copies = table_copies(values, [is_unordered(column) or _is_whole(column) for column in columns])
    if copies is None or copies.groups.bincount().square().sum() < min_design_effect * len(selection):
        return selection, []
    unnamed = [field for field in selection.fields if field.role in id_roles]
    subjects = [each for each in find_groupings(unnamed, values.device) if each.is_subject]
    if any(0.5 < each.field.column.levels / len(copies.originals) < 2 for each in subjects):
        return selection, []  # A column names these sets of rows, so they are subjects, and all their rows can stay.
    if copies.doubt:
        return selection, [copies.doubt]
    return selection.take(copies.originals.numpy(), copies.note), []


def _numbers_the_rows(field: Field) -> bool:
    """Whether it is an id that even copies do not share."""
    could_be_id = field.role == OTHER or _is_named_as_id(field.name)
    return could_be_id and field.column.levels == len(field.values) and _is_whole(field.column)


def _is_whole(column: Column) -> bool:
    return not (column.values[~column.missing] % 1).any()


# Subjects.


@dataclass(frozen=True)
class Grouping:
    """A column whose values repeat, so that the rows may cluster by it.

    Attributes:
        ids: (rows,) codes from 0 in the column's order. A row without a value has a code of its own.
        is_subject: False for an ordinary category.
    """

    field: Field
    ids: Tensor
    is_subject: bool

    def is_variable(self, columns: Sequence[Column]) -> bool:
        return columns[0] is self.field.column

    def design_effects(
        self, variables: Sequence[Tensor], first: np.ndarray, second: np.ndarray, z: Variable | None
    ) -> np.ndarray:
        """For the pairs of ``variables`` (rows, columns) with these numbers, each by its column that clusters most."""
        correlations = np.zeros(len(variables))
        for members in (np.unique(second), np.setdiff1d(first, second)):
            if len(members):
                parts = [variables[member][:, evenly_spaced(variables[member].shape[1])] for member in members]
                starts = np.cumsum([0, *(part.shape[1] for part in parts[:-1])])
                found = intraclass_correlations(self.ids, torch.cat(parts, 1), z, MIN_SUBJECTS)
                correlations[members] = np.maximum.reduceat(found, starts)
            if not correlations.any():  # Unless the target clusters, no other column need be looked at.
                break
        return design_effect(self.ids, correlations[first], correlations[second])

    @property
    def note(self) -> str:
        name = self.field.name
        return (
            f"The rows cluster by {name!r}, so its {int(self.ids.max()) + 1:,} values were taken as subjects, as with "
            f"--groups {name}. If it is an ordinary cause, pass --independent (independent=True)."
        )


def find_groupings(fields: Sequence[Field], device: torch.device, limit: int = 8) -> list[Grouping]:
    """The columns that could be subject ids, or categories with as many values; the likeliest first."""
    found = [grouping for field in fields if (grouping := _grouping(field, device))]
    found.sort(key=lambda each: (not _is_named_as_id(each.field.name), not each.is_subject, -each.field.column.levels))
    return found[:limit]


def _grouping(field: Field, device: torch.device, min_levels: int = 10) -> Grouping | None:
    column = field.column
    if column.declared is False or not MIN_SUBJECTS <= column.levels < column.filled or not _is_whole(column):
        return None
    if column.levels < min_levels and not _is_named(field.name, _SUBJECT_NAME):
        return None
    codes = np.where(column.missing, -1 - np.arange(len(column.values)), column.codes())
    _, ids, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    is_subject = _is_named_as_id(field.name) or _looks_like_subjects(sizes)
    if not is_subject and 2 * sizes.max() > len(ids):  # An amount that is mostly zero, or one country and the rest.
        return None
    return Grouping(field, torch.from_numpy(ids).to(device), is_subject)


def _looks_like_subjects(sizes: np.ndarray, min_even_groups: int = 15) -> bool:
    """Whether groups of these sizes are many, repeat, and are alike.

    The inverse Simpson index counts how many equal groups they are worth. Months, departments and occupations come to
    a dozen at most. Names and towns come to more, but to a small share of their number, since a few are very common.
    """
    even_groups = sizes.sum() ** 2 / np.square(sizes).sum()
    return bool(even_groups >= max(min_even_groups, len(sizes) / 3) and sizes.mean() >= 2)


def choose_subjects(groupings: Sequence[Grouping], effects: Sequence[np.ndarray]) -> np.ndarray:
    """For each pair, the number of the subject column with the largest design effect, or -1 if none matters.

    Args:
        groupings: At least one.
        effects: For each grouping, its design effect on each pair.
    """
    of_subjects = np.array(effects) * [[grouping.is_subject] for grouping in groupings]
    return np.where(of_subjects.max(0) > MAX_DESIGN_EFFECT, of_subjects.argmax(0), -1)


def ordinary_causes(groupings: Sequence[Grouping], effects: Sequence[np.ndarray]) -> list[str]:
    """The names of the categories that would change a p-value if they were subjects."""
    return [
        grouping.field.name
        for grouping, effect in zip(groupings, effects, strict=True)
        if not grouping.is_subject and effect.max() > MAX_DESIGN_EFFECT
    ]
