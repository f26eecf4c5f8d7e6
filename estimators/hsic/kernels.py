"""The kernel of one side: Gaussian on its numbers, times a delta on its labels."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from depbench.estimators.transforms import standardize

# Below this, exp is zero for every purpose here, and its underflow would slow it down many times.
MIN_EXPONENT = -40.0
MAX_RANK = 256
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
        part = self.points if self.points is not None else self.labels
        assert part is not None
        return len(part)

    def take(self, rows: Tensor | slice) -> "Kernel":
        points, labels = (None if part is None else part[rows] for part in (self.points, self.labels))
        return Kernel(points, labels, self.dtype)

    def expands_safely(self) -> bool:
        """Whether ‖a‖² + ‖b‖² − 2ab keeps enough digits; if not, differences are taken one by one."""
        if self.points is None:
            return True
        return float(self.points.detach().square().sum(1).max()) * torch.finfo(self.dtype).eps < (
            1e-10 if self.dtype == torch.float64 else 1e-4
        )

    def tile(self, rows: Tensor | slice, columns: slice, expand: bool) -> Tensor:
        """A block of the Gram matrix, without gradients."""
        same = None if self.labels is None else self.labels[rows, None] == self.labels[columns]
        if self.points is None:
            assert same is not None
            return same.to(self.dtype)
        left, right = self.points[rows].detach(), self.points[columns].detach()
        if expand:
            exponent = torch.addmm(right.square().sum(1), left, right.T, beta=-0.5)
            exponent.sub_(left.square().sum(1, keepdim=True), alpha=0.5)
        else:
            exponent = torch.cdist(left, right, compute_mode="donot_use_mm_for_euclid_dist").square_().mul_(-0.5)
        gram = exponent.clamp_(MIN_EXPONENT, 0).exp_()
        return gram if same is None else gram.mul_(same)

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
    return ((numbers - numbers.detach().median(0).values) / bandwidth).clamp(-limit, limit)


def label_points(labels: Tensor, bandwidth: float, dtype: torch.dtype) -> Tensor:
    """Integer labels as numbers, shifted before they can lose digits."""
    return scaled_points((labels - labels[:1]).to(dtype), bandwidth)


def median_distance(points: Tensor) -> Tensor:
    """The median of the non-zero distances between rows; 1 if all rows are equal.

    It is the mean of the middle tenth of the distances, so that no single pair carries its gradient. Beyond
    64 rows it uses a fixed lattice of pairs over the sorted rows, which no reordering of the data changes.
    """
    pairs = points.detach().sum(1).argsort()[_pairs(len(points), points.device)]
    ends = points.index_select(0, pairs.view(-1)).view(2, -1, points.shape[1])
    distances = torch.linalg.vector_norm(ends.diff(dim=0)[0], dim=1)
    values = distances.detach().cpu().numpy()
    ties = int((values == 0).sum())
    if ties == len(values):
        return points.new_ones(())
    start, stop = ties + int(0.45 * (len(values) - ties)), ties + math.ceil(0.55 * (len(values) - ties))
    middle = torch.from_numpy(values.argpartition([start, stop - 1])[start:stop])  # NumPy selects without a sort.
    return distances.index_select(0, middle.to(points.device)).mean()


@lru_cache(maxsize=256)
def _pairs(rows: int, device: torch.device) -> Tensor:
    if rows * (rows - 1) // 2 <= _PAIRS:
        return torch.triu_indices(rows, rows, 1, device=device)
    steps = torch.arange(_PAIRS, dtype=torch.float64, device=device) + 0.5
    return (torch.stack([steps / _PAIRS, (steps * (math.sqrt(5) - 1) / 2).frac()]) * rows).long()
