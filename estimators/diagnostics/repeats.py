"""Rows that were copied, told apart from honest ties."""

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable, joint_codes, level_count

# Of the share of the rows that repeat beyond chance. Fewer hardly move an estimate.
REPEATED_ROWS = Doubt("repeated-rows", "{repeats} of {rows} rows are repeats of other rows{advice}", threshold=0.05)
_IF_COPIED = ", which inflates the estimate. Drop duplicates."
_IF_LISTED = ". That inflates the estimate if they are copies of one observation, but not if they are honest ties."

# So few repeats are never remarked on, however few the rows.
_HARMLESS_REPEATS = 2
# Copying ties both sides at once, so it must account for this share of the ties of the finer side.
_JOINT_SHARE = 0.95
# A row that occurs so many times as often as the typical one is a point mass, such as both amounts at zero.
_POINT_MASS = 5
# Round values that each occur so often on average, and unevenly, were drawn from a list such as one of prices.
_LISTED_REPEATS = 5
# A value is round if it is this near to a whole number of hundredths.
_HUNDREDTHS_TOLERANCE = 1e-3
# Up to so many fractional values are levels, such as thirds, and no measurements.
_FRACTIONAL_LEVELS = 4
# Rows that agree on so many columns agree on all, and comparing more would only cost time.
_COMPARED_COLUMNS = 8


def repeated_rows(data: Samples, random: Random) -> Doubt | None:
    """Whole rows that occur again, more often than ties in each side explain, mimic dependence."""
    if not (_is_measured(data.x) or _is_measured(data.y)):
        return None
    x = _row_codes(data.x)
    y = _row_codes(data.y)
    harmless = max(_HARMLESS_REPEATS, int(REPEATED_ROWS.limit * len(data)))
    if len(data) - max(level_count(x), level_count(y)) <= harmless:
        return None

    ordinary = ~_in_point_masses(x, y)
    counts = _pair_counts(x[ordinary], y[ordinary])
    repeats = int(counts.sum()) - len(counts)
    if not _are_copies(x[ordinary], y[ordinary], repeats, harmless, random):
        return None

    if not _could_be_listed(data, x, y):
        return REPEATED_ROWS.about(repeats=repeats, rows=len(data), advice=_IF_COPIED)
    is_listed = bool(counts.min() < counts.max()) and len(data) >= _LISTED_REPEATS * len(counts)
    return REPEATED_ROWS.when(not is_listed, repeats=repeats, rows=len(data), advice=_IF_LISTED)


def _are_copies(x: Tensor, y: Tensor, repeats: int, harmless: int, random: Random) -> bool:
    rows = len(x)
    finer_ties = rows - max(len(x.unique()), len(y.unique()))
    by_chance = rows - len(_pair_counts(x, y[random.permutation(rows)]))
    return repeats - by_chance > harmless and repeats >= _JOINT_SHARE * finer_ties


def _pair_counts(x: Tensor, y: Tensor) -> Tensor:
    """How often each distinct pair of codes occurs."""
    return joint_codes(torch.stack([x, y], 1)).bincount()


def _in_point_masses(x: Tensor, y: Tensor) -> Tensor:
    pairs = joint_codes(torch.stack([x, y], 1))
    counts = pairs.bincount()
    return counts[pairs] > _POINT_MASS * counts.median()


def _could_be_listed(data: Samples, x: Tensor, y: Tensor) -> bool:
    """Whether a side that tells the rows apart as finely as any holds only round values."""
    finest = max(level_count(x), level_count(y))
    sides = [side for side, codes in ((data.x, x), (data.y, y)) if level_count(codes) == finest]
    return any(_is_round(side.continuous) and _is_round(side.discrete_values.nan_to_num()) for side in sides)


def _is_measured(side: Variable) -> bool:
    """Continuous, or fractional values that may only look discrete because rows were copied."""
    if not side.is_discrete:
        return True
    return not _is_round(side.discrete_values.nan_to_num()) and level_count(side.codes()) > _FRACTIONAL_LEVELS


def _is_round(values: Tensor) -> bool:
    """Whether all values are whole hundredths. Values that are merely tiny are not."""
    hundredths = values.double() * 100
    nearest = hundredths.round()
    # A float32 price is further from its hundredths, the larger it is.
    tolerance = _HUNDREDTHS_TOLERANCE + torch.finfo(values.dtype).eps * hundredths.abs()
    is_near = (nearest - hundredths).abs() <= tolerance
    is_tiny = (nearest == 0) & (hundredths != 0)
    return bool((is_near & ~is_tiny).all())


def _row_codes(side: Variable) -> Tensor:
    return joint_codes(side.columns()[:, :_COMPARED_COLUMNS])
