"""Rows that were copied, told apart from honest ties and honest clusters.

A row that occurs m times counts m times in a test's statistic, but holds no more evidence than one. A model that is
scored on a copy of a row that it was fitted to only has to remember it. Either way noise reads as dependence, which is
pseudoreplication (Hurlbert 1984). Three kinds of copy are found, in any order of the rows:

- Exact copies, from a join, a bootstrap or oversampling. Discrete and rounded data tie too, but then about as many
  pairs of rows are one step apart as are equal. Copies have no such near misses.
- Near copies, from added noise. In a continuous distribution the number of pairs within a distance r grows at least in
  proportion to r. Between the size of the noise and the distance to other rows, it does not grow at all.
- Interpolations, from SMOTE (Chawla et al. 2002): rows that lie on the segment between two others of their class.

Copies of x alone are harmless unless y is more alike within them than between neighbouring values of x.

Example:
    >>> import numpy as np
    >>> from depbench.core.inputs import check_samples
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100))
    >>> len(resolve_copies(check_samples(np.tile(x, 3), np.tile(y, 3))))
    100
    >>> find_copies(check_samples(x.round(1), (x + y).round(1))) is None
    True
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import bdtrc
from torch import Tensor
from torch.nn.functional import normalize

from depbench.core.discreteness import FEW_LEVELS
from depbench.core.doubts import Doubt
from depbench.core.samples import Samples, Variable
from depbench.estimators.diagnostics.groups import (
    group_means,
    rank_scores,
    some_columns,
    variance_components,
)
from depbench.estimators.preprocessing import Whitening, uniform_scores

REPEATED_ROWS = Doubt(
    "repeated-rows",
    "{repeats} of {rows} rows repeat other rows, and all were counted. That inflates the dependence if they are copies "
    "of one observation, but not if they are honest ties. If they are copies, drop them or pass groups=.",
)

# Fewer repeated values are point masses, such as both amounts at zero, or the ends of a scale.
_MIN_REPEATED = 5
# A column with fewer values is a category or a rating, whose ties are honest.
_MIN_LEVELS = 10
# Each search first looks at so many rows, and goes through all of them only if those show copies.
_SAMPLED_ROWS = 96
_EXACT = "repeats"


@dataclass(frozen=True)
class Copies:
    """Rows that stem from the same observation.

    Attributes:
        groups: (rows,), the observation that each row stems from, numbered from 0.
        originals: (observations,), the number of one row of each, ascending. Among interpolated rows, the real one.
        kind: What the other rows are, such as ``"near copies"``.
        is_whole: Whether all variables were copied. If not, the rows of a group are repeated measurements.
        is_certain: False if the copies could as well be honest ties, such as prices from a list.
    """

    groups: Tensor
    originals: Tensor
    kind: str
    is_whole: bool = True
    is_certain: bool = True

    @property
    def note(self) -> str:
        """What was found, and what ``resolve_copies`` does about it."""
        rows = len(self.groups)
        count = len(self.originals)
        if self.is_whole:
            return f"{rows - count} of {rows} rows are {self.kind} of other rows, so {count} distinct rows were used."
        return (
            f"One variable repeats its values ({self.kind}) and the other clusters by them, so the {rows} rows were "
            f"taken as {count} groups. Pass groups= to say otherwise."
        )

    @property
    def doubt(self) -> Doubt | None:
        rows = len(self.groups)
        return REPEATED_ROWS.when(not self.is_certain, repeats=rows - len(self.originals), rows=rows)


def resolve_copies(data: Samples, keep_groups: bool = True) -> Samples:
    """The rows as independent observations, with a note on any change. Rows that have their groups stay as they are.

    Of whole copies one row is kept. Repeated measurements get ``groups``, or without ``keep_groups`` are cut to one
    row each as well. Ties that could be either get a doubt.
    """
    copies = None if data.groups is not None else find_copies(data)
    if copies is None:
        return data
    if copies.doubt:
        return replace(data, doubts=(*data.doubts, copies.doubt))
    copies = replace(copies, is_whole=copies.is_whole or not keep_groups)
    notes = (*data.notes, copies.note)
    if not copies.is_whole:
        return replace(data, groups=copies.groups, notes=notes)
    kept = data.take(copies.originals)
    x, y, z = (_with_measurements_continuous(variable) for variable in (kept.x, kept.y, kept.z))
    return resolve_copies(replace(data, x=x, y=y, z=z, notes=notes), keep_groups)


def find_copies(data: Samples) -> Copies | None:
    """The rows that were copied, as a whole or in one variable; None if there are none that matter."""
    if data.has_constant_side or len(data) < 2 * _MIN_LEVELS:
        return None
    x, y, z = (_Table.of(variable) for variable in (data.x, data.y, data.z))
    found = _copies_of_one(x, y, z) or _copies_of_one(y, x, z) or _copies_of_both(x, y, z)
    found = found or _interpolated(x, y) or _interpolated(y, x)
    if found is None or _are_categories(found.codes, x.beside(y).beside(z)):
        return None
    if found.kind == _EXACT:
        found = _unless_listed(found, x.beside(y), z)
    return None if found is None else found.as_copies(data.x.continuous.device)


def table_copies(values: Tensor, is_label: Sequence[bool]) -> Copies | None:
    """The whole rows that were copied in a table (rows, columns), which has NaN where a value is missing."""
    if len(values) < 2 * _MIN_LEVELS:
        return None
    filled = torch.where(values.isnan(), values.nanmedian(0).values, values).nan_to_num()
    table = _Table(filled.double().cpu().numpy(), np.array(is_label, dtype=bool))
    found = _exact_copies(table)
    found = _unless_listed(found, table, table.columns([])) if found else _near_copies(table.measurements)
    for column in np.flatnonzero(table.is_few_valued)[-_MIN_LEVELS:]:
        found = found or _interpolated(table, table.columns([column]))
    return None if found is None else found.as_copies(values.device)


@dataclass(frozen=True)
class _Table:
    """Columns as float64 (rows, columns), and which of them are codes of text."""

    values: np.ndarray
    is_text: np.ndarray

    @classmethod
    def of(cls, variable: Variable) -> "_Table":
        discrete = torch.where(variable.is_text, variable.discrete, variable.discrete_values)
        values = torch.cat([variable.continuous, discrete], 1).double().cpu().numpy()
        is_text = np.concatenate([np.zeros(variable.continuous.shape[1], bool), variable.is_text.cpu().numpy()])
        return cls(values, is_text)

    def beside(self, other: "_Table") -> "_Table":
        return _Table(np.hstack([self.values, other.values]), np.concatenate([self.is_text, other.is_text]))

    def columns(self, chosen: Sequence[int] | np.ndarray) -> "_Table":
        return _Table(self.values[:, chosen], self.is_text[chosen])

    @cached_property
    def codes(self) -> np.ndarray:
        """One code for each distinct row."""
        return _row_codes(self.values)

    @cached_property
    def is_few_valued(self) -> np.ndarray:
        """For each column, whether it is a label or a rating, judged on some of the rows."""
        ordered = np.sort(self.values[_evenly(len(self.values), 2 * _SAMPLED_ROWS)], axis=0)
        return self.is_text | (np.count_nonzero(np.diff(ordered, axis=0), axis=0) < FEW_LEVELS)

    @cached_property
    def measurements(self) -> np.ndarray:
        """The columns that have many values."""
        return self.values[:, ~self.is_few_valued] if self.is_few_valued.any() else self.values


@dataclass(frozen=True)
class _Found:
    """``Copies`` in NumPy. By default the original of a group is its first row."""

    codes: np.ndarray
    kind: str
    originals: np.ndarray | None = None
    is_whole: bool = True
    is_certain: bool = True

    def as_copies(self, device: torch.device) -> Copies:
        first = np.sort(_first_rows(self.codes)) if self.originals is None else self.originals
        groups, originals = (torch.from_numpy(part).long().to(device) for part in (self.codes, first))
        return Copies(groups, originals, self.kind, self.is_whole, self.is_certain)


def _copies_of_one(copied: _Table, other: _Table, z: _Table) -> _Found | None:
    """Copies of one variable, if the other is more alike within them than between neighbouring ones."""
    found = _exact_copies(copied)
    measurements = copied.measurements
    # Noise hides in the spacing of a single column, so two single columns are searched together instead.
    if found is None and (measurements.shape[1] > 1 or other.is_few_valued.all()):
        found = _near_copies(measurements)
    if found is None:
        return None
    repeated = np.flatnonzero(np.bincount(found.codes) > 1)
    repeated = repeated[_evenly(len(repeated), 1024)]
    points = _scaled(copied.values)[_first_rows(found.codes)]
    neighbours = _nearest(points, repeated, 1)[1][:, 0]
    scores = rank_scores(some_columns(torch.from_numpy(other.values)))
    if not variance_components(scores, found.codes, repeated, neighbours)[2].any():
        return None
    if _is_fixed_within(found.codes, other.beside(z)):
        return found
    # Round amounts recur because they are popular, and those who choose one may well be alike.
    is_amount = copied.values.shape[1] <= 2 and _are_round(copied.values).all()
    return None if is_amount else replace(found, is_whole=False)


def _copies_of_both(x: _Table, y: _Table, z: _Table) -> _Found | None:
    """Copies that neither variable shows alone, since each is coarse or is a single column."""
    both = x.beside(y)
    found = _exact_copies(both)
    if found is not None and not all(_ties_together(part, both) for part in (x, y)):
        return None
    pair = [x.measurements, y.measurements]
    if found is None and all(part.shape[1] == 1 for part in pair):
        found = _near_copies(np.hstack(pair))
    return found and replace(found, is_whole=_is_fixed_within(found.codes, z))


def _ties_together(part: _Table, whole: _Table) -> bool:
    """Whether the ties of one variable leave the ties of the whole rows to be explained by copying."""
    rows = len(whole.values)
    own, joint = (table.codes.max() + 1 for table in (part, whole))
    if _exact_copies(part) is None:  # Its ties are honest, and any function of it ties with it.
        return own < 0.95 * joint
    return rows - joint >= 0.9 * (rows - own)  # If it was copied with the rest, it ties hardly anywhere else.


def _is_fixed_within(codes: np.ndarray, table: _Table, max_share: float = 0.02) -> bool:
    """Whether no column varies within the groups, beyond a small share of its variance."""
    ranks = uniform_scores(some_columns(torch.from_numpy(table.values))).numpy()
    deviations = ranks - group_means(ranks, codes)[codes]
    within = np.square(deviations).sum(0) / (len(codes) - codes.max() - 1)
    return bool((within <= max_share * ranks.var(0)).all())


def _are_categories(codes: np.ndarray, table: _Table) -> bool:
    """Whether the groups are just the levels of a categorical column, as the tight classes of an embedding are."""
    groups = codes.max() + 1
    for column, is_text in zip(table.values.T, table.is_text, strict=True):
        levels = pd.unique(column)
        # Labels with fewer than two groups each. Rounded measurements have as many values, but fill no range.
        if groups / 2 < len(levels) <= len(column) / 2 and (is_text or _fill_a_range(levels)):
            cells = _row_codes(np.column_stack([codes, column])).max() + 1
            if cells <= 1.2 * max(groups, len(levels)):
                return True
    return False


def _fill_a_range(levels: np.ndarray) -> bool:
    """Whether distinct values are nearly all the whole numbers of a range, as codes are."""
    return len(levels) - 1 <= np.ptp(levels) <= 1.1 * len(levels) and not ((levels - levels[0]) % 1).any()


def _unless_listed(found: _Found, table: _Table, z: _Table) -> _Found | None:
    """The exact copies, unless they are draws from a list: of categories, of prices, or of a few prototypes."""
    both = table.beside(z)
    is_fixed = (both.values == both.values[_first_rows(found.codes)][found.codes]).all(0)
    fixed = both.columns(is_fixed)
    entries = fixed.codes
    names = fixed.columns(_names_rows(fixed.values[_first_rows(entries)]))
    # If a label or a count names each group, the rest is a function of it.
    if names.is_text.any() or any((_steps(np.unique(column)) == 1).mean() > 0.6 for column in names.values.T):
        return None
    sizes = np.bincount(entries)
    is_uneven = sizes.min() < sizes.max()
    is_round = is_fixed[: len(table.is_text)].sum() <= 2 and bool(_are_round(names.values).any())
    if is_round and is_uneven and sizes.mean() >= 5:
        return None
    is_short = is_uneven and len(sizes) <= max(FEW_LEVELS, math.sqrt(len(found.codes)))
    return replace(found, is_certain=not (is_round or is_short))


def _exact_copies(table: _Table) -> _Found | None:
    """Equal rows, unless they are point masses or ties that the resolution of the columns explains."""
    codes = table.codes
    sizes = np.bincount(codes)
    if len(sizes) < _MIN_LEVELS or np.count_nonzero(sizes > 1) < _MIN_REPEATED or table.is_text.all():
        return None
    is_copied = (sizes > 1) & (sizes <= 10 * np.median(sizes[sizes > 1]))
    distinct = table.values[_first_rows(codes)][:, ~table.is_text]
    copied = sizes[is_copied]
    # A few twins among many rows move no result.
    is_harmless = copied @ (copied - 1) < max(20, 0.05 * len(codes)) and np.median(copied) < 3
    if len(copied) < _MIN_REPEATED or is_harmless or _ties_by_chance(distinct, sizes, np.flatnonzero(is_copied)):
        return None
    return _Found(_only_where(is_copied[codes], codes), _EXACT)


def _ties_by_chance(distinct: np.ndarray, sizes: np.ndarray, repeated: np.ndarray) -> bool:
    """Whether the repeated rows have as many near misses as twins, or independent columns would give such ties."""
    places = np.empty_like(distinct)
    tie_probability = 1.0
    for index, (column, is_fine) in enumerate(zip(distinct.T, _names_rows(distinct), strict=True)):
        levels, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        steps = _steps(levels) if is_fine else np.ones(len(levels) - 1)
        places[:, index] = np.concatenate([[0], steps.cumsum()])[codes]
        tie_probability *= float(counts @ (counts - 1)) / len(column) ** 2
    twins = sizes[repeated] - 1
    if 3 * tie_probability * sizes.sum() ** 2 > sizes[repeated] @ twins:
        return True
    sampled = _evenly(len(repeated), _SAMPLED_ROWS)
    distances, neighbours = _nearest(places, repeated[sampled], min(16, len(places) - 1))
    near_misses = (sizes[neighbours] * (distances < 2.1)).sum()  # Within two steps of the columns' grids.
    return bool(near_misses >= twins[sampled].sum())


def _names_rows(distinct: np.ndarray) -> np.ndarray:
    """For each column, whether it alone tells nearly all the distinct rows apart."""
    return np.count_nonzero(np.diff(np.sort(distinct, axis=0), axis=0), axis=0) + 1 >= 0.9 * len(distinct)


def _steps(levels: np.ndarray) -> np.ndarray:
    """The gaps between a column's sorted values, in steps of its grid, up to 3.

    A grid may be bent, as by a logarithm. So a gap is also one step if it continues the trend of those beside it.
    """
    gaps = np.diff(levels)
    if len(gaps) < 3:
        return np.ones_like(gaps)
    is_regular = np.pad(np.abs(np.diff(np.log(gaps), 2)) < 0.25, 1, mode="edge")
    return np.where(is_regular, 1, (gaps / gaps.min()).round().clip(max=3))


def _are_round(values: np.ndarray) -> np.ndarray:
    """For each column, whether its values are whole hundredths apart, even in float32, and not merely tiny."""
    hundredths = 100 * np.diff(np.sort(values, axis=0), axis=0)
    tolerance = (1e-3 + 200 * np.finfo(np.float32).eps * np.abs(values).max(0)).clip(max=0.1)
    return ((hundredths == 0) | (np.abs(hundredths - hundredths.round().clip(min=1)) <= tolerance)).all(0)


def _near_copies(measurements: np.ndarray, max_size: int = 64) -> _Found | None:
    """Many small sets of rows, each far closer to each other than to any other row."""
    if measurements.shape[1] <= 32:  # Noise leaves whole numbers only in an image. Counts lie close by their grid.
        head = measurements[_evenly(len(measurements), _SAMPLED_ROWS)]
        measurements = measurements[:, ((head - head[:1]) % 1).any(0)]
    rows, width = measurements.shape
    if width == 0:
        return None
    distinct = _row_codes(measurements)
    points = _scaled(measurements)
    if distinct[-1] < rows - 1:
        points = points[_first_rows(distinct)]
    count = min(max_size, len(points) // _MIN_LEVELS)
    if count < 2:
        return None
    # Distances concentrate among many columns. Among few, the second step of a grid must fall within the factor.
    factor = 1.5 if width >= 4 else 2.1
    radius = _plateau(_sampled_distances(points, count), factor)
    if radius is None:
        return None

    distances, neighbours = _nearest(points, np.arange(len(points)), count)
    source, place = (distances <= radius).nonzero()
    links = coo_array((np.ones(len(source)), (source, neighbours[source, place])), shape=(len(points),) * 2)
    components = connected_components(links, directed=False)[1]
    sizes = np.bincount(components)
    is_copied = (sizes > 1) & (sizes <= count)
    codes = _only_where(is_copied[components][distinct], components[distinct])
    pairs = (sizes * (sizes - 1))[is_copied]
    if len(pairs) < _MIN_REPEATED or 3 * pairs.max() >= pairs.sum():  # One large set is the peak of a distribution.
        return None
    if _are_dense_regions(components, is_copied, distances, neighbours, factor):
        return None
    # A few large sets are its modes, unless they are all of one size, which chance would not give.
    is_even = len(sizes) > FEW_LEVELS and np.mean(sizes == np.median(sizes)) > 0.8
    return _Found(codes, "near copies") if is_even or len(sizes) ** 2 >= 3 * rows else None


def _are_dense_regions(
    sets: np.ndarray, is_copied: np.ndarray, distances: np.ndarray, neighbours: np.ndarray, factor: float
) -> bool:
    """Whether the sets are pieces of classes, some tight and some loose, as the views of a few objects are.

    Such sets differ widely in size, and over a fifth of their rows have a stranger within ``factor`` times their own
    set's reach. Copies show at most one of the two.

    Args:
        sets: (rows,), the set of each row. ``is_copied`` says of each set whether it may be copies.
        distances: (rows, k), from each row to its nearest others, which are ``neighbours``.
    """
    sizes = np.bincount(sets)
    rows = is_copied[sets]
    is_uneven = np.mean(sizes[sets[rows]] - 1) > 2 * np.median(sizes[is_copied] - 1)
    is_mate = sets[neighbours] == sets[:, None]
    reach = np.where(is_mate, distances, 0).max(1)
    to_stranger = np.where(is_mate, np.inf, distances).min(1)
    return bool(is_uneven and np.mean(to_stranger[rows] < factor * reach[rows]) > 0.2)


def _sampled_distances(points: np.ndarray, count: int) -> np.ndarray:
    """(rows, count), ascending, from some of the points to their nearest others.

    In few dimensions a slice through the middle holds the neighbours of its points, and the rest need no search.
    """
    rows, width = points.shape
    size = max(400, round(6 * rows ** (1 - 1 / width)))
    if size + 100 < rows:
        start = (rows - size) // 2
        points = points[np.argpartition(points[:, 0], [start, start + size])[start : start + size]]
    sample = points[_evenly(len(points), _SAMPLED_ROWS)]
    squares = -2 * sample @ points.T
    squares += np.einsum("nd,nd->n", points, points)
    squares.partition(count, axis=1)
    nearest = np.sort(squares[:, : count + 1], axis=1)
    return np.sqrt(nearest[:, 1:] - nearest[:, :1])  # The nearest is the point itself.


def _plateau(distances: np.ndarray, factor: float) -> float | None:
    """A radius that holds many pairs, while ``factor`` times that holds few more; None if there is none.

    Args:
        distances: (rows, k), ascending, from some rows to their nearest others.
    """
    farthest = np.sort(distances[:, -1])[len(distances) // 2]
    radii = farthest * factor ** np.arange(-math.log(300, factor), -0.9, 0.25)

    def pairs_within(reach: float) -> np.ndarray:
        """Pairs within ``reach`` times each radius, of the rows whose neighbours are known to ``factor`` times it."""
        starts, ends = distances / reach, np.broadcast_to(distances[:, -1:] / factor, distances.shape)
        counts = [np.sort(edges[starts < ends]).searchsorted(radii, side="right") for edges in (starts, ends)]
        return counts[0] - counts[1]

    inner, outer = pairs_within(1), pairs_within(factor)
    # Along a line, which is the worst case, a pair within the larger radius is within the smaller with 1 / factor.
    is_flat = (bdtrc(inner - 1, outer, 1 / factor) < 1e-6) & (inner >= (1 / factor + 0.12) * outer)
    if not is_flat.any():
        return None
    return float(radii[np.where(is_flat, inner - outer / factor, -1).argmax()]) * factor**0.25


def _interpolated(features: _Table, label: _Table) -> _Found | None:
    """Rows on a segment between two others of their class, in some classes but not in all, as SMOTE leaves them."""
    if label.values.shape[1] > 1 or not label.is_few_valued.all():
        return None
    # Points of a grid line up by themselves, and interpolation leaves the grid.
    measurements = features.measurements
    measurements = measurements[:, ~_are_round(measurements[_evenly(len(measurements), _SAMPLED_ROWS)])]
    if measurements.shape[1] < 2:
        return None
    classes = label.codes
    members = [np.flatnonzero(classes == code) for code in range(classes.max() + 1)]
    members = [rows for rows in members if len(rows) >= 2 * _MIN_LEVELS]
    if len(members) < 2:
        return None
    projected = _scaled(measurements, max_width=8)

    def between(rows: np.ndarray, most: int) -> np.ndarray:
        return _is_between(projected[rows], measurements[rows], _evenly(len(rows), most))

    if sum(between(rows, max(4, 16 // len(members))).sum() for rows in members) == 0:
        return None
    shares = [between(rows, _SAMPLED_ROWS).mean() for rows in members]
    if min(shares) > 0.02 or max(shares) < 0.1:
        return None

    parents = np.arange(len(classes))
    for rows, share in zip(members, shares, strict=True):
        if share <= 0.02:
            continue
        is_made = between(rows, len(rows))
        real = rows[~is_made]
        if is_made.any() and len(real) >= _MIN_REPEATED:
            parents[rows[is_made]] = real[KDTree(projected[real]).query(projected[rows[is_made]])[1]]
    originals, codes = np.unique(parents, return_inverse=True)
    return _Found(codes, "interpolated near copies", originals) if len(originals) < len(codes) else None


def _is_between(points: np.ndarray, columns: np.ndarray, queries: np.ndarray, max_angle: float = 1e-3) -> np.ndarray:
    """For each of the rows ``queries``, whether two other rows lie in exactly opposite directions from it.

    Args:
        points: A linear map of the ``columns`` to a few dimensions.
    """
    values = torch.from_numpy(points)
    white = Whitening.fit(values)(values).numpy()
    rows, rank = white.shape
    found = np.zeros(len(queries), bool)
    if rank < 2:
        return found
    for batch in np.array_split(np.arange(len(queries)), 1 + len(queries) * rows // 2**20):
        origins = white[queries[batch]]
        # Points on one line through the origin have one slope in any projection, so they sort side by side.
        slopes = np.arctan2(white[:, 0] - origins[:, :1], white[:, 1] - origins[:, 1:2]) % math.pi
        order = slopes.argsort(1)
        source, place = (np.diff(np.take_along_axis(slopes, order, 1), axis=1) < max_angle).nonzero()
        ends = order[source, place], order[source, place + 1]
        first, second = (normalize(torch.from_numpy(white[end] - origins[source])).numpy() for end in ends)
        angles = np.linalg.norm(first + second, axis=1) + ~(first.any(1) & second.any(1))
        close = np.flatnonzero(angles < max_angle)
        # Rows that share values, such as zeros, lie in a space of fewer dimensions, and line up there more easily.
        dimensions = (columns[ends[0][close]] != columns[ends[1][close]]).sum(1).clip(max=rank)
        chance = rows**2 * np.maximum(angles[close], 1e-16) ** (dimensions - 1)
        found[batch[source[close[chance < 1e-3]]]] = True
    return found


def _with_measurements_continuous(variable: Variable) -> Variable:
    """Copies can make measurements look like labels. Without the copies they are all distinct, and numbers again."""
    is_distinct = (variable.discrete.sort(0).values.diff(dim=0) != 0).all(0) & ~variable.is_text
    continuous = torch.cat([variable.continuous, variable.discrete_values[:, is_distinct]], 1)
    is_continuous = [True] * variable.continuous.shape[1] + is_distinct.tolist()
    order = sorted(range(len(variable.names)), key=lambda place: not is_continuous[place])
    names = tuple(variable.names[place] for place in order)
    return Variable(continuous, variable.discrete[:, ~is_distinct], variable.discrete_values[:, ~is_distinct], names)


def _row_codes(values: np.ndarray) -> np.ndarray:
    """One code for each distinct row, in order of first appearance."""
    if np.diff(np.sort(values[:, 0])).all():  # Measurements seldom tie, and a sort shows that soonest.
        return np.arange(len(values))
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes = pd.util.hash_array(hashes ^ (column + 0.0).view(np.uint64))
    return pd.factorize(hashes)[0]


def _first_rows(codes: np.ndarray) -> np.ndarray:
    first = np.empty(codes.max() + 1, dtype=np.int64)
    np.put(first, codes[::-1], np.arange(len(codes))[::-1])
    return first


def _only_where(is_grouped: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The codes, with every other row in a group of its own."""
    return pd.factorize(np.where(is_grouped, codes, -1 - np.arange(len(codes))))[0]


