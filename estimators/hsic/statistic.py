"""HSIC as one differentiable tensor function, in bounded memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depbench.estimators.hsic.kernels import Factor, Kernel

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
    factors = low_rank(first, second)
    sums = factor_sums(*factor_moments(*factors, len(first))) if factors else row_sums(*tiled(first, second))
    value = from_sums(sums, len(first), unbiased)
    return value * normalizer(first, second, unbiased) if normalize else value


def normalizer(first: Kernel, second: Kernel, unbiased: bool) -> Tensor:
    """1 / √(HSIC(x, x) HSIC(y, y)), or 0 where a side has no spread."""
    own = torch.stack([hsic(first, first, unbiased), hsic(second, second, unbiased)])
    spread = (own > max(1e-8, 10 * torch.finfo(first.dtype).eps)).all()
    return torch.where(spread, own, 1.0).prod().rsqrt() * spread


def low_rank(first: Kernel, second: Kernel) -> tuple[Factor, Factor] | None:
    """Both factors, where they exist and cost less than the Gram matrices."""
    if len(first) < _LOW_RANK_FROM or (left := first.factorized()) is None:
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


def tiled(first: Kernel, second: Kernel) -> tuple[Tensor, Tensor, Tensor]:
    """Σ K∘L and the row sums of K and of L, from square tiles of the upper triangle."""
    return _TiledSums.apply(first.points, second.points, first, second)


def _tiles(first: Kernel, second: Kernel) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    part = first.points if first.points is not None else first.labels
    # A CPU tile should stay in cache; a GPU needs large ones to be kept busy.
    size = 4096 if part is not None and part.is_cuda else 256
    expand_first, expand_second = first.expands_safely(), second.expands_safely()
    for top in range(0, len(first), size):
        for left in range(top, len(first), size):
            rows, columns = slice(top, top + size), slice(left, left + size)
            gram = first.tile(rows, columns, expand_first)
            yield rows, columns, gram, gram if second is first else second.tile(rows, columns, expand_second)


class _TiledSums(torch.autograd.Function):
    """The backward pass makes the tiles again, so that neither pass holds an n × n matrix."""

    @staticmethod
    def forward(ctx: Any, _a: Tensor | None, _b: Tensor | None, first: Kernel, second: Kernel) -> Any:
        ctx.kernels = first, second
        product = first_rows = second_rows = None
        for rows, columns, gram, other in _tiles(first, second):
            if product is None or first_rows is None or second_rows is None:
                product = gram.new_zeros((), dtype=torch.float64)
                first_rows, second_rows = product.new_zeros(len(first)), product.new_zeros(len(first))
            product += torch.dot(gram.view(-1), other.view(-1)) * (1 if rows == columns else 2)
            for total, tile in ((first_rows, gram), (second_rows, other)):
                total[rows] += tile.sum(1)
                if rows != columns:
                    total[columns] += tile.sum(0)
        return product, first_rows, second_rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_product: Tensor, by_first: Tensor, by_second: Tensor) -> Any:
        # With M_ij = (2 g L_ij + g_i + g_j) K_ij, the gradient at point i is Σ_j M_ij (u_j − u_i).
        kernels = ctx.kernels
        by_rows = [by_first.to(kernels[0].dtype), by_second.to(kernels[0].dtype)]
        gradients = [torch.zeros_like(k.points) if ctx.needs_input_grad[i] else None for i, k in enumerate(kernels)]
        for rows, columns, *grams in _tiles(*kernels):
            for side, gradient in enumerate(gradients):
                if gradient is None:
                    continue
                points, by_row = kernels[side].points, by_rows[side]
                pull = (grams[1 - side] * (2 * by_product)).add_(by_row[rows, None]).add_(by_row[columns])
                pull.mul_(grams[side])
                gradient[rows] += pull @ points[columns] - pull.sum(1, keepdim=True) * points[rows]
                if rows != columns:
                    gradient[columns] += pull.T @ points[rows] - pull.sum(0)[:, None] * points[columns]
        return *gradients, None, None
