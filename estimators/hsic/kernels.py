"""The kernel of one side: Gaussian on its numbers, times a delta on its labels."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.estimators.transforms import standardize

# Below this, exp is zero for every purpose here, and its underflow would slow it down many times.
MIN_EXPONENT = -40.0
MAX_RANK = 256
# A CPU tile should stay in cache; a GPU needs large ones to be kept busy.
CPU_TILE, DEVICE_TILE = 256, 4096
_PAIRS = 2048
_NODE_SPACING = 0.5
_NODE_REACH = 7


@dataclass(frozen=True)
class Kernel:
    """k(i, j) = exp(−‖points_i − points_j‖² / 2) · [labels_i = labels_j]. Either part may be None.

    ``points`` (n, d) is already divided by the bandwidth; ``labels`` has shape (n,).
    """

    points: Tensor | None
    labels: Tensor | None
    dtype: torch.dtype

    def __len__(self) -> int:
        return len(self._part)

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

    def factorized(self) -> "Factor | None":
        """Features with K = AAᵀ to within 1e-8, for labels or one column; None if there are too many."""
        if self.points is None:
            assert self.labels is not None
            levels = self.labels.unique()
            return Factor(self.labels, levels, self.dtype) if len(levels) <= MAX_RANK else None
        if self.labels is not None or self.points.shape[1] > 1:
            return None
        cells = (self.points.detach()[:, 0] / _NODE_SPACING).round()
        low, high = map(float, cells.aminmax())
        if high - low < 8 * _NODE_REACH:
            nodes = torch.arange(low - _NODE_REACH, high + _NODE_REACH + 1, dtype=self.dtype, device=cells.device)
        else:  # Outliers and gaps: keep only the nodes that some point can reach.
            occupied = cells.unique()
            if len(occupied) > MAX_RANK or max(-low, high) * torch.finfo(self.dtype).eps > 1e-2:
                return None
            nodes = (occupied[:, None] + torch.arange(-_NODE_REACH, _NODE_REACH + 1, device=cells.device)).unique()
        return Factor(self.points[:, 0], nodes * _NODE_SPACING, self.dtype) if len(nodes) <= MAX_RANK else None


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
        values = self.values[rows, None]
        if not values.is_floating_point():
            return (values == self.nodes).to(self.dtype)
        log_weight = 0.5 * math.log(_NODE_SPACING * math.sqrt(2 / math.pi))
        return (log_weight - (values - self.nodes).square()).clamp(min=MIN_EXPONENT).exp()


def scaled_points(numbers: Tensor, bandwidth: float | None) -> Tensor:
    """Numbers in units of the bandwidth. By default: z-scores, over their median distance."""
    if bandwidth is None:
        scores = standardize(numbers)
        return scores / median_distance(scores)
    limit = torch.finfo(numbers.dtype).max ** 0.4
    centre = numbers.detach()[:: max(1, len(numbers) // 32)].median(0).values  # Any point amid the data will do.
    return torch.nn.functional.hardtanh((numbers - centre) / bandwidth, -limit, limit)  # A clamp with a cheap gradient.


def label_points(labels: Tensor, bandwidth: float, dtype: torch.dtype) -> Tensor:
    """Integer labels as numbers, shifted before they can lose digits."""
    return scaled_points((labels - labels[:1]).to(dtype), bandwidth)


def median_distance(points: Tensor) -> Tensor:
    """The median of the non-zero distances between rows; 1 if all rows are equal.

    It is the mean of the middle tenth of the distances, so that no single pair carries its gradient. Beyond
    64 rows it uses a fixed lattice of pairs over the sorted rows, which no reordering of the data changes.
    """
    pairs = points.detach().sum(1).argsort()[_pairs(len(points), points.device)]
    if not reads_are_free(points):
        return _middle_on_device(_distances(points, pairs))
    values = _distances(points.detach(), pairs).numpy()
    ties = int((values == 0).sum())
    if ties == len(values):
        return points.new_ones(())
    start, stop = ties + int(0.45 * (len(values) - ties)), ties + math.ceil(0.55 * (len(values) - ties))
    middle = values.argpartition([start, stop - 1])[start:stop]  # NumPy selects without a sort.
    # Taken again, so that the backward pass has a tenth of the pairs.
    return _distances(points, torch.from_numpy(pairs.numpy().take(middle, axis=1))).mean()


def _distances(points: Tensor, pairs: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points.index_select(0, pairs[0]).sub_(points.index_select(0, pairs[1])), dim=1)


def _middle_on_device(distances: Tensor) -> Tensor:
    ordered = distances.sort().values
    ties = (ordered == 0).sum().double()
    places, others = torch.arange(len(ordered), device=ordered.device) - ties, len(ordered) - ties
    middle = (places >= (0.45 * others).floor()) & (places < (0.55 * others).ceil())
    return torch.where(others > 0, (ordered * middle).sum() / middle.sum().clamp(min=1), 1.0)


@lru_cache(maxsize=256)
def _pairs(rows: int, device: torch.device) -> Tensor:
    if rows * (rows - 1) // 2 <= _PAIRS:
        return torch.triu_indices(rows, rows, 1, device=device)
    steps = torch.arange(_PAIRS, dtype=torch.float64, device=device) + 0.5
    return (torch.stack([steps / _PAIRS, (steps * (math.sqrt(5) - 1) / 2).frac()]) * rows).long()
