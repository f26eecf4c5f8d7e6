"""A SIMD vector for Numba, so that a kernel's speed does not hang on what the compiler chooses to vectorise.

LLVM splits a vector among whatever registers the processor has. Numba's cache does not watch this file: after editing
it, touch fused.py.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from depbench.estimators.hsic.kernels import MIN_EXPONENT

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
