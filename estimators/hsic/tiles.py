"""Exact sums over Gram matrices, from square tiles of the upper triangle."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depbench.core.devices import full_precision
from depbench.core.limits import refuse_above
from depbench.estimators.hsic.fusion import fuse
from depbench.estimators.hsic.kernels import BITS, CPU_TILE, DEVICE_TILE, MIN_EXPONENT, Kernel, keeps_digits

EXACT_ROWS = 2**17
_KEPT_ROWS = 1024  # Up to so many, the backward pass reuses the tiles of the forward pass.


class Tile(NamedTuple):
    rows: slice
    columns: slice
    grams: tuple[Tensor, Tensor]


class Gram:
    """A kernel's Gram matrix, block by block and without gradients.

    The exponent u·v − ‖u‖²/2 − ‖v‖²/2 is one matrix product, of rows widened by two columns. Where that would
    cancel too many digits, differences are taken one by one.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._labels = kernel.labels
        self._dtype = kernel.dtype
        self._points = None if kernel.points is None else kernel.points.detach()
        if self._points is None:
            return
        # Looking at the range would wait for the device. Float64 has digits enough for all but outliers.
        self._is_blind = kernel.fits_one_device_tile()
        points = self._points.double() if self._is_blind else self._points
        halves = points.square().sum(1, keepdim=True).mul_(-0.5)
        largest_square = math.inf if self._is_blind else -2 * float(halves.min())
        self._expands = self._is_blind or keeps_digits(largest_square, kernel.dtype)
        self._clamps = -2 * largest_square < MIN_EXPONENT
        ones = torch.ones_like(halves)
        self._left = torch.cat([points, halves, ones], 1).mul_(BITS)
        self._right = torch.cat([points, ones, halves], 1)

    def tile(self, rows: Tensor | slice, columns: slice) -> Tensor:
        if self._labels is None:
            return self._gaussian(rows, columns)
        is_same = self._labels[rows, None] == self._labels[columns]
        if self._points is None:
            return is_same.to(self._dtype)
        return self._gaussian(rows, columns).mul_(is_same)

    def _gaussian(self, rows: Tensor | slice, columns: slice) -> Tensor:
        assert self._points is not None
        if self._expands:
            exponent = self._left[rows] @ self._right[columns].T
        else:
            exact = "donot_use_mm_for_euclid_dist"
            exponent = torch.cdist(self._points[rows], self._points[columns], compute_mode=exact)
            exponent.square_().mul_(-0.5 * BITS)
        if self._is_blind and isinstance(rows, slice) and rows == columns:
            exponent.diagonal().zero_()  # Even an outlier is at no distance from itself.
        if self._clamps:
            exponent.clamp_(BITS * MIN_EXPONENT, 0)
        return exponent.to(self._dtype).exp2_()


def _tiles(first: Kernel, second: Kernel) -> Iterator[Tile]:
    size = CPU_TILE if first.device.type == "cpu" else DEVICE_TILE
    gram = Gram(first)
    other = None if second is first else Gram(second)
    for top in range(0, len(first), size):
        rows = slice(top, top + size)
        for left in range(top, len(first), size):
            columns = slice(left, left + size)
            block = gram.tile(rows, columns)
            yield Tile(rows, columns, (block, block if other is None else other.tile(rows, columns)))


def _summed(tiles: Iterable[Tile], kernel: Kernel, squares: bool, precision: torch.dtype) -> tuple[Tensor, Tensor]:
    """Σ K∘L, with Σ K∘K and Σ L∘L after it if ``squares``; and the row sums of K and L, shape (2, n)."""
    products = torch.zeros(3 if squares else 1, dtype=precision, device=kernel.device)
    totals = products.new_zeros(2, len(kernel))
    for rows, columns, (gram, other) in tiles:
        a = gram.view(-1)
        b = other.view(-1)
        own = torch.stack([a @ b, a @ a, b @ b]) if squares else a @ b
        products.add_(own, alpha=1 if rows == columns else 2)
        totals[:, columns].add_(torch.stack([gram.sum(0), other.sum(0)]))
        if rows != columns:
            totals[:, rows].add_(torch.stack([gram.sum(1), other.sum(1)]))
    return products, totals


