"""Exact sums over Gram matrices, from square tiles of the upper triangle."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depbench.core.limits import refuse_above
from depbench.estimators.hsic.kernels import CPU_TILE, DEVICE_TILE, MIN_EXPONENT, Kernel

EXACT_ROWS = 2**17
_KEPT_ROWS = 1024
_FUSED_FROM = 256
_BITS = 1 / math.log(2)  # Exponents are in base 2, which torch raises faster than e.

Tile = tuple[slice, slice, Tensor, Tensor]


class Gram:
    """A kernel's Gram matrix, block by block and without gradients.

    The exponent u·v − ‖u‖²/2 − ‖v‖²/2 is one matrix product, of rows widened by two columns. Where that would
    cancel too many digits, differences are taken one by one.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._labels, self._dtype = kernel.labels, kernel.dtype
        self._points = points = None if kernel.points is None else kernel.points.detach()
        if points is None:
            return
        self._is_blind = is_blind = kernel.fits_one_device_tile()
        if is_blind:  # Looking at the range would wait for the device. Float64 has digits enough for all but outliers.
            points = points.double()
        halves = points.square().sum(1, keepdim=True).mul_(-0.5)
        lowest = -math.inf if is_blind else float(halves.min())
        self._expands = is_blind or _keeps_digits(-2 * lowest, kernel.dtype)
        self._clamps = 4 * lowest < MIN_EXPONENT
        ones = torch.ones_like(halves)
        self._left, self._right = torch.cat([points, halves, ones], 1).mul_(_BITS), torch.cat([points, ones, halves], 1)

    def tile(self, rows: Tensor | slice, columns: slice) -> Tensor:
        same = None if self._labels is None else self._labels[rows, None] == self._labels[columns]
        if self._points is None:
            assert same is not None
            return same.to(self._dtype)
        if self._expands:
            exponent = self._left[rows] @ self._right[columns].T
        else:
            exponent = torch.cdist(
                self._points[rows], self._points[columns], compute_mode="donot_use_mm_for_euclid_dist"
            )
            exponent.square_().mul_(-0.5 * _BITS)
        if self._is_blind and isinstance(rows, slice) and rows == columns:
            exponent.diagonal().zero_()  # Even an outlier is at no distance from itself.
        gram = (exponent.clamp_(_BITS * MIN_EXPONENT, 0) if self._clamps else exponent).to(self._dtype).exp2_()
        return gram if same is None else gram.mul_(same)


def _keeps_digits(largest_square: float, dtype: torch.dtype) -> bool:
    return largest_square * torch.finfo(dtype).eps < (1e-10 if dtype == torch.float64 else 1e-4)


@cache
def fused_kernels() -> ModuleType | None:
    """None without a working Numba."""
    try:
        import numba

        from depbench.estimators.hsic import fused
    except (ImportError, RuntimeError):  # The second: it has no folder to cache its code in.
        return None
    return None if numba.config.DISABLE_JIT else fused


def _fuse(first: Kernel, second: Kernel) -> tuple[ModuleType, list[Any]] | None:
    """The fused kernels and both sides as they take them, where they apply."""
    if len(first) < _FUSED_FROM or first.device.type != "cpu" or os.environ.get("DEPBENCH_FUSED") == "0":
        return None
    columns = sum(kernel.points.shape[1] for kernel in (first, second) if kernel.points is not None)
    if (fused := fused_kernels()) is None or columns > fused.MAX_COLUMNS:
        return None
    sides, squares = zip(*map(fused.packed, (first, second)), strict=True)
    return (fused, list(sides)) if _keeps_digits(max(squares), first.dtype) else None


def _tiles(first: Kernel, second: Kernel) -> Iterator[Tile]:
    size, gram = CPU_TILE if first.device.type == "cpu" else DEVICE_TILE, Gram(first)
    other = None if second is first else Gram(second)
    for top in range(0, len(first), size):
        for left in range(top, len(first), size):
            rows, columns = slice(top, top + size), slice(left, left + size)
            tile = gram.tile(rows, columns)
            yield rows, columns, tile, tile if other is None else other.tile(rows, columns)


