"""The kernel of one variable: Gaussian on its continuous columns, times a delta kernel on its categories.

The default bandwidth is the median distance between rows. For one column, or for categories alone, the Gram matrix has
a low-rank factor, and HSIC then takes time linear in the rows.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.estimators.penalties.ops import RowWeights, argsort
from depbench.estimators.penalties.pairs import differ, without_diagonal
from depbench.estimators.transforms import standardize

# Below this, exp is zero for every purpose here, and its underflow would slow it down many times.
MIN_EXPONENT = -40.0
BITS = 1 / math.log(2)  # Exponents are taken to base 2, which is raised faster than e.
MAX_RANK = 256
# A CPU tile should stay in cache; a GPU needs large ones to be kept busy.
CPU_TILE = 256
DEVICE_TILE = 4096

_NODE_SPACING = 0.5
_NODE_REACH = 7  # The nodes on either side of a point that its feature reaches.
_DENSE_NODES_UP_TO = 8 * _NODE_REACH  # Over a wider range, only the nodes near some point are kept.
_NODE_ROUNDING = 1e-2  # In steps. A point that is rounded by more has no nodes near enough.
_DIFFERENCED_COLUMNS = 3  # Up to so many, squared distances are sums of differences, which lose no digits.
_LARGEST_POWER = 0.4  # Points stay below the largest float to this power, so that their squares are finite.
_CENTRE_ROWS = 32
# The largest error of an exponent that is made by a matrix product, in each precision.
_EXPONENT_ERRORS = {torch.float32: 1e-4, torch.float64: 1e-10}


@dataclass(frozen=True)
class Kernel:
    """k(i, j) = exp(−‖points_i − points_j‖² / 2) · [labels_i = labels_j]. Either part may be None.

    ``points`` (..., n, d) is already divided by the bandwidth; ``labels`` has shape (..., n).
    """

    points: Tensor | None
    labels: Tensor | None
    dtype: torch.dtype

    def __len__(self) -> int:
        return self._part.shape[-1 if self.points is None else -2]

    @property
    def device(self) -> torch.device:
        return self._part.device

    @property
    def _part(self) -> Tensor:
        part = self.points if self.points is not None else self.labels
        assert part is not None
        return part

    def take(self, rows: Tensor | slice) -> "Kernel":
        points, labels = (None if part is None else part[rows] for part in (self.points, self.labels))
        return Kernel(points, labels, self.dtype)

    def fits_one_device_tile(self) -> bool:
        """On a GPU, such a Gram matrix costs less than a look at the data, which any shortcut would need."""
        return not reads_are_free(self._part) and len(self) <= DEVICE_TILE

    def gaps(self, rows: slice, columns: slice) -> Tensor:
        """That block of 1 − K, for points or for labels. It is differentiable, and reads no value."""
        if self.points is None:
            assert self.labels is not None
            return differ(self.labels, rows, columns, self.dtype)
        left = self.points[..., rows, :]
        right = self.points[..., columns, :].mT
        if left.shape[-1] <= _DIFFERENCED_COLUMNS:
            parts = [(left[..., k : k + 1] - right[..., k : k + 1, :]).square() for k in range(left.shape[-1])]
            squares = sum(parts[1:], parts[0])
        else:
            squares = left.square().sum(-1, keepdim=True) + right.square().sum(-2, keepdim=True) - 2 * left @ right
            if rows is columns:
                squares = without_diagonal(squares)
        return 1 - (-0.5 * squares).clamp(MIN_EXPONENT, 0).exp()

    def factorized(self) -> "Factor | None":
        """Features with K = AAᵀ to within 1e-8, for labels or one column; None if there are too many."""
        if self.points is None:
            assert self.labels is not None
            values = self.labels
            nodes: Tensor | None = self.labels.unique()
        elif self.labels is None and self.points.shape[-1] == 1:
            values = self.points[..., 0]
            nodes = _nodes_near(values.detach())
        else:
            return None
        if nodes is None or len(nodes) > MAX_RANK:
            return None
        return Factor(values, nodes, self.dtype)


def keeps_digits(largest_square: float, dtype: torch.dtype) -> bool:
    """Whether u·v − ‖u‖²/2 − ‖v‖²/2 is exact enough, for points up to this squared length."""
    return largest_square * torch.finfo(dtype).eps < _EXPONENT_ERRORS[dtype]


def _nodes_near(values: Tensor) -> Tensor | None:
    cells = (values / _NODE_SPACING).round()
    low, high = map(float, cells.aminmax())
    if high - low < _DENSE_NODES_UP_TO:
        steps = torch.arange(low - _NODE_REACH, high + _NODE_REACH + 1, dtype=cells.dtype, device=cells.device)
        return steps * _NODE_SPACING
    occupied = cells.unique()
    if len(occupied) > MAX_RANK or not max(-low, high) * torch.finfo(cells.dtype).eps <= _NODE_ROUNDING:
        return None
    steps = occupied[:, None] + torch.arange(-_NODE_REACH, _NODE_REACH + 1, device=cells.device)
    return steps.unique() * _NODE_SPACING


@dataclass(frozen=True)
class Factor:
    """A low-rank factor of a kernel, made for a few rows at a time. It is differentiable.

    exp(−(u − v)² / 2) = √(2/π) ∫ exp(−(u − t)²) exp(−(v − t)²) dt, and the trapezoid rule at spacing ½ has
    a relative error of 2 exp(−2π²) = 5e-9 on that integral. Labels give exact indicators.
    """

    values: Tensor
    nodes: Tensor
    dtype: torch.dtype

    def rows(self, rows: Tensor | slice) -> Tensor:
        """(..., rows, nodes)."""
        values = self.values[..., rows, None]
        if not values.is_floating_point():
            return (values == self.nodes).to(self.dtype)
        log_weight = 0.5 * math.log(_NODE_SPACING * math.sqrt(2 / math.pi))
        squares = (values - self.nodes).square_()  # In place, since a new matrix costs more than its arithmetic.
        return squares.neg_().add_(log_weight).clamp_(min=MIN_EXPONENT).exp_()


def scaled_points(
    numbers: Tensor, bandwidth: float | None, weights: RowWeights | None = None, is_white: bool = False
) -> Tensor:
    """Numbers (..., n, d) in units of the bandwidth. By default: z-scores, over their median distance.

    Args:
        weights: Of the rows. Those of weight 0 come out as 0.
        is_white: The numbers are whitened, so the result must not depend on their rotation.
    """
    if weights is None:
        weights = RowWeights.equal(numbers.shape[-2])
    if bandwidth is None:
        scores = numbers if is_white else standardize(numbers, weights)
        return scores / median_distance(scores, weights, by_length=is_white)
    limit = torch.finfo(numbers.dtype).max ** _LARGEST_POWER
    offsets = weights.blank(numbers - _amid(numbers.detach(), weights))
    return torch.nn.functional.hardtanh(offsets / bandwidth, -limit, limit)  # A clamp with a cheap gradient.


def _amid(numbers: Tensor, weights: RowWeights) -> Tensor:
    """Any point amid the data, (..., 1, d)."""
    if weights.values is not None:
        return weights.blank(numbers, math.nan).nanmedian(-2, keepdim=True).values
    step = max(1, numbers.shape[-2] // _CENTRE_ROWS)
    return numbers[..., ::step, :].median(-2, keepdim=True).values


_PAIRS = 2048
_ALL_PAIRS_UP_TO = 64  # Rows. They have 2,016 pairs.
# The median is the mean of the distances between these two quantiles, so that no single pair carries its gradient.
_MIDDLE = (0.45, 0.55)
_MAX_MIDDLE_PAIRS = math.ceil((_MIDDLE[1] - _MIDDLE[0]) * _PAIRS) + 2
_BITS = 24  # The lattice is in fixed point, in two parts of so many bits, since not every device has float64.


def _lattice() -> Tensor:
    """Pairs of numbers from 0 to 1 that fill the square evenly, times 2^48: shape (2, pairs)."""
    steps = np.arange(_PAIRS) + 0.5
    fractions = np.stack([steps / _PAIRS, steps * (math.sqrt(5) - 1) / 2 % 1])
    return torch.from_numpy((fractions * 2 ** (2 * _BITS)).astype(np.int64))


def _middle_ranks() -> Tensor:
    """For each count of distances, the ranks at which their middle starts and stops: shape (pairs + 1, 2)."""
    counts = np.arange(_PAIRS + 1)
    return torch.from_numpy(np.stack([np.floor(_MIDDLE[0] * counts), np.ceil(_MIDDLE[1] * counts)], 1).astype(np.int64))


_LATTICE = _lattice()
_MIDDLE_RANKS = _middle_ranks()
# (i, j) for j < i, in the order of i: those of n rows come first.
_EVERY_PAIR = torch.from_numpy(np.stack(np.tril_indices(_ALL_PAIRS_UP_TO + 1, -1))[:, :_PAIRS].astype(np.int64))


def median_distance(points: Tensor, weights: RowWeights | None = None, by_length: bool = False) -> Tensor:
    """The median of the non-zero distances between rows; 1 if all rows are equal.

    Beyond 64 rows it uses a fixed lattice of pairs over the sorted rows, which no reordering of the data changes.

    Args:
        points: (..., n, d).
        weights: Of the rows. A row of weight 2 takes two places in the sorted order.
        by_length: Sort the rows by their length and not by their sum, so that no rotation changes the pairs either.

    Returns:
        A scalar, or shape (..., 1, 1).
    """
    keys = (points.detach().square() if by_length else points.detach()).sum(-1)
    if weights is None or (weights.values is None and points.ndim == 2):
        if reads_are_free(points):
            return _selected_middle(points, keys.argsort()[_equal_places(len(points))])
        weights = RowWeights.equal(len(points))
    order = weights.blank(keys.unsqueeze(-1), math.inf).argsort(dim=-2, stable=True)
    ordered = points.gather(-2, order.expand_as(points))
    return _sorted_middle(ordered, _weighted_pairs(order[..., 0], weights))


def _places(rows: Tensor) -> Tensor:
    """The places of each pair's two rows in a sorted order of ``rows`` (..., 1, 1): shape (..., 2, pairs)."""
    lattice = _LATTICE.to(rows.device, non_blocking=True)
    every_pair = _EVERY_PAIR.to(rows.device, non_blocking=True)
    low_part = (lattice & (2**_BITS - 1)) * rows >> _BITS
    spread = ((lattice >> _BITS) * rows + low_part) >> _BITS
    # A pair that so few rows do not have becomes a row with itself, which counts as a tie.
    return torch.where(rows <= _ALL_PAIRS_UP_TO, every_pair * (every_pair[0] < rows), spread)


