"""The centred product of two symmetric matrices over pairs of weighted rows: HSIC and distance covariance.

Both matrices have a zero diagonal, as distances do, and as one less a kernel does. With r and s their weighted row
sums, the statistic is Σ_ij c_ij A_ij B_ij − Σ_i d_i r_i s_i + e (Σ w r)(Σ w s). The V-statistic takes all tuples of
rows, so a whole weight is as repeated rows. The U-statistic takes tuples of distinct rows, each by the product of
their weights, so it has a mean of 0 under independence whatever the weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from depbench.core.devices import is_transformed
from depbench.estimators.penalties.ops import RowWeights

# From a slice of rows and one of columns to that block of a matrix. A block on the diagonal gets one slice twice.
Tile = Callable[[slice, slice], Tensor]

# Four rows drawn by weight must be distinct this often. Otherwise the U-statistic is all rounding, and reads 0.
_MIN_DISTINCT = 1e-4


class Sums(NamedTuple):
    """Of the matrices A and B."""

    products: Tensor  # (..., 3): the sums over pairs of AB, A² and B²
    rows: Tensor  # (..., 2, n): the weighted row sums of A and of B


class PairWeights(NamedTuple):
    """The coefficients of the statistic, with c = pair · left rightᵀ.

    Attributes:
        left, right: (..., n, 1 or 2). The first column of ``right`` holds the rows' weights. None if they are equal.
        pair, row, grand: c's factor, d and e: numbers, or tensors (..., 1), (..., 1, n) and (..., 1).
    """

    left: Tensor | None
    right: Tensor | None
    pair: Any
    row: Any
    grand: Any

    @classmethod
    def of(cls, weights: RowWeights, unbiased: bool) -> "PairWeights":
        n = weights.total
        if weights.values is None and unbiased:
            pair = 1 / (n * (n - 3))
            return cls(None, None, pair, 2 * pair / (n - 2), pair / ((n - 1) * (n - 2)))
        if weights.values is None:
            return cls(None, None, 1 / n**2, 2 / n**3, 1 / n**4)
        shares = weights.values / n
        if not unbiased:
            return cls(shares, shares, 1.0, 2 * shares.mT, 1.0)
        return cls._of_distinct_rows(shares, weights)

    @classmethod
    def _of_distinct_rows(cls, shares: Tensor, weights: RowWeights) -> "PairWeights":
        squares = shares.square()
        second = squares.sum(-2, keepdim=True)
        third = (squares * shares).sum(-2, keepdim=True)
        fourth = squares.square().sum(-2, keepdim=True)
        # The chances that two, three and four draws are distinct rows, by Newton's identities.
        twos = 1 - second
        threes = 1 - 3 * second + 2 * third
        fours = 1 - 6 * second + 3 * second.square() + 8 * third - 6 * fourth
        by_two, by_three, by_four = (
            torch.where(fours > _MIN_DISTINCT, 1 / chance, 0.0) for chance in (twos, threes, fours)
        )
        plain = shares * by_two + squares * by_three
        squared = shares * by_three + 2 * squares * by_four
        row = (2 * shares * by_three + 4 * squares * by_four).mT
        if weights.is_mask:  # Then the squares are the shares over n.
            return cls(plain + squared / weights.total, shares, 1.0, row, by_four[..., 0])
        return cls(torch.cat([plain, squared], -1), torch.cat([shares, squares], -1), 1.0, row, by_four[..., 0])

    def vectors(self, like: Tensor) -> Tensor:
        """What ``sums_of_images`` needs each matrix multiplied by. ``like`` is (..., n, any)."""
        return torch.ones_like(like[..., :1]) if self.right is None else self.right

    def sums_of_images(self, products: list[Tensor], first: Tensor, second: Tensor) -> Sums:
        """From AB, A² and B², and A and B, each times ``vectors``: for matrices that are never written out."""
        images = torch.stack(products, -3)
        if self.left is not None:
            images = images * self.left.unsqueeze(-3)
        return Sums(images.sum((-2, -1)), torch.stack([first[..., 0], second[..., 0]], -2))

    def covariances(self, sums: Sums) -> Tensor:
        """The statistic of A with B, of A with itself and of B with itself, (..., 3); or only the first, (..., 1)."""
        first, second = sums.rows.split(1, -2)
        if sums.products.shape[-1] == 3:
            first, second = (torch.cat(parts, -2) for parts in ([first, first, second], [second, first, second]))
        by_rows = (first * second * self.row).sum(-1)
        by_totals = self._total(first) * self._total(second) * self.grand
        return sums.products * self.pair - by_rows + by_totals

    def _total(self, row_sums: Tensor) -> Tensor:
        return row_sums.sum(-1) if self.right is None else (row_sums * self.right[..., :1].mT).sum(-1)


def tiled_sums(first: Tile, second: Tile, rows: int, size: int, weights: PairWeights, squares: bool = True) -> Sums:
    """From square tiles of the upper triangle. Differentiable, and neither pass holds more than one tile.

    Args:
        first, second: The tiles of A and B. One matrix, of ``RowWeights.merged`` rows, may serve all strata.
        rows: n.
        size: The variable of a tile.
        weights: Of the pairs.
        squares: With False, only the first of the three products is made.
    """

    def tile_sums(down: slice, across: slice) -> tuple[Tensor, ...]:
        """The products, the row sums and, off the diagonal, the column sums."""
        a = first(down, across)
        b = second(down, across)
        factors = [(a, b), (a, a), (b, b)] if squares else [(a, b)]
        products = torch.stack([_pair_sum(*pair, weights, down, across) for pair in factors], -1)
        row_sums = torch.stack([_row_sums(tile, weights, across) for tile in (a, b)], -2)
        if down is across:
            return products, row_sums
        return 2 * products, row_sums, torch.stack([_row_sums(tile.mT, weights, down) for tile in (a, b)], -2)

    if rows <= size:
        everything = slice(None)
        return Sums(*tile_sums(everything, everything))
    parts = [slice(start, start + size) for start in range(0, rows, size)]
    products = []
    row_sums: list[Any] = [0] * len(parts)
    for top, down in enumerate(parts):
        for left in range(top, len(parts)):
            found = recomputed(tile_sums, down, parts[left])
            products.append(found[0])
            row_sums[top] = row_sums[top] + found[1]
            if left != top:
                row_sums[left] = row_sums[left] + found[2]
    return Sums(torch.stack(products).sum(0), torch.cat(row_sums, -1))


def differ(labels: Tensor, rows: slice | Tensor, columns: slice | Tensor, dtype: torch.dtype) -> Tensor:
    """That block of the matrix that is 1 where two rows' labels (..., n) differ, and 0 where they agree."""
    if torch.compiler.is_compiling():  # Then they are declared, so small. Floats compare in half the vector lanes.
        labels = labels.to(dtype)
    return (labels[..., rows, None] != labels[..., None, columns]).to(dtype)


