"""From a file or a frame and the user's choice of columns to checked ``Samples``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from depbench.core.devices import check_device
from depbench.core.discreteness import FEW_LEVELS, Kind, is_discrete
from depbench.core.doubts import Doubt
from depbench.core.inputs import build_samples, group_codes
from depbench.core.options import check_flag
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.io.reading import Reading
from depbench.io.selection import COUNTS, GROUPS, Field, FieldReader, Selection, find_roles, open_for, select
from depbench.measurement.counts import expanded, unclaimed_counts

# Above this many cells the samples are held in float32, which halves the memory of a large embedding.
_MOST_FLOAT64_CELLS = 20_000_000
# Tests and estimators make several copies in float64, so they get no more cells than this.
_MOST_WORKED_CELLS = 8_000_000


@dataclass(frozen=True)
class Chosen:
    """The complete rows of the chosen columns.

    Attributes:
        samples: Their ``notes`` hold every remark on the data.
        groups: The code of each row's group, shape (n,), or None.
        columns: For each column of a side, plain values that say how it was read.
        dropped: The number of rows left out for a missing value.
        is_counted: The rows were expanded from counts, so their order and their repeats mean nothing.
        doubts: Those of the remarks that put any verdict in doubt.
        selection: The same rows as the user knows them, for plots.
    """

    samples: Samples
    groups: Tensor | None
    columns: tuple[Mapping[str, Any], ...]
    dropped: int
    is_counted: bool
    doubts: tuple[Doubt, ...]
    selection: Selection

    def thinned(self, seed: int) -> "Chosen":
        """With the samples and the groups of random rows, in their order, if there are too many cells to copy."""
        most = _MOST_WORKED_CELLS // max(1, self.samples.width)
        if len(self.samples) <= most:
            return self
        rows = random_rows(self.samples, most, seed)
        groups = None if self.groups is None else self.groups[rows].unique(return_inverse=True)[1]
        return replace(self, samples=self.samples.take(rows), groups=groups)


def random_rows(samples: Samples, count: int, seed: int) -> Tensor:
    """The places of ``count`` random rows, in order."""
    return Random(seed, samples.x.continuous.device).permutation(len(samples))[:count].sort().values


def choose(
    data: object,
    roles: Mapping[str, Any],
    reading: Reading,
    *,
    discrete: Any = None,
    continuous: Any = None,
    dropna: bool = False,
    counts: Any = None,
    groups: Any = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Chosen:
    """Read, type and check the columns of two sides and of what is given.

    Args:
        data: A path, a data frame or an array.
        roles: The columns of each role. The first role becomes x, the second y, and ``"given"`` z.
        seed: Fixes the sample that is drawn from very large counts.

    Raises:
        InputError: The data or the options cannot be used.
    """
    check_flag("dropna", dropna)
    all_roles = {**roles, COUNTS: counts, GROUPS: groups}
    table = open_for(data, all_roles, reading)
    role_of = find_roles(table, all_roles)
    selection = select(table, role_of, FieldReader(table, reading, discrete, continuous))
    is_counted = bool(selection.side(COUNTS))
    doubts = [] if is_counted else unclaimed_counts(table, role_of, len(selection))
    selection = selection.complete(dropna)
    if is_counted:
        selection = expanded(selection, seed)

    place = check_device(device)
    dtype = torch.float64 if len(selection) * len(role_of) <= _MOST_FLOAT64_CELLS else torch.float32
    sides = {role: [field.column for field in selection.side(role)] for role in roles}
    samples, kinds = build_samples(sides, [*selection.notes, *map(str, doubts)], place, dtype)
    columns: list[Mapping[str, Any]] = []
    for role in roles:
        columns += map(_described, selection.side(role), kinds[role])
        samples = replace(samples, notes=(*samples.notes, *_many_label_notes(selection.side(role), kinds[role])))
    subjects = group_codes([field.column for field in selection.side(GROUPS)], place)
    return Chosen(samples, subjects, tuple(columns), selection.dropped, is_counted, tuple(doubts), selection)


def _many_label_notes(fields: Sequence[Field], kinds: Sequence[Kind]) -> list[str]:
    """In a long table even ages have few enough values to be labels, which costs the estimators time and precision."""
    notes = []
    for field, kind in zip(fields, kinds, strict=True):
        column = field.column
        is_by_count = column.declared is None and not column.is_label and is_discrete(column)
        if kind is Kind.LABEL and is_by_count and column.levels > FEW_LEVELS:
            notes.append(
                f"The {column.levels} values of {column.name} repeat enough to be taken as labels. If it is a "
                f"quantity, pass --continuous {field.name}."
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