@lru_cache(maxsize=256)
def _equal_places(rows: int) -> Tensor:
    return _places(torch.tensor(rows, device="cpu"))[:, : rows * (rows - 1) // 2]


def _weighted_pairs(order: Tensor, weights: RowWeights) -> Tensor:
    """Positions (..., 2, pairs) in the sorted rows, whose ``order`` (..., n) has those of weight 0 last."""
    if weights.values is None:
        places = _places(torch.full_like(order.flatten()[:1], weights.total))
        return places.expand(*order.shape[:-1], -1, -1)
    places = _places_of_each(weights.total.long())
    if weights.is_mask:
        return places
    ends = weights.values[..., 0].gather(-1, order).cumsum(-1)
    positions = torch.searchsorted(ends, places.flatten(-2).to(ends.dtype) + 0.5)
    return positions.clamp(max=order.shape[-1] - 1).view_as(places)


def _places_of_each(rows: Tensor) -> Tensor:
    """``_places``, worked out once for each count: the many strata of a stack have only a few."""
    if not reads_are_free(rows):
        return _places(rows)
    counts, which = rows.flatten().unique(return_inverse=True)
    return _places(counts[:, None, None]).index_select(0, which).view(*rows.shape[:-2], 2, _PAIRS)


def _selected_middle(points: Tensor, pairs: Tensor) -> Tensor:
    """NumPy selects the middle without a sort. Only its pairs are taken again, for the backward pass."""
    values = _distances(points.detach(), pairs).numpy()
    ties = int((values == 0).sum())
    if ties == len(values):
        return points.new_ones(())
    start, stop = ties + _MIDDLE_RANKS.numpy()[len(values) - ties]
    middle = values.argpartition([start, stop - 1])[start:stop]
    return _distances(points, torch.from_numpy(pairs.numpy().take(middle, axis=1))).mean()


def _sorted_middle(points: Tensor, pairs: Tensor) -> Tensor:
    """The same in fixed shapes: a window of the sorted distances, of which the middle is the first part."""
    values = _distances(points.detach(), pairs)
    is_tie = values == 0
    ties = is_tie.sum(-1, keepdim=True)
    ranks = _MIDDLE_RANKS.to(ties.device, non_blocking=True)[_PAIRS - ties] + ties.unsqueeze(-1)
    start, stop = ranks.unbind(-1)
    window = start + torch.arange(_MAX_MIDDLE_PAIRS, device=ties.device)
    # Many equal keys slow a sort down, so each tie gets a negative one of its own.
    keys = torch.where(is_tie, torch.arange(-_PAIRS, 0, dtype=values.dtype, device=values.device), values)
    chosen = argsort(keys).gather(-1, window.clamp(max=_PAIRS - 1))
    middle = _distances(points, pairs.gather(-1, torch.stack([chosen, chosen], -2)))
    total = (middle * (window < stop)).sum(-1, keepdim=True)
    return torch.where(stop > start, total / (stop - start).clamp(min=1), 1.0).unsqueeze(-1)


def _distances(points: Tensor, pairs: Tensor) -> Tensor:
    """(..., n, d) and (..., 2, pairs) -> (..., pairs)."""
    if points.ndim == 2:
        steps = points.index_select(0, pairs[0]).sub_(points.index_select(0, pairs[1]))
    elif points.shape[-1] == 1:  # Gathering along the last axis is several times as fast.
        column = points[..., 0]
        return (column.gather(-1, pairs[..., 0, :]) - column.gather(-1, pairs[..., 1, :])).abs()
    else:
        ends = pairs.unsqueeze(-1).expand(*pairs.shape, points.shape[-1])
        steps = points.gather(-2, ends[..., 0, :, :]) - points.gather(-2, ends[..., 1, :, :])
    return torch.linalg.vector_norm(steps, dim=-1)