def without_diagonal(tile: Tensor) -> Tensor:
    """A square tile with zeros on its diagonal."""
    zeros = tile.new_zeros(()).expand(tile.shape[:-1])
    return tile.diagonal_scatter(zeros, dim1=-2, dim2=-1)


def recomputed(work: Callable[..., Any], *arguments: Any) -> Any:
    """``work(*arguments)``, whose intermediate tensors the backward pass makes again."""
    if not torch.is_grad_enabled() or is_transformed():  # torch.func does not support checkpoints.
        return work(*arguments)
    return checkpoint(work, *arguments, use_reentrant=False, preserve_rng_state=False)


def _pair_sum(a: Tensor, b: Tensor, weights: PairWeights, down: slice, across: slice) -> Tensor:
    if weights.left is not None and weights.right is not None:
        return (weights.left[..., down, :] * _times(a * b, weights.right[..., across, :])).sum((-2, -1))
    if a.ndim == 2:
        return a.flatten() @ b.flatten()  # One pass, and no third matrix.
    return (a * b).sum((-2, -1))


def _row_sums(tile: Tensor, weights: PairWeights, across: slice) -> Tensor:
    if weights.right is None:
        return tile.sum(-1)
    return _times(tile, weights.right[..., across, :1])[..., 0]


def _times(tile: Tensor, vectors: Tensor) -> Tensor:
    """Unlike ``@``, einsum does not copy a tile that serves several strata."""
    return torch.einsum("...ij,...jm->...im", tile, vectors)
