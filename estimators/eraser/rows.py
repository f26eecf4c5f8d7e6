"""The rows that an eraser learns from: checked, scaled, and split into those that fit a map and those that measure it.

A subject's rows, and a row and its copies, all go to the same half and the same fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depbench.core.columns import Column
from depbench.core.discreteness import FEW_LEVELS, Kind, choose_kinds
from depbench.core.doubts import Doubt
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import build_variable, group_codes, read_variables
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.diagnostics.repeats import find_copies
from depbench.estimators.probes.advantage import numbered
from depbench.estimators.probes.audit import MIN_GROUPS, MIN_GROUPS_A_LABEL, MIN_ROWS
from depbench.estimators.probes.targets import MAX_CLASSES, Target, dealt_parts, groups_a_label, label_table

FOLDS = 5
MAX_BANDS = 8  # Of a continuous s. Each is a class that must be moved on the evidence of its own rows.
MAX_KEPT_COLUMNS = 10  # Each gets a classifier.
# Beyond these, random rows are used, so that time and memory stay bounded.
MAX_ROWS = 40_000
MAX_VALUES = 2**25
MAX_HELD_OUT = 8000

RARE_LABELS = Doubt(
    "eraser-rare-labels",
    "The limit does not cover the labels of s that have under {threshold} rows, or are in under "
    f"{2 * MIN_GROUPS_A_LABEL} groups. They are on {{rows:,}} rows. Merge them into one label to erase that.",
    threshold=12,  # Each fold of each half needs a row, and a split is seldom even.
)


@dataclass(frozen=True)
class Rows:
    """Rows with all that is known of them, on the CPU.

    Attributes:
        x: (n, d) in the caller's units.
        s: The attribute.
        table: (n, p) its classes, as ``label_table`` gives them.
        keep: Each column to keep.
        groups: (n,) numbered from 0.
    """

    x: Tensor
    s: Variable
    table: np.ndarray
    keep: tuple[Variable, ...]
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    @property
    def target(self) -> Target:
        return Target.of(self.table, is_ordered=False)

    def take(self, places: np.ndarray) -> "Rows":
        rows = torch.from_numpy(places)
        keep = tuple(column.take(rows) for column in self.keep)
        return Rows(self.x[rows], self.s.take(rows), self.table[places], keep, numbered(self.groups[places]))

    def parts(self, count: int, random: Random) -> np.ndarray:
        """Each row's part (n,), with the classes of s spread evenly over them."""
        return dealt_parts(self.table[:, -1], self.groups, count, np.random.default_rng(random.seed()))

    def samples(self, x: Tensor) -> Samples:
        """Another representation of these rows, against s."""
        groups = torch.from_numpy(self.groups) if self.groups.max() + 1 < len(self) else None
        samples = Samples(Variable.of_numbers(x - x[0]), self.s, Variable.of_numbers(x[:, :0]), groups=groups)
        return samples.take(torch.arange(len(self)))  # It drops constant columns.


@dataclass(frozen=True)
class Split:
    """``rows``, of which the first ``fitted`` fit the maps, and the others measure them."""

    rows: Rows
    fitted: int

    def held_out(self) -> Rows:
        return self.rows.take(np.arange(self.fitted, len(self.rows)))


