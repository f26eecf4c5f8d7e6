"""The tensor operations that every penalty is written in, so that one formula serves eager and compiled code.

- ``RowWeights`` takes sums and means over weighted rows. A stratum, a masked row and a sample weight are all weights.
- ``product``, ``solve`` and their kin work on small matrices with leading axes. In a compiled graph a call into BLAS or
  LAPACK costs more than the arithmetic, so there they are elementwise steps, which the compiler fuses.
- A ``Flag`` is a condition on the data: a Python bool where reading it is free, so that work can be skipped, and a
  tensor on a GPU or under ``torch.compile``, where reading it would wait for the device or break the graph.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from depbench.core.devices import is_transformed, reads_are_free

# The least divisor for a sum of weights, so that a stratum without rows has means of 0.
_NO_WEIGHT = 1e-12

_MAX_UNROLLED = 10  # Rows of a factorised matrix. Each is a step for the compiler.
_MAX_FUSED_PRODUCTS = 2**15  # Multiplications in one matrix product.

Flag = bool | Tensor
Function = TypeVar("Function", bound=Callable[..., Any])


# Weighted rows.


class RowWeights(NamedTuple):
    """How often each row counts. A row of weight 0 is left out, and one of weight 2 is as two equal rows.

    Where there are leading axes, the last of them runs over strata, and each row has weight in one stratum at most.

    Attributes:
        values: (..., rows, 1), or None if every row counts once.
        total: Their sum, which stands for n in every formula: a number if ``values`` is None, else (..., 1, 1).
        is_mask: Whether all values are known to be 0 or 1.
    """

    values: Tensor | None
    total: Any
    is_mask: bool

    @classmethod
    def equal(cls, rows: int) -> "RowWeights":
        return cls(None, rows, True)

    @classmethod
    def of(cls, values: Tensor, is_mask: bool = False) -> "RowWeights":
        return cls(values, values.sum(-2, keepdim=True).clamp(min=_NO_WEIGHT), is_mask)

    @classmethod
    def counting(cls, values: Tensor, are_repeats: Tensor) -> "RowWeights":
        """A user's weights. Unless they ``are_counts`` they are relative, and get a mean of 1 where they are not 0."""
        mean = cls.of((values > 0).to(values.dtype)).mean(values)
        values = values / torch.where(are_repeats | (mean == 0), 1.0, mean)
        # The total is a count of rows, which rounding must not take below a threshold.
        return cls(values, values.sum(-2, keepdim=True).round().clamp(min=1), False)

    @property
    def effective(self) -> Any:
        """Kish's (Σw)² / Σw²: the number of equal rows whose mean would be as noisy."""
        if self.values is None or self.is_mask:
            return self.total
        squares = (self.values / self.total).square().sum(-2, keepdim=True)
        return 1 / squares.clamp(min=_NO_WEIGHT)

    def take(self, rows: slice, count: int) -> "RowWeights":
        """The weights of the ``count`` rows in this slice."""
        if self.values is None:
            return RowWeights.equal(count)
        return RowWeights.of(self.values[..., rows, :], self.is_mask)

    def apply(self, columns: Tensor) -> Tensor:
        """Each row times its weight."""
        return columns if self.values is None else columns * self.values

    def blank(self, columns: Tensor, fill: float = 0.0) -> Tensor:
        """With ``fill`` in the rows that are left out. No gradient reaches those, whatever they hold."""
        return columns if self.values is None else torch.where(self.values > 0, columns, fill)

    def sum(self, columns: Tensor) -> Tensor:
        """(..., rows, d) -> (..., 1, d)."""
        return self.apply(columns).sum(-2, keepdim=True)

    def mean(self, columns: Tensor) -> Tensor:
        """(..., rows, d) -> (..., 1, d)."""
        if self.values is None:
            return columns.mean(-2, keepdim=True)
        return self.sum(columns) / self.total

    def centred(self, columns: Tensor) -> Tensor:
        """Less their means, and 0 in the rows that are left out."""
        return self.blank(columns - self.mean(columns))

    def moments(self, first: Tensor, second: Tensor) -> Tensor:
        """The mean outer product of the rows: (..., rows, a) and (..., rows, b) -> (..., a, b)."""
        return product(first.mT, self.apply(second)) / self.total

    def merged(self, columns: Tensor) -> Tensor:
        """Each row as its own stratum has it: (..., strata, rows, d) -> (..., 1, rows, d).

        One matrix over pairs of rows then serves all strata.
        """
        if self.values is None or self.values.ndim == 2:
            return columns
        return self.blank(columns, 0).sum(-3, keepdim=True)

    def same_stratum(self) -> Tensor:
        """Which pairs of rows share a stratum, for ``merged`` columns. The rows that are left out form one too."""
        assert self.values is not None
        if self.values.ndim == 2:
            return self.values.new_ones(1, 1, dtype=torch.bool)
        numbers = torch.arange(1, self.values.shape[-3] + 1, dtype=self.values.dtype, device=self.values.device)
        own = self.merged(numbers[:, None, None])
        return own == own.mT


def are_counts(weight: Tensor, max_mean: int = 16) -> Tensor:
    """Whether weights (..., rows, 1) are small whole numbers, which stand for repeated rows: (..., 1, 1).

    Larger whole numbers are survey weights. As counts, they would make a batch look like millions of rows.
    """
    are_whole = (weight == weight.floor()).all(-2, keepdim=True)
    return are_whole & (weight.sum(-2, keepdim=True) <= max_mean * (weight > 0).sum(-2, keepdim=True))


# Small matrices.


