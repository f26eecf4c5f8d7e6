"""Kernel density tables as differentiable tensor functions. Estimates and penalties share them.

The kernel is separable, so a joint table is one product of two (rows, nodes) matrices.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.estimators.transforms import one_hot, standardize

_CHUNK = 16384


def rule_of_thumb(rows: int, dim: int) -> float:
    """Silverman's bandwidth, in standard deviations."""
    return (rows * (dim + 2) / 4) ** (-1 / (dim + 4))


def check_scalar(name: str, side: Tensor) -> None:
    if side.shape[1] > 1:
        raise UnsupportedError(
            f"chi2-kde needs scalar sides, but {name} has {side.shape[1]} columns. Use chi2-mc or hsic."
        )


def joint_table(factors: Sequence[Tensor]) -> Tensor:
    """Σ over rows of the outer product of two or three factors, shape (levels of z, i, j); 1 level without z."""
    first, second, *given = factors
    if not given:
        return (first.T @ second)[None]
    pairs = (given[0][:, :, None] * second[:, None]).flatten(1)
    return (pairs.T @ first).view(given[0].shape[1], second.shape[1], -1).mT


def _chunks(values: Tensor) -> Sequence[Tensor]:
    return values.split(_CHUNK) if len(values) > _CHUNK else [values]


def _summed(chunks: Iterable[Sequence[Tensor]]) -> Tensor:
    return reduce(torch.add, map(joint_table, chunks))


def normalized(table: Tensor) -> Tensor:
    """Q_ij = P_ij / √(P_i· P_·j) at each level. chi2 is ΣQ² − 1, and HGR is Q's second singular value."""
    floor = torch.finfo(table.dtype).tiny ** 0.4
    return table * (table.sum(2, keepdim=True) + floor).rsqrt() * (table.sum(1, keepdim=True) + floor).rsqrt()


def chi2_by_level(table: Tensor) -> Tensor:
    return normalized(table).square().sum((1, 2)) - 1


def hgr_by_level(table: Tensor) -> Tensor:
    return torch.linalg.svdvals(normalized(table))[:, 1]


def mary_table(sides: Sequence[Tensor]) -> Tensor:
    """The published recipe: z-scores, a fixed grid on ±2.5, and the same kernel for binary variables."""
    rows = len(sides[0])
    width = rule_of_thumb(rows, len(sides))
    grid = torch.linspace(-2.5, 2.5, int(min(50, 5 / width)), dtype=sides[0].dtype, device=sides[0].device)
    # The recipe divides by the unbiased deviation.
    scores = [standardize(side, robust=False) * math.sqrt((rows - 1) / rows) for side in sides]
    # Far nodes matter: a level of z that no row is near still counts in full. Only underflow is cut off.
    floor = 0.3 * math.log(torch.finfo(grid.dtype).tiny) if len(sides) == 3 else -30.0
    table = _summed(
        [((part - grid).square() * (-0.5 / width**2)).clamp(min=floor).exp() for part in chunk]
        for chunk in zip(*map(_chunks, scores), strict=True)
    )
    return table / table.detach().sum((1, 2), keepdim=True)


def mary_chi2(table: Tensor) -> Tensor:
    """The unweighted mean over the grid levels of z."""
    return chi2_by_level(table).mean()


def repaired_table(sides: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Grids that cover all the data, and indicators for discrete sides. The table sums to 1."""
    continuous = sum(side.is_floating_point() for side in sides)
    width = rule_of_thumb(len(sides[0]), max(1, continuous))
    factors = []
    for index, side in enumerate(sides):
        if not side.is_floating_point():
            factors.append(one_hot(side, dtype))
            continue
        scores, count = standardize(side), 16 if index == 2 else 48
        low, high = scores.aminmax()
        span = high - low + 4 * width
        grid = torch.addcmul(low - 2 * width, span, torch.linspace(0, 1, count, dtype=dtype, device=side.device))
        # A kernel narrower than the grid would have no gradient between nodes.
        spread = (span * (0.6 / count)).clamp(min=width)
        factors.append(((scores - grid).square() * (-0.5 / spread**2)).clamp(min=-25).softmax(1))
    return _summed(zip(*(_chunks(factor) for factor in factors), strict=True)) / len(sides[0])


def repaired_chi2(table: Tensor) -> Tensor:
    """Levels of z are weighted by their mass (CHI2 Eq. 4)."""
    if len(table) == 1:
        return chi2_by_level(table)[0]
    mass = table.sum((1, 2))
    return chi2_by_level(table / mass[:, None, None]) @ mass
