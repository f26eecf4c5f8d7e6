"""HSIC of equally weighted rows in bounded memory: differentiable, or under many permutations of one variable.

Both the V-statistic and the U-statistic are functions of four ``Sums`` over the Gram matrices. The sums come from
low-rank factors where both kernels have one, and otherwise from square tiles of the upper triangle.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depbench.core.devices import full_precision
from depbench.core.options import refuse_above
from depbench.estimators.hsic.fusion import fuse
from depbench.estimators.hsic.kernels import BITS, CPU_TILE, DEVICE_TILE, MIN_EXPONENT, Factor, Kernel, keeps_digits

_FACTOR_ROWS = 8192
_LOW_RANK_FROM = 16
# A variable whose HSIC with itself is below either of these has no spread: the factors' error, or rounding.
_FACTOR_ERROR = 1e-8
_ROUNDING_IN_EPS = 10

EXACT_ROWS = 2**17
_KEPT_ROWS = 1024  # Up to so many, the backward pass reuses the tiles of the forward pass.

# Numbers kept between permutations: 256 MB. Whole Gram matrices take both of them and two reordered copies.
_KEPT_ELEMENTS = 2**25
_KEPT_MATRICES = 4
# Beyond this, a permutation that visits all pairs takes seconds.
_MAX_TILED_ROWS = 2**15
# A direction with under this share of the largest variance is far below the factor's own error.
_MIN_VARIANCE_SHARE = 1e-12

_ALL = slice(None)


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
    """1 / √(HSIC(x, x) HSIC(y, y)), or 0 where a variable has no spread."""
    own_first, own_second = (hsic(variable, variable, unbiased, precision=precision) for variable in (first, second))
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
    variables = [variable for variable in (0, 1) if wanted[variable]]
    halves = (0.5 * slopes).to(dtype).unbind()
    # A row of ones under the points brings Σ_j M_ij out of the same product.
    points = {
        variable: torch.nn.functional.pad(kernels[variable].points.T, (0, 0, 0, 1), value=1.0) for variable in variables
    }
    moments = {variable: points[variable].new_zeros(points[variable].shape) for variable in variables}
    for rows, columns, grams in tiles:
        for variable in variables:
            half = halves[1 - variable]
            weighted = (grams[1 - variable] + half[columns]).add_(half[rows, None]).mul_(grams[variable])
            if rows == columns:
                weighted.fill_diagonal_(0)  # It cancels, but an outlier's rounding error would not.
            else:
                moments[variable][:, rows].addmm_(points[variable][:, columns], weighted.T)
            moments[variable][:, columns].addmm_(points[variable][:, rows], weighted)
    gradients: list[Tensor | None] = [None, None]
    for variable, weighted in moments.items():
        gradients[variable] = weighted.addcmul(weighted[-1], points[variable], value=-1)[:-1].mul_(factor.to(dtype)).T
    return gradients


def permuted_hsic(first: Kernel, second: Kernel, unbiased: bool, normalize: bool = False) -> Callable[[Tensor], float]:
    """A function from an order of the second variable's rows, shape (n,), to HSIC."""
    plain = _cheapest(first, second, unbiased)  # First, as it may refuse.
    if not normalize:
        return plain
    scale = float(normalizer(first, second, unbiased))
    return lambda order: scale * plain(order)


def _cheapest(first: Kernel, second: Kernel, unbiased: bool) -> Callable[[Tensor], float]:
    n = len(first)
    factors = low_rank(first, second)
    if factors and n * sum(len(factor.nodes) for factor in factors) <= _KEPT_ELEMENTS:
        return _from_features(factors[0].rows(_ALL).double(), factors[1].rows(_ALL).double(), unbiased)
    if _KEPT_MATRICES * n * n <= _KEPT_ELEMENTS:
        return _from_grams(Gram(first).tile(_ALL, _ALL).double(), Gram(second).tile(_ALL, _ALL).double(), unbiased)
    if not factors:
        cheaper = "Test a random subset of the rows, or scalar x and y."
        refuse_above(n, _MAX_TILED_ROWS, "rows in an HSIC test of vectors", cheaper)
    return lambda order: float(hsic(first, second.take(order), unbiased))


def _from_grams(first: Tensor, second: Tensor, unbiased: bool) -> Callable[[Tensor], float]:
    n = len(first)
    first_totals = first.sum(1)
    second_totals = second.sum(1)
    reordered = torch.empty_like(second)

    def value(order: Tensor) -> float:
        torch.gather(second.index_select(0, order), 1, order.expand(n, n), out=reordered)
        sums = row_sums(first.view(-1) @ reordered.view(-1), first_totals, second_totals[order])
        return float(from_sums(sums, n, unbiased))

    return value


def _from_features(first: Tensor, second: Tensor, unbiased: bool) -> Callable[[Tensor], float]:
    """One small product gives both terms that an order changes: Σ K∘L, and the product of the row sums."""
    n = len(first)
    left = _with_row_sums(first, unbiased).T.contiguous()
    right = _with_row_sums(second, unbiased)
    scale, totals_weight, rows_weight = coefficients(n, unbiased)
    constant = totals_weight * float(left[-1].sum() * right[:, -1].sum()) - n * unbiased

    def value(order: Tensor) -> float:
        cross = left @ right.index_select(0, order)
        product = float(cross[:-1, :-1].square().sum())
        return scale * (product + constant - rows_weight * float(cross[-1, -1]))

    return value


def _with_row_sums(features: Tensor, unbiased: bool) -> Tensor:
    """The features' main directions, then the Gram matrix's row sums: without its diagonal, if ``unbiased``."""
    variances, axes = torch.linalg.eigh(features.T @ features)
    kept = features @ axes[:, variances > _MIN_VARIANCE_SHARE * variances[-1]]
    row_sums = kept @ kept.sum(0)[:, None] - int(unbiased)
    return torch.cat([kept, row_sums], 1)
