"""HSIC's tiled sums and their gradient as Numba kernels, whose tiles never leave the first cache.

Only ``fusion`` imports this, and only where Numba works. The first part defines a SIMD vector for Numba, so that speed
does not depend on what the compiler chooses to vectorise; LLVM splits the vector among whatever registers the processor
has. The kernels follow. A tile has ``_ROWS`` rows, and as many columns as a vector has lanes. Arrays are passed flat.
"""

import math
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import config, njit, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from torch import Tensor

from depbench.estimators.hsic.kernels import BITS, MIN_EXPONENT, Kernel

# Four vectors must fit the registers with room to spare.
BYTES = 128 if "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES) else 64
_FLAGS = ("contract",)  # A product and a sum may become one instruction.
# For each precision: its integer twin, the bits of its fraction, and the degree at which 2^t is right to rounding.
_PRECISIONS = {32: (ir.IntType(32), 23, 6), 64: (ir.IntType(64), 52, 11)}


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, Lanes) and a == b else None)
    lower_builtin(operation, Lanes, Lanes)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=_FLAGS)
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, array: Any, args: Any) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(Lanes(array.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, _place: Any) -> Any:
    """The elements of a contiguous array from a flat index on. No bound is checked."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args), align=1)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, _place: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def spread(_: Any, array: Any, _place: Any) -> Any:
    """One element of a contiguous array, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        value = builder.load(builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]]))
        first = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """In the array's precision."""
    return Lanes(array.dtype)(array), lambda context, _, signature, __: context.get_constant_null(signature.return_type)


@intrinsic
def where_equal(_: Any, first: Any, _second: Any, _values: Any) -> Any:
    """The values where the first two agree, and 0 elsewhere."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", args[0], args[1]), args[2], args[2].type(None))

    return first(first, first, first), generate


@intrinsic
def exp2(_: Any, exponents: Any) -> Any:
    """2^t for t at most about 0, with the floor of ``MIN_EXPONENT``."""
    integer, fraction_bits, degree = _PRECISIONS[exponents.dtype.bitwidth]
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    _, *coefficients = fit.convert(kind=np.polynomial.Polynomial).coef.tolist()

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (t,) = args
        kind = args[0].type
        whole = ir.VectorType(integer, exponents.count)
        floor, shift = (
            kind([value] * kind.count) for value in (MIN_EXPONENT / np.log(2).item(), 1.5 * 2**fraction_bits)
        )
        t = builder.select(builder.fcmp_ordered("<", t, floor), floor, t)
        shifted = builder.fadd(t, shift)  # Its last bits are now the nearest integer.
        rest = builder.fsub(t, builder.fsub(shifted, shift))
        power = kind([coefficients[-1]] * kind.count)
        for coefficient in [*coefficients[-2::-1], 1.0]:
            power = builder.fadd(
                builder.fmul(power, rest, flags=_FLAGS), kind([coefficient] * kind.count), flags=_FLAGS
            )
        scale = builder.shl(builder.bitcast(shifted, whole), whole([fraction_bits] * kind.count))
        return builder.bitcast(builder.add(builder.bitcast(power, whole), scale), kind)

    return exponents(exponents), generate


MAX_COLUMNS = 256 if BYTES == 128 else 32  # Of both variables. Beyond it, a BLAS's blocked products win.
_ROWS = 32
# Large work is cut into a fixed number of shares, so that the number of threads does not change its rounding.
_SHARES = 16
_SHARED_FROM = 1024
_PADDING_SQUARE = 1e4  # The squared length given to a padding row, so that its kernel is 0 with every row.

_kernel = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Operand(NamedTuple):
    """Rows widened as in ``Gram`` to ``depth`` columns, and padded with distant ones to whole tiles."""

    left: np.ndarray  # (rows, depth)
    right: np.ndarray  # (rows / lanes, depth, lanes)
    labels: np.ndarray  # (rows,), or empty
    depth: int


class Packed(NamedTuple):
    operand: Operand
    largest_square: float  # Of a point's length


def packed(kernel: Kernel) -> Packed:
    n = len(kernel)
    dtype = _numpy_dtype(kernel.dtype)
    rows = math.ceil(n / _ROWS) * _ROWS
    lanes = BYTES // np.dtype(dtype).itemsize
    points = np.empty((n, 0), dtype) if kernel.points is None else kernel.points.detach().contiguous().numpy()
    depth = points.shape[1] + 2
    labels = np.zeros(0 if kernel.labels is None else rows, dtype)
    if kernel.labels is not None:
        labels[:n] = np.unique(kernel.labels.numpy(), return_inverse=True)[1]
    left = _aligned(rows * depth + 4, dtype)  # The spare zeros let the gradient take the columns four at a time.
    right = _aligned(rows * depth, dtype)
    largest_square = _pack(points, left, right, rows, lanes)
    return Packed(Operand(left, right, labels, depth), largest_square)


def _numpy_dtype(dtype: torch.dtype) -> Any:
    return np.float64 if dtype == torch.float64 else np.float32


def _aligned(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, which torch's arrays do and NumPy's need not."""
    return torch.zeros(size, dtype=torch.float64 if dtype == np.float64 else torch.float32, device="cpu").numpy()


