"""The sums of distance covariance for single columns and labels, by sorting: differentiable, and of fixed shapes.

|x_i − x_j| is sign(x_i − x_j) (x_i − x_j), so a distance matrix times a vector is made of running sums over the sorted
rows. Tied rows have the sign 0, and so the gradient that ``abs`` gives them. One column takes O(n log n) steps, and
two take a factor of log n more.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from depbench.estimators.penalties.pairs import PairWeights, Sums
from depbench.estimators.penalties.tracing import argsort


class _Line(NamedTuple):
    """One side. ``values`` is (..., n, 1), or None for labels. ``ranks`` (..., n) counts the strictly smaller rows."""

    values: Tensor | None
    ranks: Tensor


def sorted_sums(first: Tensor, second: Tensor, weights: PairWeights, dtype: torch.dtype) -> Sums:
    """Of two sides (..., n), each of numbers or of integer labels. Unequal labels are 1 apart."""
    x = _line(first)
    y = _line(second)
    if x.values is None and y.values is not None:
        products, rows = sorted_sums(second, first, weights, dtype)
        return Sums(torch.stack([products[..., place] for place in (0, 2, 1)], -1), rows.flip(-2))
    vectors = weights.vectors(first.unsqueeze(-1).to(dtype))
    a = _distances_times(x, vectors)
    b = _distances_times(y, vectors)
    both = _products_times(x, y, vectors, a)
    return weights.sums_of_images([both, _squares_times(x, vectors, a), _squares_times(y, vectors, b)], a, b)


def _line(side: Tensor) -> _Line:
    keys = side.detach().contiguous()
    ranks = torch.searchsorted(keys.gather(-1, argsort(keys)), keys)
    ranks = ranks.clamp(max=keys.shape[-1] - 1)  # A NaN is placed past the end.
    return _Line(side.unsqueeze(-1) if side.is_floating_point() else None, ranks)


def _below_and_above(ranks: Tensor, vectors: Tensor, blocks: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
    """For each row i, the sums of ``vectors`` over the rows j of block ``asked[i]`` that rank below it, and above."""
    n = ranks.shape[-1]
    keys = blocks * n + ranks
    order = argsort(keys)
    running = pad(_rows_at(vectors, order).cumsum(-2), (0, 0, 1, 0))
    start = asked * n
    edges = torch.cat([start, start + ranks, start + ranks + 1, start + n], -1)
    places = torch.searchsorted(keys.gather(-1, order), edges)
    at_start, before, after, at_end = _rows_at(running, places).split(n, -2)
    return before - at_start, at_end - after


def _rows_at(vectors: Tensor, places: Tensor) -> Tensor:
    return vectors.gather(-2, places.unsqueeze(-1).expand(*places.shape, vectors.shape[-1]))


def _distances_times(line: _Line, vectors: Tensor, blocks: Tensor | None = None) -> Tensor:
    """A v, or its part from the pairs within each block."""
    if blocks is None:
        blocks = torch.zeros_like(line.ranks)
    if line.values is None:
        below, above = _below_and_above(line.ranks, vectors, blocks, blocks)
        return below + above
    below, above = _below_and_above(line.ranks, torch.cat([vectors, vectors * line.values], -1), blocks, blocks)
    plain, weighted = (below - above).chunk(2, -1)
    return line.values * plain - weighted


def _squares_times(line: _Line, vectors: Tensor, distances: Tensor) -> Tensor:
    """A² v, given A v."""
    if line.values is None:
        return distances
    x = line.values
    total, first, second = (part.sum(-2, keepdim=True) for part in (vectors, vectors * x, vectors * x.square()))
    return x.square() * total - 2 * x * first + second


def _products_times(x: _Line, y: _Line, vectors: Tensor, distances: Tensor) -> Tensor:
    """AB v, given A v."""
    if y.values is None:  # It is all of A, but for the pairs that share a label.
        return distances - _distances_times(x, vectors, blocks=y.ranks)
    # Each pair of rows is met once: at the highest bit in which their ranks in x differ.
    assert x.values is not None
    terms = torch.cat([vectors, vectors * x.values, vectors * y.values, vectors * x.values * y.values], -1)
    signed = torch.zeros_like(terms)
    blocks = x.ranks
    size = 1
    while size < x.ranks.shape[-1]:
        below, above = _below_and_above(y.ranks, terms, blocks, blocks ^ 1)
        signed = signed + (below - above) * (2 * (blocks & 1) - 1).unsqueeze(-1)
        blocks = blocks // 2
        size *= 2
    plain, by_x, by_y, by_both = signed.chunk(4, -1)
    return x.values * (y.values * plain - by_y) - y.values * by_x + by_both
