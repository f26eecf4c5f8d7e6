"""HSIC of equally weighted rows as one differentiable tensor function, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.hsic.kernels import Factor, Kernel
from depbench.estimators.hsic.tiles import tiled_hsic

_FACTOR_ROWS = 8192
_LOW_RANK_FROM = 16
# A side whose HSIC with itself is below either of these has no spread: the factors' error, or rounding.
_FACTOR_ERROR = 1e-8
_ROUNDING_IN_EPS = 10


class Sums(NamedTuple):
    """Sums over Gram matrices K and L with unit diagonals."""

    product: Tensor  # Σ_ij K_ij L_ij
    rows: Tensor  # Σ_i (Σ_j K_ij)(Σ_j L_ij)
    first: Tensor  # Σ_ij K_ij
    second: Tensor  # Σ_ij L_ij


def from_sums(sums: Sums, n: int, unbiased: bool) -> Tensor:
    """The V-statistic (DSF Eq. 14, with its last sign corrected) or the U-statistic."""
    product, rows, first, second = sums
    if not unbiased:
        return product / n**2 + first * second / float(n) ** 4 - 2 * rows / float(n) ** 3
    # The same sums without the diagonals.
    first = first - n
    second = second - n
    rows = rows - (first + second + n)
    total = torch.addcmul(product - n, first, second, value=1 / ((n - 1) * (n - 2)))
    return total.sub(rows, alpha=2 / (n - 2)) / (n * (n - 3))


def hsic(
    first: Kernel, second: Kernel, unbiased: bool, normalize: bool = False, precision: torch.dtype = torch.float64
) -> Tensor:
    """HSIC of two kernels on the same rows, summed in ``precision``. Normalised: over √(HSIC(x, x) HSIC(y, y))."""
    factors = low_rank(first, second)
    if factors:
        value = from_sums(factor_sums(*factor_moments(*factors, len(first), precision)), len(first), unbiased)
    else:
        value = tiled_hsic(first, second, unbiased, precision)
    return value * normalizer(first, second, unbiased, precision) if normalize else value


def normalizer(first: Kernel, second: Kernel, unbiased: bool, precision: torch.dtype = torch.float64) -> Tensor:
    """1 / √(HSIC(x, x) HSIC(y, y)), or 0 where a side has no spread."""
    own_first, own_second = (hsic(side, side, unbiased, precision=precision) for side in (first, second))
    return inverse_root(own_first, own_second, first.dtype)


def inverse_root(first: Tensor, second: Tensor, dtype: torch.dtype) -> Tensor:
    """``normalizer`` from the two values, which kernels of this dtype gave."""
    own = torch.stack([first, second])
    has_spread = (own > max(_FACTOR_ERROR, _ROUNDING_IN_EPS * torch.finfo(dtype).eps)).all(0)
    first, second = torch.where(has_spread, own, 1.0).unbind()
    return (first * second).rsqrt() * has_spread


def low_rank(first: Kernel, second: Kernel) -> tuple[Factor, Factor] | None:
    """Both factors, where they exist and cost less than the Gram matrices."""
    if len(first) < _LOW_RANK_FROM or first.fits_one_device_tile():
        return None
    left = first.factorized()
    if left is None:
        return None
    right = second.factorized()
    return None if right is None else (left, right)


def factor_moments(
    first: Factor, second: Factor, n: int, precision: torch.dtype = torch.float64
) -> tuple[Tensor, Tensor, Tensor]:
    """AᵀB, Aᵀ1 and Bᵀ1."""
    parts = []
    for start in range(0, n, _FACTOR_ROWS):
        rows = slice(start, start + _FACTOR_ROWS)
        left = first.rows(rows)
        right = second.rows(rows)
        parts.append([moment.to(precision) for moment in (left.T @ right, left.sum(0), right.sum(0))])
    cross, left_total, right_total = (sum(part[1:], part[0]) for part in zip(*parts, strict=True))
    return cross, left_total, right_total


def factor_sums(cross: Tensor, left: Tensor, right: Tensor) -> Sums:
    """From ``factor_moments``."""
    return Sums(cross.square().sum(), left @ cross @ right, left @ left, right @ right)


def row_sums(product: Tensor, first_rows: Tensor, second_rows: Tensor) -> Sums:
    """From Σ K∘L and the row sums of K and L."""
    return Sums(product, first_rows @ second_rows, first_rows.sum(), second_rows.sum())