def _scaled(values: np.ndarray, max_width: int = 256) -> np.ndarray:
    """Points for a search of neighbours: columns of equal spread, and of very many a fixed random projection."""
    points = values - values.mean(0)
    spreads = np.abs(points).mean(0)
    if values.shape[1] > 32:
        # The columns of an image share a unit. At equal spread, the noise on its blank pixels would drown the picture.
        spreads = spreads.clip(min=np.quantile(spreads, 0.75))
    points /= np.where(spreads > 0, spreads, 1)
    if values.shape[1] > max_width:
        return points @ np.random.default_rng(0).normal(size=(values.shape[1], min(max_width, 128)))
    return points


def _nearest(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and row numbers (queries, count) of the nearest other points. A tree helps only in few columns."""
    if points.shape[1] <= 4:
        distances, rows = KDTree(points, balanced_tree=False).query(points[queries], count + 1)
        return distances[:, 1:], rows[:, 1:]
    every = torch.from_numpy(points)
    batches = torch.from_numpy(points[queries]).split(max(1, 2**22 // len(points)))
    found = [torch.cdist(batch, every).topk(count + 1, largest=False) for batch in batches]
    return np.vstack([part.values[:, 1:] for part in found]), np.vstack([part.indices[:, 1:] for part in found])


@lru_cache
def _evenly(count: int, most: int) -> np.ndarray:
    """Up to ``most`` of the numbers below ``count``, spread by the golden ratio so that no period is in step."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(most) * (math.sqrt(5) - 1) / 2 % 1 * count).astype(int))
