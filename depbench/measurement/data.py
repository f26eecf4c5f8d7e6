"""From a file or a frame, and the user's choice of columns, to the checked ``Samples`` of ``measure`` and ``audit``.

``choose`` reads the columns, expands counts, keeps or drops the rows with missing values, and works out which rows are
independent. Each step that changes anything leaves a note in the samples.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from depbench.core.devices import check_device
from depbench.core.discreteness import FEW_LEVELS, Kind, is_discrete
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.inputs import build_samples, group_codes
from depbench.core.options import check_count, check_flag
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.diagnostics.repeats import resolve_copies
from depbench.io.selection import COUNTS, GIVEN, GROUPS, Field, FieldReader, Selection, find_roles, open_for, select
from depbench.io.table import Reading
from depbench.measurement import rows
from depbench.measurement.missingness import keep_gaps_in_table
from depbench.measurement.text import name_list


@dataclass(frozen=True)
class Options:
    """What ``measure``, ``screen`` and the ``audit`` command share. ``measure`` describes each."""

    discrete: Any = None
    continuous: Any = None
    counts: Any = None
    groups: Any = None
    serial: bool = False
    independent: bool = False
    dropna: bool = False
    seed: int = 0
    device: str | torch.device = "cpu"

    def __post_init__(self) -> None:
        for name in ("serial", "independent", "dropna"):
            check_flag(name, getattr(self, name))
        check_count("seed", self.seed, least=0)
        if self.serial and self.counts is not None:
            raise InputError("Rows that stand for counts have no order in time: pass counts or serial, not both.")
        if self.independent and (self.serial or self.groups is not None):
            raise InputError("Independent rows have no groups and no order in time: pass independent alone.")

    def leaves_rows_open(self, selection: Selection) -> bool:
        """Whether the user said nothing of how the rows belong together, so that copies and subjects are sought."""
        return not (self.independent or self.serial or selection.fields_of(COUNTS) or selection.fields_of(GROUPS))


@dataclass(frozen=True)
class Assumption:
    """What a test takes to be independent. ``str`` says it in words.

    Attributes:
        serial: Whether the rows are taken to be in time order.
        is_grouped: Whether they form groups.
        groups: The names of the columns that give those groups, whether the user named them or not.
        causes: The names of the columns that the rows cluster by, and that were not taken for subjects.
    """

    serial: bool
    is_grouped: bool
    groups: tuple[str, ...]
    causes: tuple[str, ...]

    def __str__(self) -> str:
        units = f"the groups of {name_list(self.groups) or 'like rows'}" if self.is_grouped else "the rows"
        if self.serial:
            return f"The test takes the rows to be a time series{f' within {units}' if self.is_grouped else ''}."
        sentence = f"The test assumes that {units} are independent of each other."
        if self.causes:
            causes = name_list(self.causes)
            sentence += f" They cluster by {causes}, which counts as dependence; if that names subjects, pass --groups."
        return sentence


@dataclass(frozen=True)
class Chosen:
    """The usable rows of the chosen columns.

    Attributes:
        samples: With the groups, and with every note and doubt on the data.
        selection: The rows as the user knows them, for plots.
        columns: For each column of a variable, plain values that say how it was read.
        assumption: How the rows belong together.
    """

    samples: Samples
    selection: Selection
    columns: tuple[Mapping[str, Any], ...]
    assumption: Assumption

    @property
    def is_counted(self) -> bool:
        """Whether the rows were expanded from counts, so that their order and their repeats mean nothing."""
        return bool(self.selection.fields_of(COUNTS))


def choose(
    data: object,
    roles: Mapping[str, Any],
    reading: Reading,
    gaps_of: Sequence[str] = (),
    keep_copies: bool = False,
    **given: Any,
) -> Chosen:
    """Read, type and check the columns of two variables and of what is given.

    Args:
        data: A path, a data frame or an array.
        roles: The columns of each role. The first role becomes x, the second y, and ``"given"`` z.
        reading: The file options.
        gaps_of: The roles whose missing cells count as values, if they depend on the other variable.
        keep_copies: Leave copied rows for the caller to deal with.
        **given: The fields of ``Options``.

    Raises:
        InputError: The data or the options cannot be used.
    """
    options = Options(**given)
    selection, doubts = _usable_rows(data, roles, reading, gaps_of, keep_copies, options)
    device = check_device(options.device)
    variables = {role: [field.column for field in selection.fields_of(role)] for role in roles}
    samples, kinds = build_samples(
        variables, selection.notes, device, precision(len(selection) * sum(map(len, variables.values())))
    )
    typed = [pair for role in roles for pair in zip(selection.fields_of(role), kinds[role], strict=True)]
    subjects = selection.fields_of(GROUPS)
    samples = replace(
        samples,
        notes=(*samples.notes, *_many_label_notes(typed)),
        doubts=(*doubts, *samples.doubts),
        groups=group_codes([field.column for field in subjects], device),
    )
    causes: list[str] = []
    if options.leaves_rows_open(selection):
        samples, subjects, causes = _with_subjects(samples, selection.fields_of(rows.OTHER))
        samples = samples if keep_copies else resolve_copies(samples)
    names = tuple(field.name for field in subjects)
    assumption = Assumption(options.serial, samples.groups is not None, names, tuple(causes))
    columns = tuple(_described(field, kind) for field, kind in typed)
    return Chosen(samples, selection, columns, assumption)


def precision(cells: int, max_float64_cells: int = 20_000_000) -> torch.dtype:
    """A large embedding is held in float32, which halves its memory."""
    return torch.float64 if cells <= max_float64_cells else torch.float32


def random_rows(samples: Samples, count: int, seed: int) -> Samples:
    """At most ``count`` random rows, in their order."""
    if len(samples) <= count:
        return samples
    return samples.take(Random(seed, samples.x.continuous.device).permutation(len(samples))[:count].sort().values)


def _usable_rows(
    data: object,
    roles: Mapping[str, Any],
    reading: Reading,
    gaps_of: Sequence[str],
    keep_copies: bool,
    options: Options,
) -> tuple[Selection, list[Doubt]]:
    """One complete row for each case, and the doubts about what the rows stand for."""
    all_roles = {**roles, COUNTS: options.counts, GROUPS: options.groups}
    table = open_for(data, all_roles, reading)
    role_of = find_roles(table, all_roles)
    reader = FieldReader(table, reading, options.discrete, options.continuous)
    selection = select(table, role_of, reader)
    doubts = []
    if selection.fields_of(COUNTS):
        selection = rows.expanded(selection.complete(options.dropna, [COUNTS]), options.seed)
    else:
        doubts += rows.unclaimed_counts(table, role_of, len(selection))
    if options.leaves_rows_open(selection):
        selection = rows.with_other_columns(selection, table, role_of, reader)
        if not keep_copies:
            selection, repeats = rows.without_copies(selection)
            doubts += repeats
    for role in gaps_of if options.dropna else ():
        (other,) = set(roles) - {role, GIVEN}
        selection = keep_gaps_in_table(selection, role, other, options.serial, options.seed)
    return selection.complete(options.dropna, list(all_roles)), doubts


def _with_subjects(samples: Samples, others: Sequence[Field]) -> tuple[Samples, list[Field], list[str]]:
    """The samples, grouped by a subject column if they cluster by one; that column; and the ordinary causes."""
    groupings = rows.find_groupings(others, samples.x.continuous.device)
    if not groupings or samples.has_constant_side:
        return samples, [], []
    variables = [samples.x.columns(), samples.y.columns()]
    effects = [grouping.design_effects(variables, np.array([0]), np.array([1]), samples.z) for grouping in groupings]
    (number,) = rows.choose_subjects(groupings, effects)
    if number < 0:
        return samples, [], rows.ordinary_causes(groupings, effects)
    subjects = groupings[number]
    return replace(samples, groups=subjects.ids, notes=(subjects.note, *samples.notes)), [subjects.field], []


def _many_label_notes(typed: Sequence[tuple[Field, Kind]]) -> list[str]:
    """In a long table even ages have few enough values to be labels, which costs the estimators time and precision."""
    notes = []
    for field, kind in typed:
        column = field.column
        is_by_count = column.declared is None and not column.is_label and is_discrete(column)
        if kind is Kind.LABEL and is_by_count and column.levels > FEW_LEVELS:
            notes.append(
                f"The {column.levels} values of {column.name} repeat enough to be taken as labels. If it is "
                f"continuous, pass --continuous {field.name}."
            )
    return notes


def _described(field: Field, kind: Kind) -> dict[str, Any]:
    first = field.values.iloc[0]
    return {
        "name": field.name,
        "role": field.role,
        "discrete": kind is Kind.LABEL,
        "distinct": field.column.levels,
        "first": f"{first:.10g}" if isinstance(first, float) else str(first),
        "missing": dict(field.missing),
    }
