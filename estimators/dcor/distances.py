"""The sums behind distance covariance: by tiles, or without gradients in O(n log n) for single columns and labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from depbench.core.samples import joint_codes
from depbench.estimators.penalties import pairs
from depbench.estimators.penalties.ops import RowWeights
from depbench.estimators.penalties.pairs import PairWeights, Sums

_SMALLEST_PRUNED_GROUP = 32  # Below it, finding the groups that hold only padding costs more than it saves.


@dataclass(frozen=True)
class Metric:
    """Euclidean distance between ``points`` (..., n, columns). Unequal ``labels`` (..., n) add 1 to its square."""

    points: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return self.points.shape[-2]

    @property
    def is_simple(self) -> bool:
        """Whether it is one column, or only labels."""
        return self.points.shape[-1] + (self.labels is not None) == 1

    def take(self, rows: Tensor) -> "Metric":
        return Metric(self.points[rows], None if self.labels is None else self.labels[rows])

    def tile(self, rows: slice | Tensor, columns: slice | Tensor) -> Tensor:
        """That block of the distance matrix."""
        if self.labels is None:
            return self._between_points(rows, columns)
        apart = pairs.differ(self.labels, rows, columns, self.points.dtype)
        if self.points.shape[-1] == 0:
            return apart
        return self._between_points(rows, columns).hypot(apart)

    def _between_points(self, rows: slice | Tensor, columns: slice | Tensor) -> Tensor:
        left = self.points[..., rows, :]
        right = self.points[..., columns, :]
        if left.shape[-1] == 1:
            return (left - right.mT).abs_()
        distances = torch.cdist(left, right)
        # cdist expands the squares, which leaves the root of a rounding error between a row and itself.
        return pairs.without_diagonal(distances) if rows is columns else distances


def covariances(sums: Sums, unbiased: bool) -> Tensor:
    """dCov²(x, y), dVar²(x) and dVar²(y), as U-statistics or as V-statistics."""
    return _equal_pairs(sums.rows.shape[-1], unbiased).covariances(sums)


def squared_correlation(sums: Sums, unbiased: bool, precision: float = 1e-14) -> Tensor:
    """``correlation_of`` rows of equal weight."""
    return correlation_of(sums, _equal_pairs(sums.rows.shape[-1], unbiased), precision)


def correlation_of(sums: Sums, weights: PairWeights, precision: float) -> Tensor:
    """dCor².

    It is 0 where a variable has no distance variance, to within ``precision`` of its mean squared distance.
    """
    covariance, variances = weights.covariances(sums).split([1, 2], -1)
    varies = (variances > precision * weights.pair * sums.products.detach()[..., 1:]).all(-1, keepdim=True)
    first, second = torch.where(varies, variances, 1.0).split(1, -1)
    return (covariance * (first * second).rsqrt() * varies).squeeze(-1)


def _equal_pairs(rows: int, unbiased: bool) -> PairWeights:
    return PairWeights.of(RowWeights.equal(rows), unbiased)


def tiled_sums(first: Metric, second: Metric, size: int) -> Sums:
    """Over rows of equal weight, in tiles of this size. Differentiable."""
    return pairs.tiled_sums(first.tile, second.tile, len(first), size, _equal_pairs(len(first), False))


def own_sums(variable: Metric) -> tuple[Tensor, Tensor]:
    """Σ a² and the row sums of a simple metric."""
    n = len(variable)
    if variable.labels is not None:
        rows = (n - variable.labels.bincount()[variable.labels]).double()
        return rows.sum(), rows
    values = variable.points[:, 0].cpu().numpy()
    order = values.argsort()
    ordered = values[order]
    totals = np.empty(n)
    totals[order] = ordered * (2 * np.arange(1, n + 1) - n) + ordered.sum() - 2 * ordered.cumsum()
    return variable.points.new_tensor(2 * n * n * values.var()), torch.from_numpy(totals).to(variable.points)


def cross_sum(first: Metric, second: Metric, second_rows: Tensor) -> Tensor:
    """Σ ab of two simple metrics, given the second's row sums."""
    if first.labels is not None:
        return second_rows.sum() - _within_labels(first.labels, second)
    if second.labels is not None:
        return cross_sum(second, first, own_sums(first)[1])
    x, y, rows = (part.cpu().numpy() for part in (first.points[:, 0], second.points[:, 0], second_rows))
    return second_rows.new_tensor(_cross_on_lines(x, y, rows))


def _within_labels(labels: Tensor, variable: Metric) -> Tensor:
    """The sum of a simple metric over the pairs that share a label."""
    sizes = labels.bincount()
    if variable.labels is not None:
        cells = joint_codes(torch.stack([labels, variable.labels], 1)).bincount()
        return sizes.square().sum() - cells.square().sum()
    order = variable.points[:, 0].argsort()
    order = order[labels[order].argsort(stable=True)]
    own = labels[order]
    starts = sizes.cumsum(0) - sizes
    place_in_group = torch.arange(len(order), device=order.device) - starts[own]
    return 2 * variable.points[order, 0] @ (2 * place_in_group - sizes[own] + 1).double()


def _cross_on_lines(x: np.ndarray, y: np.ndarray, y_rows: np.ndarray) -> float:
    """With the rows in the order of x, Σ ab = 2 Σ_i x_i (2 L_i − Σ_j b_ij), where L_i = Σ_{j<i} |y_i − y_j|."""
    order = x.argsort()
    x = x[order]
    y = y[order]
    signed = x @ (y * np.arange(1, len(y) + 1) - y.cumsum())
    earlier = 2 * _dominated(x, y) - signed
    return float(2 * (2 * earlier - x @ y_rows[order]))


def _dominated(x: np.ndarray, y: np.ndarray) -> float:
    """Σ x_i (y_i − y_j) over j < i with y_j < y_i, by halving on one bit of y's rank at a time.

    Padding to a power of two makes all groups of a level equally long, so that a level is a few array operations.
    """
    n = len(y)
    size = 1 << (n - 1).bit_length()
    order = y.argsort()
    ranks = np.arange(size)
    ranks[order] = np.arange(n)
    x = np.pad(x[order], (0, size - n))
    y = np.pad(y[order], (0, size - n))
    products = x * y
    total = 0.0
    half = size // 2
    while half:
        is_upper = (ranks & half).astype(bool)
        places = np.flatnonzero(is_upper)
        high = ranks.take(places)
        low = ranks.compress(~is_upper)
        # Of the lower half of its group, this many come before each row of the upper half.
        before = (places & (2 * half - 1)).reshape(-1, half) - np.arange(half)
        running = np.concatenate([[0.0], y.take(low).cumsum()])
        starts = np.arange(0, len(low), half)[:, None]
        below = running.take(before + starts) - running.take(starts)
        total += products.take(high) @ before.ravel() - x.take(high) @ below.ravel()
        ranks = np.concatenate([low, high])
        if half > _SMALLEST_PRUNED_GROUP:  # Groups that hold only padding are done with.
            groups = ranks.reshape(-1, half)
            ranks = groups[groups.min(1) < n].ravel()
        half //= 2
    return total
