"""Distance correlation as a training penalty.

dCov² is the centred product of the two variables' distance matrices (see ``pairs``), and dCor² divides it by the root
of their distance variances.

For single columns and labels, the sums over pairs come from sorting. |x_i − x_j| is sign(x_i − x_j) (x_i − x_j), so a
distance matrix times a vector is made of running sums over the sorted rows. Tied rows have the sign 0, and so the
gradient that ``abs`` gives them. One column takes O(n log n) steps, and two take a factor of log n more.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from depbench.core.options import check_flag
from depbench.estimators.dcor.distances import Metric, correlation_of
from depbench.estimators.penalties.ops import argsort
from depbench.estimators.penalties.pairs import PairWeights, Sums, tiled_sums
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty

_CPU_TILE = 1024
_DEVICE_TILE = 4096
# Sorting beats all pairs from so many of them, over a whole stack: against labels, and for two columns.
_SORTED_FROM = 450**2
_TWICE_SORTED_FROM = 1000**2
_ROUNDING_IN_EPS = 100  # A distance variance below this, relative to the mean squared distance, is none.


class DcorPenalty(Penalty):
    """dCor² of the batch's standardised columns: the root has no finite gradient at independence. It has no model.

    Args:
        unbiased: As for ``estimate("dcor")``.

    Example:
        >>> import torch, depbench
        >>> code = torch.linspace(-1, 1, 100)
        >>> round(float(depbench.penalty("dcor")(code, code.square())), 2)
        0.22
    """

    has_fixed_shapes = True
    _min_visible_variance = 0.03
    is_isotropic = True

    def __init__(self, unbiased: bool = True, strata: str = "frequency") -> None:
        super().__init__(strata)
        check_flag("unbiased", unbiased)
        self.unbiased = unbiased

    def score_strata(self, strata: Strata) -> Tensor:
        weights = PairWeights.of(strata.weights, self.unbiased)
        sums = _by_sorting(strata, weights) if _sorts(strata) else _by_tiles(strata, weights)
        return correlation_of(sums, weights, _ROUNDING_IN_EPS * torch.finfo(strata.dtype).eps)


def _sorts(strata: Strata) -> bool:
    widths = [variable.shape[-1] for variable in (strata.code, strata.s) if variable.is_floating_point()]
    if any(width > 1 for width in widths):
        return False
    models = strata.code.shape[0] if strata.code.ndim == 4 else 1
    return models * strata.rows**2 >= (_TWICE_SORTED_FROM if len(widths) == 2 else _SORTED_FROM)


def _by_sorting(strata: Strata, weights: PairWeights) -> Sums:
    def line(variable: Tensor) -> Tensor:
        return strata.standardized(variable)[..., 0] if variable.is_floating_point() else strata.codes(variable)

    return sorted_sums(line(strata.code), line(strata.s), weights, strata.dtype)


def _by_tiles(strata: Strata, weights: PairWeights) -> Sums:
    def metric(variable: Tensor) -> Metric:
        if variable.is_floating_point():
            return Metric(strata.weights.merged(strata.standardized(variable)))
        labels = strata.codes(strata.weights.merged(variable))
        return Metric(labels.new_empty(*labels.shape, 0, dtype=strata.dtype), labels)

    size = _CPU_TILE if strata.code.is_cpu else _DEVICE_TILE
    return tiled_sums(metric(strata.code).tile, metric(strata.s).tile, strata.rows, size, weights)


class _Line(NamedTuple):
    """One variable. ``values`` is (..., n, 1), or None for labels. ``ranks`` (..., n) counts strictly smaller rows."""

    values: Tensor | None
    ranks: Tensor


def sorted_sums(first: Tensor, second: Tensor, weights: PairWeights, dtype: torch.dtype) -> Sums:
    """Of two variables (..., n), each of numbers or of integer labels. Unequal labels are 1 apart."""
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


def _line(variable: Tensor) -> _Line:
    keys = variable.detach().contiguous()
    ranks = torch.searchsorted(keys.gather(-1, argsort(keys)), keys)
    ranks = ranks.clamp(max=keys.shape[-1] - 1)  # A NaN is placed past the end.
    return _Line(variable.unsqueeze(-1) if variable.is_floating_point() else None, ranks)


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