def _summed(tiles: Iterable[Tile], kernel: Kernel, squares: bool) -> tuple[Tensor, Tensor]:
    """Σ K∘L, with Σ K∘K and Σ L∘L after it if ``squares``; and the row sums of K and L, shape (2, n)."""
    products = torch.zeros(3 if squares else 1, dtype=torch.float64, device=kernel.device)
    totals = products.new_zeros(2, len(kernel))
    for rows, columns, gram, other in tiles:
        a, b = gram.view(-1), other.view(-1)
        products.add_(torch.stack([a @ b, a @ a, b @ b]) if squares else a @ b, alpha=1 if rows == columns else 2)
        totals[:, columns].add_(torch.stack([gram.sum(0), other.sum(0)]))
        if rows != columns:
            totals[:, rows].add_(torch.stack([gram.sum(1), other.sum(1)]))
    return products, totals


def all_sums(first: Kernel, second: Kernel, squares: bool) -> tuple[Tensor, Tensor]:
    """As ``_summed``, in one pass and without gradients."""
    if fusion := _fuse(first, second):
        products, totals = fusion[0].sums(*fusion[1], len(first))
        return products[: 3 if squares else 1], totals
    return _summed(_tiles(first, second), first, squares)


def coefficients(n: int, unbiased: bool) -> tuple[float, float, float]:
    """g, a and b in HSIC = g [Σ K∘L + a (Σr)(Σs) − b r·s], for row sums r and s; unbiased, without the diagonals."""
    return (1 / (n * (n - 3)), 1 / ((n - 1) * (n - 2)), 2 / (n - 2)) if unbiased else (1 / n**2, 1 / n**2, 2 / n)


def tiled_hsic(first: Kernel, second: Kernel, unbiased: bool) -> Tensor:
    """HSIC in float64. Differentiable."""
    refuse_above(len(first), EXACT_ROWS, "rows in one HSIC of vectors", "Use smaller batches, or estimate('hsic').")
    return _TiledHsic.apply(first.points, second.points, first, second, unbiased)


class _TiledHsic(torch.autograd.Function):
    """Beyond a small batch, the backward pass makes the tiles again, so that neither pass holds an n × n matrix."""

    @staticmethod
    def forward(ctx: Any, _a: Tensor | None, _b: Tensor | None, first: Kernel, second: Kernel, unbiased: bool) -> Any:
        n, keeps = len(first), any(ctx.needs_input_grad) and len(first) <= _KEPT_ROWS
        ctx.kernels, ctx.fusion = (first, second), _fuse(first, second)
        if ctx.fusion:
            products, totals = ctx.fusion[0].sums(*ctx.fusion[1], n)
        else:
            ctx.tiles = list(_tiles(first, second)) if keeps else None
            products, totals = _summed(ctx.tiles or _tiles(first, second), first, squares=False)
        g, a, b = coefficients(n, unbiased)
        if unbiased:
            products, totals = products - n, totals - 1
        # Over g, the slope of HSIC in each row sum of L, and then of K.
        ctx.scale, ctx.slopes = g, (a * totals.sum(1, keepdim=True)).sub(totals, alpha=b)
        return g * (products[0] + ctx.slopes[0] @ totals[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor) -> Any:
        if ctx.fusion:
            fused, packed = ctx.fusion
            both = fused.gradients(*packed, ctx.slopes, 2 * ctx.scale * float(by_value), ctx.needs_input_grad[:2])
            return *both, None, None, None
        # With h half the slopes and M_ij = (L_ij + h_i + h_j) K_ij, the gradient at point i is 2g Σ_j M_ij (u_j − u_i).
        # A row of ones under the points brings Σ_j M_ij out of the same product.
        dtype, sides = ctx.kernels[0].dtype, [side for side in (0, 1) if ctx.needs_input_grad[side]]
        halves, factor = (0.5 * ctx.slopes).to(dtype).unbind(), (2 * ctx.scale * by_value).to(dtype)
        points = {side: torch.nn.functional.pad(ctx.kernels[side].points.T, (0, 0, 0, 1), value=1.0) for side in sides}
        pulls = {side: points[side].new_zeros(points[side].shape) for side in sides}
        for rows, columns, *grams in ctx.tiles or _tiles(*ctx.kernels):
            for side in sides:
                half = halves[1 - side]
                pull = (grams[1 - side] + half[columns]).add_(half[rows, None]).mul_(grams[side])
                if rows == columns:
                    pull.fill_diagonal_(0)  # It cancels, but an outlier's rounding error would not.
                else:
                    pulls[side][:, rows].addmm_(points[side][:, columns], pull.T)
                pulls[side][:, columns].addmm_(points[side][:, rows], pull)
        ctx.tiles = None
        found = {
            side: pull.addcmul(pull[-1], points[side], value=-1)[:-1].mul_(factor).T for side, pull in pulls.items()
        }
        return found.get(0), found.get(1), None, None, None