def identity_like(matrix: Tensor) -> Tensor:
    """With as many columns as the matrix, and its dtype and device."""
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def product(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second``."""
    if torch.compiler.is_compiling() and first.shape[-2] * second.shape[-2] * second.shape[-1] <= _MAX_FUSED_PRODUCTS:
        return (first.unsqueeze(-1) * second.unsqueeze(-3)).sum(-2)
    return first @ second


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """matrix⁻¹ right, for a positive definite matrix. Checking that it is so would only wait for the device."""
    if _is_unrolled(matrix):
        root = _unrolled_inverse_root(matrix)
        return product(root.mT, product(root, right))
    return torch.linalg.solve_ex(matrix, right).result


def inverse_root(matrix: Tensor) -> Tensor:
    """L⁻¹, for the lower triangular L with L Lᵀ = matrix."""
    if _is_unrolled(matrix):
        return _unrolled_inverse_root(matrix)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(matrix).L, identity_like(matrix), upper=False)


def log_pivots(matrix: Tensor) -> Tensor:
    """The logarithms of that L's diagonal, (..., d). They sum to ½ log det."""
    if not _is_unrolled(matrix):
        return torch.linalg.cholesky_ex(matrix).L.diagonal(dim1=-2, dim2=-1).log()
    pivots = []
    for _ in range(matrix.shape[-1]):
        pivots.append(matrix[..., 0, 0])
        matrix = _eliminated(matrix)
    return 0.5 * torch.stack(pivots, -1).log()


def _is_unrolled(matrix: Tensor) -> bool:
    return torch.compiler.is_compiling() and matrix.shape[-1] <= _MAX_UNROLLED


def _eliminated(rows: Tensor) -> Tensor:
    """One step of Gaussian elimination: what is left without the first row and column."""
    return rows[..., 1:, 1:] - rows[..., 1:, :1] * rows[..., :1, 1:] / rows[..., :1, :1]


def _unrolled_inverse_root(matrix: Tensor) -> Tensor:
    size = matrix.shape[-1]
    rows = torch.cat([matrix, identity_like(matrix).expand_as(matrix)], -1)
    found = []
    for _ in range(size):
        found.append(rows[..., 0, -size:] * rows[..., 0, :1].rsqrt())
        rows = _eliminated(rows)
    return torch.stack(found, -2)


# Conditions on the data, and torch.compile.


def known(flag: Flag) -> Flag:
    """True or False, if looking is free and all elements agree. Otherwise the tensor."""
    if isinstance(flag, bool) or not reads_are_free(flag):
        return flag
    if flag.numel() == 1:
        return bool(flag)
    if flag.all():
        return True
    return flag if flag.any() else False


def seen(value: Tensor) -> Any:
    """The one number of a tensor, if looking is free: Python compares it far faster. Otherwise the detached tensor."""
    if value.numel() == 1 and reads_are_free(value):
        return value.item()
    return value.detach()


def negated(flag: Flag) -> Flag:
    return not flag if isinstance(flag, bool) else ~flag


def is_finite(matrices: Tensor) -> Flag:
    """For each matrix in the last two axes: (..., 1, 1)."""
    if reads_are_free(matrices) and math.isfinite(matrices.sum()):
        return True
    return known(matrices.isfinite().flatten(-2).all(-1)[..., None, None])


def choose(flag: Flag, if_true: Any, if_false: Any, trailing: int = 0) -> Any:
    """``torch.where`` that costs nothing when the flag is known. The values have ``trailing`` more axes than it."""
    if isinstance(flag, bool):
        return if_true if flag else if_false
    return torch.where(flag.reshape(flag.shape + (1,) * trailing), if_true, if_false)


def at_least(value: Any, floor: float) -> Any:
    """Of a number or a tensor."""
    return value.clamp(min=floor) if isinstance(value, Tensor) else max(value, floor)


def is_compiling_for_cpu(tensor: Tensor) -> bool:
    """Then a custom operator may look at values: the compiler does not see inside it, and no device is waited for."""
    return torch.compiler.is_compiling() and tensor.is_cpu and not is_transformed()


def outside_graph(function: Function) -> Function:
    """The function, such that ``torch.compile`` breaks its graph to call it and does not trace it."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(function)
    return function


def while_tracing(function: Function) -> Function:
    """Have ``torch.compile`` call this function once as it traces, and leave it out of the graph.

    This is ``torch.compiler.assume_constant_result``, without the seconds that importing the compiler takes.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def argsort(values: Tensor) -> Tensor:
    """Along the last axis, with ties in any order. On a CPU, NumPy's is several times as fast as torch's."""
    if reads_are_free(values):
        return _numpy_argsort(values)
    if is_compiling_for_cpu(values):
        return torch.ops.depbench.argsort(values.detach())
    return values.argsort(-1)


def _numpy_argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(values.detach().contiguous().numpy().argsort(-1))


# The wrappers of ``torch.library.custom_op`` would take longer than the sort.
_LIBRARY = torch.library.Library("depbench", "FRAGMENT")
_LIBRARY.define("argsort(Tensor values) -> Tensor")
_LIBRARY.impl("argsort", _numpy_argsort, "CPU")


@torch.library.register_fake("depbench::argsort", lib=_LIBRARY)
def _argsort_shape(values: Tensor) -> Tensor:
    return values.new_empty(values.shape, dtype=torch.long)


def lasting() -> AbstractContextManager[object]:
    """For writing state: no gradients, and no inference mode, whose tensors could never be updated outside it."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return torch.no_grad()
    return _outside_inference()


@contextmanager
def _outside_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield
