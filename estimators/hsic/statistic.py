"""HSIC as one differentiable tensor function, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.hsic.kernels import Factor, Kernel
from depbench.estimators.hsic.tiles import tiled_hsic

_FACTOR_ROWS = 8192
_LOW_RANK_FROM = 16


class Sums(NamedTuple):
    """Sums over Gram matrices K and L with unit diagonals, in float64."""

    product: Tensor  # Σ_ij K_ij L_ij
    rows: Tensor  # Σ_i (Σ_j K_ij)(Σ_j L_ij)
    first: Tensor  # Σ_ij K_ij
    second: Tensor  # Σ_ij L_ij


def from_sums(sums: Sums, n: int, unbiased: bool) -> Tensor:
    """The V-statistic (DSF Eq. 14, with its last sign corrected) or the U-statistic."""
    product, rows, first, second = sums
    if not unbiased:
        return product / n**2 + first * second / float(n) ** 4 - 2 * rows / float(n) ** 3
    first, second = first - n, second - n  # Without the diagonals.
    rows = rows - (first + second + n)
    total = torch.addcmul(product - n, first, second, value=1 / ((n - 1) * (n - 2)))
    return total.sub(rows, alpha=2 / (n - 2)) / (n * (n - 3))


def hsic(first: Kernel, second: Kernel, unbiased: bool, normalize: bool = False) -> Tensor:
    """HSIC of two kernels on the same rows, in float64. Normalised: over √(HSIC(x, x) HSIC(y, y))."""
    if factors := low_rank(first, second):
        value = from_sums(factor_sums(*factor_moments(*factors, len(first))), len(first), unbiased)
    else:
        value = tiled_hsic(first, second, unbiased)
    return value * normalizer(first, second, unbiased) if normalize else value


def normalizer(first: Kernel, second: Kernel, unbiased: bool) -> Tensor:
    """1 / √(HSIC(x, x) HSIC(y, y)), or 0 where a side has no spread."""
    return inverse_root(hsic(first, first, unbiased), hsic(second, second, unbiased), first.dtype)


def inverse_root(first: Tensor, second: Tensor, dtype: torch.dtype) -> Tensor:
    own = torch.stack([first, second])
    spread = (own > max(1e-8, 10 * torch.finfo(dtype).eps)).all()
    return torch.mul(*torch.where(spread, own, 1.0)).rsqrt() * spread


def low_rank(first: Kernel, second: Kernel) -> tuple[Factor, Factor] | None:
    """Both factors, where they exist and cost less than the Gram matrices."""
    if len(first) < _LOW_RANK_FROM or first.fits_one_device_tile() or (left := first.factorized()) is None:
        return None
    right = second.factorized()
    return None if right is None else (left, right)


def factor_moments(first: Factor, second: Factor, n: int) -> tuple[Tensor, Tensor, Tensor]:
    """AᵀB, Aᵀ1 and Bᵀ1 in float64."""
    parts = []
    for start in range(0, n, _FACTOR_ROWS):
        rows = slice(start, start + _FACTOR_ROWS)
        left, right = first.rows(rows), second.rows(rows)
        parts.append(((left.T @ right).double(), left.sum(0).double(), right.sum(0).double()))
    cross, left_total, right_total = (sum(part[1:], part[0]) for part in zip(*parts, strict=True))
    return cross, left_total, right_total


def factor_sums(cross: Tensor, left: Tensor, right: Tensor) -> Sums:
    return Sums(cross.square().sum(), left @ cross @ right, left @ left, right @ right)


def row_sums(product: Tensor, first_rows: Tensor, second_rows: Tensor) -> Sums:
    return Sums(product, first_rows @ second_rows, first_rows.sum(), second_rows.sum())
