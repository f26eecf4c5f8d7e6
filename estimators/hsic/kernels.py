"""The kernel of one side: Gaussian on its numbers, times a delta on its labels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.estimators.hsic.bandwidth import median_distance
from depbench.estimators.penalties.pairs import differ, without_diagonal
from depbench.estimators.penalties.weights import RowWeights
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
        return (log_weight - (values - self.nodes).square()).clamp(min=MIN_EXPONENT).exp()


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