@_kernel
def _pack(points: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, lanes: int) -> float:
    n, dim = points.shape
    largest = 0.0
    for i in range(rows):
        in_left = i * (dim + 2)
        in_right = i // lanes * lanes * (dim + 2) + i % lanes
        square = _PADDING_SQUARE
        if i < n:
            square = 0.0
            for k in range(dim):
                left[in_left + k] = BITS * points[i, k]
                right[in_right + k * lanes] = points[i, k]
                square += points[i, k] ** 2
            largest = math.inf if math.isnan(square) else max(largest, square)
        left[in_left + dim] = BITS
        right[in_right + dim * lanes] = -0.5 * square
        left[in_left + dim + 1] = -0.5 * BITS * square
        right[in_right + (dim + 1) * lanes] = 1
    return largest


@_inlined
def _four_rows(left: np.ndarray, at: int, down: int, across: int, right: np.ndarray, to: int, depth: int) -> Any:
    """Four rows of a matrix product. ``left`` starts ``at``, and has the strides ``down`` and ``across``."""
    a = b = c = d = zeros(right)
    for k in range(depth):
        column = load(right, to + k * (BYTES // right.itemsize))
        place = at + k * across
        a = a + spread(left, place) * column
        b = b + spread(left, place + down) * column
        c = c + spread(left, place + 2 * down) * column
        d = d + spread(left, place + 3 * down) * column
    return a, b, c, d


@_inlined
def _fill(tile: np.ndarray, operand: Operand, top: int, start: int) -> None:
    lanes = BYTES // tile.itemsize
    depth = operand.depth
    for row in range(0, _ROWS, 4):
        a, b, c, d = _four_rows(operand.left, (top + row) * depth, depth, 1, operand.right, start * depth, depth)
        store(tile, row * lanes, exp2(a))
        store(tile, (row + 1) * lanes, exp2(b))
        store(tile, (row + 2) * lanes, exp2(c))
        store(tile, (row + 3) * lanes, exp2(d))
    for row in range(_ROWS if operand.labels.size else 0):
        kept = where_equal(spread(operand.labels, top + row), load(operand.labels, start), load(tile, row * lanes))
        store(tile, row * lanes, kept)


@_inlined
def _add(array: np.ndarray, place: int, values: Any) -> None:
    store(array, place, load(array, place) + values)


@_kernel
def _sums(first: Operand, second: Operand, work: np.ndarray, found: np.ndarray, share: int, shares: int) -> None:
    """Over the upper triangle. ``found`` takes the three products, then the row sums of each operand."""
    rows = (found.size - 3) // 2
    lanes = BYTES // work.itemsize
    size = _ROWS * lanes
    gram = work[:size]
    other = work[size : 2 * size]
    along = work[2 * size : 5 * size]
    down = work[5 * size :]
    for top in range(share * _ROWS, rows, shares * _ROWS):
        for start in range(top, rows, lanes):
            _fill(gram, first, top, start)
            _fill(other, second, top, start)
            both = firsts = seconds = first_sum = second_sum = zeros(work)
            for place in range(0, size, lanes):
                a = load(gram, place)
                b = load(other, place)
                both = both + a * b
                firsts = firsts + a * a
                seconds = seconds + b * b
                first_sum = first_sum + a
                second_sum = second_sum + b
                _add(along, place, a)
                _add(along, size + place, b)
            if start >= top + _ROWS:  # The tile stands for its mirror image too.
                both = both + both
                firsts = firsts + firsts
                seconds = seconds + seconds
                _add(down, start, first_sum)
                _add(down, rows + start, second_sum)
            _add(along, 2 * size, both)
            _add(along, 2 * size + lanes, firsts)
            _add(along, 2 * size + 2 * lanes, seconds)
        for row in range(2 * _ROWS + 3):
            place = row - 2 * _ROWS if row >= 2 * _ROWS else 3 + row // _ROWS * rows + top + row % _ROWS
            for lane in range(lanes):
                found[place] += along[row * lanes + lane]
            store(along, row * lanes, zeros(work))
    for place in range(2 * rows):
        found[3 + place] += down[place]


@_inlined
def _add_gradient(
    moments: np.ndarray, operand: Operand, own: Any, other: Any, halves: Any, tile: Any, top: int, start: int
) -> None:
    """Adds Σ_i M_ij (u_i, 1) for the tile's columns j, with M as in ``statistic``."""
    lanes = BYTES // tile.itemsize
    depth = operand.depth
    for row in range(_ROWS):
        weight = load(other, row * lanes) + load(halves, start) + spread(halves, top + row)
        store(tile, row * lanes, weight * load(own, row * lanes))
    for lane in range(lanes if top <= start < top + _ROWS else 0):
        tile[(start - top + lane) * lanes + lane] = 0
    for k in range(0, depth - 1, 4):
        a, b, c, d = _four_rows(operand.left, top * depth + k, 1, depth, tile, 0, _ROWS)
        _add(moments, k * lanes, a)
        _add(moments, (k + 1) * lanes, b)
        _add(moments, (k + 2) * lanes, c)
        _add(moments, (k + 3) * lanes, d)


@_inlined
def _finish(gradient: np.ndarray, moments: np.ndarray, operand: Operand, factor: float, start: int) -> None:
    lanes = BYTES // moments.itemsize
    (n, dim) = gradient.shape
    for lane in range(min(lanes, n - start)):
        for k in range(dim):
            point = operand.right[start * operand.depth + k * lanes + lane]
            gradient[start + lane, k] = factor * (moments[k * lanes + lane] - moments[dim * lanes + lane] * point)
    for k in range(operand.depth + 3):
        store(moments, k * lanes, zeros(moments))


@_kernel
def _gradients(
    first: Operand,
    second: Operand,
    work: np.ndarray,
    halves: np.ndarray,
    factor: float,
    found: Any,
    share: int,
    shares: int,
) -> None:
    """Over whole columns: sums down a tile are far cheaper than sums across it. An empty gradient is not wanted."""
    rows = halves.size // 2
    lanes = BYTES // work.itemsize
    size = _ROWS * lanes
    middle = (3 * _ROWS + first.depth + 3) * lanes
    gram = work[:size]
    other = work[size : 2 * size]
    tile = work[2 * size : 3 * size]
    first_moments = work[3 * size : middle]
    second_moments = work[middle:]
    first_halves = halves[:rows]
    second_halves = halves[rows:]
    for start in range(share * lanes, rows, shares * lanes):
        for top in range(0, rows, _ROWS):
            _fill(gram, first, top, start)
            _fill(other, second, top, start)
            if found[0].size:
                _add_gradient(first_moments, first, gram, other, second_halves, tile, top, start)
            if found[1].size:
                _add_gradient(second_moments, second, other, gram, first_halves, tile, top, start)
        _finish(found[0], first_moments, first, factor / BITS, start)
        _finish(found[1], second_moments, second, factor / BITS, start)


def _in_shares(work: Callable[[int, int], Any], n: int) -> list[Any]:
    if n < _SHARED_FROM:
        return [work(0, 1)]
    if torch.get_num_threads() == 1:
        return [work(share, _SHARES) for share in range(_SHARES)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, range(_SHARES), [_SHARES] * _SHARES))


def sums(first: Operand, second: Operand, n: int, precision: torch.dtype) -> tuple[Tensor, Tensor]:
    """Σ K∘L, Σ K∘K and Σ L∘L; and the row sums of K and L, shape (2, n)."""
    rows = first.right.size // first.depth
    dtype = first.right.dtype
    scratch = 5 * _ROWS * BYTES // dtype.itemsize + 2 * rows

    def work(share: int, shares: int) -> np.ndarray:
        found = np.zeros(3 + 2 * rows)
        _sums(first, second, _aligned(scratch, dtype), found, share, shares)
        return found

    found = sum(_in_shares(work, n), np.zeros(())).astype(_numpy_dtype(precision))
    return torch.from_numpy(found[:3]), torch.from_numpy(found[3:].reshape(2, rows)[:, :n])


def gradients(
    first: Operand, second: Operand, slopes: Tensor, factor: float, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """``factor`` Σ_j M_ij (u_j − u_i) at each point of each wanted operand."""
    n = slopes.shape[1]
    rows = first.right.size // first.depth
    dtype = first.right.dtype
    scratch = (3 * _ROWS + first.depth + second.depth + 6) * BYTES // dtype.itemsize
    halves = np.zeros((2, rows), dtype)
    halves[:, :n] = 0.5 * slopes.numpy()
    found = tuple(
        np.empty((n * on, operand.depth - 2), dtype) for operand, on in zip((first, second), wanted, strict=True)
    )

    def work(share: int, shares: int) -> None:
        _gradients(first, second, _aligned(scratch, dtype), halves.ravel(), factor, found, share, shares)

    _in_shares(work, n)
    return [torch.from_numpy(gradient) if on else None for gradient, on in zip(found, wanted, strict=True)]
