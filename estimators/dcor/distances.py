"""The sums behind distance covariance: in O(n log n) for single columns and labels, and by tiles otherwise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from depbench.core.samples import joint_codes


@dataclass(frozen=True)
class Metric:
    """Euclidean distance between ``points`` (n, columns). Unequal ``labels`` (n,) add 1 to its square."""

    points: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.points)

    @property
    def is_simple(self) -> bool:
        return self.points.shape[1] + (self.labels is not None) == 1

    def take(self, rows: Tensor) -> "Metric":
        return Metric(self.points[rows], None if self.labels is None else self.labels[rows])

    def tile(self, rows: slice | Tensor, columns: slice | Tensor) -> Tensor:
        apart = None if self.labels is None else (self.labels[rows, None] != self.labels[columns]).to(self.points)
        if apart is not None and self.points.shape[1] == 0:
            return apart
        left, right = self.points[rows], self.points[columns]
        found = (left - right.T).abs_() if left.shape[1] == 1 else torch.cdist(left, right)
        return found if apart is None else found.hypot(apart)


class Sums(NamedTuple):
    """Of the distance matrices a and b, in float64."""

    products: Tensor  # Σ ab, Σ a² and Σ b²
    rows: Tensor  # (2, n): the row sums of a and of b


def covariances(sums: Sums, unbiased: bool) -> Tensor:
    """dCov²(x, y), dVar²(x) and dVar²(y), as U-statistics or as V-statistics."""
    (a, b), (first, second), n = sums.rows, sums.rows.sum(1), sums.rows.shape[1]
    rows, totals = torch.stack([a @ b, a @ a, b @ b]), torch.stack([first * second, first**2, second**2])
    if unbiased:
        return (sums.products - 2 * rows / (n - 2) + totals / ((n - 1) * (n - 2))) / (n * (n - 3))
    return (sums.products - 2 * rows / n + totals / n**2) / n**2


def squared_correlation(sums: Sums, unbiased: bool, precision: float = 1e-14) -> Tensor:
    """0 where a side has no distance variance, to within ``precision`` of its mean squared distance."""
    found = covariances(sums, unbiased)
    varies = (found[1:] > precision * sums.products[1:] / sums.rows.shape[1] ** 2).all()
    return found[0] * torch.where(varies, found[1:], 1.0).prod().rsqrt() * varies


def tiled_sums(first: Metric, second: Metric, size: int) -> Sums:
    """Differentiable. With several tiles the backward pass makes them again, so neither pass holds n × n numbers."""

    def tile(rows: slice, columns: slice) -> tuple[Tensor, Tensor, Tensor]:
        a, b = first.tile(rows, columns), second.tile(rows, columns)
        products = torch.stack([u.flatten() @ v.flatten() for u, v in ((a, b), (a, a), (b, b))])
        return products.double(), *(torch.stack([a.sum(axis), b.sum(axis)]).double() for axis in (1, 0))  # type: ignore[return-value]

    parts = [slice(start, start + size) for start in range(0, len(first), size)]
    if len(parts) == 1:
        return Sums(*tile(parts[0], parts[0])[:2])
    again = torch.is_grad_enabled() and (first.points.requires_grad or second.points.requires_grad)
    products, totals = (first.points.new_zeros(shape, dtype=torch.float64) for shape in ((3,), (2, len(first))))
    for index, rows in enumerate(parts):
        for columns in parts[index:]:
            own, across, down = checkpoint(tile, rows, columns, use_reentrant=False) if again else tile(rows, columns)
            products = products + own * (1 if rows == columns else 2)
            totals[:, rows] += across
            if rows != columns:
                totals[:, columns] += down
    return Sums(products, totals)


def own_sums(side: Metric) -> tuple[Tensor, Tensor]:
    """Σ a² and the row sums of a simple metric."""
    n = len(side)
    if side.labels is not None:
        rows = (n - side.labels.bincount()[side.labels]).double()
        return rows.sum(), rows
    values = side.points[:, 0].cpu().numpy()
    order, totals = values.argsort(), np.empty(n)
    ordered = values[order]
    totals[order] = ordered * (2 * np.arange(1, n + 1) - n) + ordered.sum() - 2 * ordered.cumsum()
    return side.points.new_tensor(2 * n * n * values.var()), torch.from_numpy(totals).to(side.points)


def cross_sum(first: Metric, second: Metric, second_rows: Tensor) -> Tensor:
    """Σ ab of two simple metrics."""
    if first.labels is None and second.labels is not None:
        return cross_sum(second, first, own_sums(first)[1])
    if first.labels is None:
        x, y, rows = (part.cpu().numpy() for part in (first.points[:, 0], second.points[:, 0], second_rows))
        return second_rows.new_tensor(_cross_on_lines(x, y, rows))
    # Against labels, it is all of b but for the pairs that share a label.
    sizes = first.labels.bincount()
    if second.labels is not None:
        cells = joint_codes(torch.stack([first.labels, second.labels], 1)).bincount()
        return second_rows.sum() - (sizes.square().sum() - cells.square().sum())
    order = second.points[:, 0].argsort()
    order = order[first.labels[order].argsort(stable=True)]
    labels = first.labels[order]
    place = torch.arange(len(order), device=order.device) - (sizes.cumsum(0) - sizes)[labels]
    return second_rows.sum() - 2 * second.points[order, 0] @ (2 * place - sizes[labels] + 1).double()


def _cross_on_lines(x: np.ndarray, y: np.ndarray, y_rows: np.ndarray) -> float:
    """With the rows in the order of x, Σ ab = 2 Σ_i x_i (2 L_i − Σ_j b_ij), where L_i = Σ_{j<i} |y_i − y_j|."""
    order = x.argsort()
    x, y = x[order], y[order]
    signed = x @ (y * np.arange(1, len(y) + 1) - y.cumsum())
    return float(2 * (2 * (2 * _dominated(x, y) - signed) - x @ y_rows[order]))


def _dominated(x: np.ndarray, y: np.ndarray) -> float:
    """Σ x_i (y_i − y_j) over j < i with y_j < y_i, by halving on one bit of y's rank at a time.

    Padding to a power of two makes all groups of a level equally long, so that a level is a few array operations.
    """
    n, order = len(y), y.argsort()
    size = 1 << (n - 1).bit_length()
    ranks, total = np.arange(size), 0.0
    ranks[order] = np.arange(n)
    x, y = (np.pad(side[order], (0, size - n)) for side in (x, y))
    weights, half = x * y, size // 2
    while half:
        upper = (ranks & half).astype(bool)
        places = np.flatnonzero(upper)
        high, low = ranks.take(places), ranks.compress(~upper)
        # Of the lower half of its group, this many come before each row of the upper half.
        before = (places & (2 * half - 1)).reshape(-1, half) - np.arange(half)
        running = np.concatenate([[0.0], y.take(low).cumsum()])
        starts = np.arange(0, len(low), half)[:, None]
        below = running.take(before + starts) - running.take(starts)
        total += weights.take(high) @ before.ravel() - x.take(high) @ below.ravel()
        ranks = np.concatenate([low, high])
        if half > 32:  # Groups that hold only padding are done with.
            groups = ranks.reshape(-1, half)
            ranks = groups[groups.min(1) < n].ravel()
        half //= 2
    return total