def all_sums(first: Kernel, second: Kernel, squares: bool) -> tuple[Tensor, Tensor]:
    """As ``_summed``, in float64, in one pass and without gradients."""
    fusion = fuse(first, second)
    fused_sums = fusion.sums(torch.float64) if fusion else None
    if fused_sums is None:
        return _summed(_tiles(first, second), first, squares, torch.float64)
    products, totals = fused_sums
    return products[: 3 if squares else 1], totals


def coefficients(n: int, unbiased: bool) -> tuple[float, float, float]:
    """g, a and b in HSIC = g [Σ K∘L + a (Σr)(Σs) − b r·s], for row sums r and s; unbiased, without the diagonals."""
    if unbiased:
        return 1 / (n * (n - 3)), 1 / ((n - 1) * (n - 2)), 2 / (n - 2)
    return 1 / n**2, 1 / n**2, 2 / n


def check_rows(rows: int) -> None:
    """For a statistic that visits all pairs."""
    refuse_above(rows, EXACT_ROWS, "rows in one HSIC of vectors", "Use smaller batches, or estimate('hsic').")


def tiled_hsic(first: Kernel, second: Kernel, unbiased: bool, precision: torch.dtype = torch.float64) -> Tensor:
    """HSIC, summed in ``precision``. Differentiable."""
    check_rows(len(first))
    return _TiledHsic.apply(first.points, second.points, (first, second), unbiased, precision)


class _TiledHsic(torch.autograd.Function):
    """Beyond a small batch, the backward pass makes the tiles again, so that neither pass holds an n × n matrix."""

    @staticmethod
    def forward(
        ctx: Any,
        _first_points: Tensor | None,
        _second_points: Tensor | None,
        kernels: tuple[Kernel, Kernel],
        unbiased: bool,
        precision: torch.dtype,
    ) -> Any:
        n = len(kernels[0])
        ctx.kernels = kernels
        ctx.fusion = fuse(*kernels)
        ctx.tiles = None
        sums = ctx.fusion.sums(precision) if ctx.fusion else None
        if sums is None:
            if any(ctx.needs_input_grad) and n <= _KEPT_ROWS:
                ctx.tiles = list(_tiles(*kernels))
            sums = _summed(ctx.tiles or _tiles(*kernels), kernels[0], False, precision)
        products, totals = sums
        if unbiased:
            products = products - n
            totals = totals - 1
        g, a, b = coefficients(n, unbiased)
        ctx.scale = g
        # Over g, the slope of HSIC in each row sum of L, and then of K.
        ctx.slopes = (a * totals.sum(1, keepdim=True)).sub(totals, alpha=b)
        return g * (products[0] + ctx.slopes[0] @ totals[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor) -> Any:
        wanted = ctx.needs_input_grad[:2]
        factor = 2 * ctx.scale * by_value
        gradients = ctx.fusion.gradients(ctx.slopes, float(factor), wanted) if ctx.fusion else None
        if gradients is None:
            with full_precision(by_value):
                gradients = _gradients(ctx.tiles or _tiles(*ctx.kernels), ctx.kernels, ctx.slopes, factor, wanted)
        ctx.tiles = None
        return *gradients, None, None, None


def _gradients(
    tiles: Iterable[Tile], kernels: tuple[Any, Any], slopes: Tensor, factor: Tensor, wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    """With h half the slopes and M_ij = (L_ij + h_i + h_j) K_ij, it is ``factor`` Σ_j M_ij (u_j − u_i) at point i."""
    dtype = kernels[0].dtype
    sides = [side for side in (0, 1) if wanted[side]]
    halves = (0.5 * slopes).to(dtype).unbind()
    # A row of ones under the points brings Σ_j M_ij out of the same product.
    points = {side: torch.nn.functional.pad(kernels[side].points.T, (0, 0, 0, 1), value=1.0) for side in sides}
    pulls = {side: points[side].new_zeros(points[side].shape) for side in sides}
    for rows, columns, grams in tiles:
        for side in sides:
            half = halves[1 - side]
            pull = (grams[1 - side] + half[columns]).add_(half[rows, None]).mul_(grams[side])
            if rows == columns:
                pull.fill_diagonal_(0)  # It cancels, but an outlier's rounding error would not.
            else:
                pulls[side][:, rows].addmm_(points[side][:, columns], pull.T)
            pulls[side][:, columns].addmm_(points[side][:, rows], pull)
    gradients: list[Tensor | None] = [None, None]
    for side, pull in pulls.items():
        gradients[side] = pull.addcmul(pull[-1], points[side], value=-1)[:-1].mul_(factor.to(dtype)).T
    return gradients