def read_rows(
    x: Tensor, s: Any, keep: Any, groups: Any, discrete: Mapping[str, Any] | None, random: Random
) -> tuple[Rows, list[str]]:
    """The checked rows, with their copies as groups, and notes on how they were read."""
    given = {"s": s} if keep is None else {"s": s, "keep": keep}
    variables, notes = read_variables(given, groups=groups, discrete=discrete)
    for name, columns in variables.items():
        _check_complete(name, columns, len(x))
    subjects = group_codes(variables.pop("groups", []), "cpu")
    attribute, remarks = _attribute(variables["s"])
    rows = Rows(
        x,
        attribute,
        label_table(attribute, MAX_BANDS, rows_a_band=400),
        _kept_columns(variables.get("keep", [])),
        np.arange(len(x)) if subjects is None else subjects.numpy(),
    )
    affordable = min(MAX_ROWS, MAX_VALUES // x.shape[1])
    if len(rows) > affordable:
        remarks.append(f"To bound time and memory, it used {affordable:,} random rows of {len(rows):,}.")
        rows = rows.take(np.sort(random.permutation(len(rows))[:affordable].cpu().numpy()))
    copies = find_copies(rows.samples(rows.x)) if subjects is None else None
    if copies is not None and copies.is_certain:
        rows = replace(rows, groups=copies.groups.numpy())
        remarks.append(f"The rows are {copies.kind} of {len(copies.originals):,} distinct ones. Each set stayed whole.")
    return rows, [*notes, *remarks]


def _check_complete(name: str, columns: Sequence[Column], rows: int) -> None:
    if len(columns[0].values) != rows:
        raise InputError(f"X has {rows:,} rows, but {name} has {len(columns[0].values):,}.")
    gaps = np.any([column.missing for column in columns], axis=0).sum()
    if gaps:
        raise InputError(f"{name} is missing (NaN) or infinite in {gaps:,} rows. Fit on the others, and transform all.")


def _attribute(columns: Sequence[Column]) -> tuple[Variable, list[str]]:
    """Many numbers that repeat may be sites or ages, so they count both as labels and as a continuous variable."""
    kinds, notes = choose_kinds({"s": columns})
    typed = list(zip(columns, kinds["s"], strict=True))
    for column, kind in tuple(typed):
        if kind is Kind.LABEL and column.declared is None and not column.is_label and column.levels > FEW_LEVELS:
            typed.append((column, Kind.QUANTITY))
            notes.append(
                f"The {column.levels} values of {column.name} were taken as labels. See discrete= to change that."
            )
    taken, taken_as = zip(*typed, strict=True)
    attribute = build_variable(taken, taken_as, len(columns[0].values), "cpu", torch.float64)
    if attribute.width == 0:
        raise InputError("s is constant: it has one class, so there is nothing to erase.")
    return attribute, notes


def _kept_columns(columns: Sequence[Column]) -> tuple[Variable, ...]:
    if len(columns) > MAX_KEPT_COLUMNS:
        raise UnsupportedError(f"keep has {len(columns):,} columns, and the limit is {MAX_KEPT_COLUMNS}.")
    kept = []
    for column in columns:
        kinds, _ = choose_kinds({"keep": [column]})
        if column.levels == 1:
            raise InputError(f"{column.name} is constant, so there is nothing in it to keep.")
        if kinds["keep"] == [Kind.LABEL] and column.levels > MAX_CLASSES:
            raise UnsupportedError(f"{column.name} has {column.levels:,} labels, and the limit is {MAX_CLASSES}.")
        kept.append(build_variable([column], kinds["keep"], len(column.values), "cpu", torch.float64))
    return tuple(kept)


def split_rows(rows: Rows, random: Random) -> tuple[Split | None, Doubt | None]:
    """Half of the rows for each purpose, without those of rare classes. None if the rows are too few for an audit."""
    labels = rows.table[:, -1]
    is_common = np.bincount(labels) >= RARE_LABELS.limit
    is_common &= groups_a_label(labels, rows.groups) >= 2 * MIN_GROUPS_A_LABEL
    if is_common.sum() < 2:
        return None, None
    doubt = RARE_LABELS.when(not is_common.all(), rows=np.count_nonzero(~is_common[labels]))
    rows = rows.take(np.flatnonzero(is_common[labels] & ~_is_far_out(rows.x)))

    is_held_out = rows.parts(max(2, round(len(rows) / MAX_HELD_OUT)), random) == 1
    # Groups of mixed labels can leave a class too thin on one side.
    labels = rows.table[:, -1]
    is_usable = _is_well_spread(labels, rows.groups, is_held_out) & _is_well_spread(labels, rows.groups, ~is_held_out)
    fitting, measuring = (np.flatnonzero(half & is_usable[labels]) for half in (~is_held_out, is_held_out))
    if is_usable.sum() < 2 or min(len(fitting), len(measuring)) < MIN_ROWS:
        return None, None
    if min(len(np.unique(rows.groups[half])) for half in (fitting, measuring)) < MIN_GROUPS:
        return None, None
    doubt = doubt or RARE_LABELS.when(not is_usable[labels].all(), rows=np.count_nonzero(~is_usable[labels]))
    return Split(rows.take(np.concatenate([fitting, measuring])), len(fitting)), doubt


def _is_well_spread(labels: np.ndarray, groups: np.ndarray, half: np.ndarray) -> np.ndarray:
    """For each class, whether this half has it on a row for each fold, and in enough groups."""
    classes = labels.max() + 1
    pairs = np.unique(np.stack([labels[half], groups[half]]), axis=1)
    has_rows = np.bincount(labels[half], minlength=classes) >= FOLDS
    return has_rows & (np.bincount(pairs[0], minlength=classes) >= MIN_GROUPS_A_LABEL)


def _is_far_out(x: Tensor, factor: float = 10.0) -> np.ndarray:
    """The rows so far beyond 99% of the others that they would be all that the principal axes describe."""
    distances = (x - x.median(0).values).abs().amax(1)
    fence = factor * distances.quantile(0.99)
    return ((distances > fence) & (fence > 0)).numpy()


def column_scales(x: Tensor, max_ratio: float = 3.0) -> Tensor:
    """Divisors (d,) that give x a total variance of 1, and each column a spread within ``max_ratio`` of the median.

    An embedding keeps its own geometry. But where columns have different units, or a few are huge, those would be all
    that is kept.
    """
    spreads = x.std(0)
    varies = x.amax(0) > x.amin(0)
    if not varies.any():
        return torch.ones_like(spreads)
    typical = spreads[varies].median()
    wanted = spreads.clamp(typical / max_ratio, typical * max_ratio)
    return (spreads / wanted).where(varies, 1.0) * wanted[varies].norm()
