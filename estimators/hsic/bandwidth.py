"""The default bandwidth: the median distance between rows, from a fixed number of pairs."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.estimators.penalties.tracing import argsort
from depbench.estimators.penalties.weights import RowWeights

_PAIRS = 2048
_ALL_PAIRS_UP_TO = 64  # Rows. They have 2,016 pairs.
# The median is the mean of the distances between these two quantiles, so that no single pair carries its gradient.
_MIDDLE = (0.45, 0.55)
_MOST_MIDDLE_PAIRS = math.ceil((_MIDDLE[1] - _MIDDLE[0]) * _PAIRS) + 2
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
    window = start + torch.arange(_MOST_MIDDLE_PAIRS, device=ties.device)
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
