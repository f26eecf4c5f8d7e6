"""Products and factorisations of small matrices, with leading axes.

In a compiled graph, each call into BLAS or LAPACK costs more than all the arithmetic of a small matrix. There they are
written as elementwise steps, which the compiler fuses with their neighbours.
"""

import torch
from torch import Tensor

_MOST_UNROLLED = 10  # Rows of a factorised matrix. Each is a step for the compiler.
_MOST_FUSED_PRODUCTS = 2**15  # Multiplications in one matrix product.


def identity_like(matrix: Tensor) -> Tensor:
    """With as many columns as the matrix, and its dtype and device."""
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def product(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second``."""
    if torch.compiler.is_compiling() and first.shape[-2] * second.shape[-2] * second.shape[-1] <= _MOST_FUSED_PRODUCTS:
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
    return torch.compiler.is_compiling() and matrix.shape[-1] <= _MOST_UNROLLED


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
