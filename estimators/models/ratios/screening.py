"""Which columns matter: in pairs across the sides, or as a product of several on one side.

These searches read all rows. They pass noise once in a thousand times, so what they add to a held-out score is
negligible.
"""

import itertools
import math
from typing import NamedTuple

import torch
from scipy.stats import chi2, norm
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.ratios.views import unit_scores
from depbench.estimators.transforms import ranks

_LEVEL = 1e-3
_SCREENED_ROWS = 10_000
# Multiplications that take a fraction of a second.
_WORK = 6e9
# A pair is tested on so many cosines of each rank, as far as the work and the rows allow.
_RESOLUTIONS = (1, 2, 4, 8, 16, 32)
_ROWS_PER_PRODUCT = 2
# Columns that correlate more than this hold too much in common for their information to add up.
_ALIKE = 0.35
# Products of up to four columns are tried, against so many functions of the other side. At most so many are kept.
_ORDERS = ((1, 1), (2, 1), (2, 2))
_SURFACE_COSINES = 8
_MOST_TARGETS = 8
_MOST_CELLS = 10**7
_MOST_INTERACTIONS = 4


class Pair(NamedTuple):
    """A column of x and one of y, and n times the chi-square that the screen saw between them."""

    x: int
    y: int
    excess: float


def dependent_pairs(x: Tensor, y: Tensor, random: Random) -> list[Pair]:
    """All pairs of columns whose cosines of ranks correlate beyond chance, the strongest first."""
    rows = random.permutation(len(x))[:_SCREENED_ROWS]
    pair_count = x.shape[1] * y.shape[1]
    affordable = min(_WORK / (pair_count * len(rows)), len(rows) / _ROWS_PER_PRODUCT)
    sizes = [size for size in _RESOLUTIONS if size**2 <= max(1, affordable)]
    products = _cosines(x[rows], sizes[-1], random).T @ _cosines(y[rows], sizes[-1], random)
    squares = products.square().view(x.shape[1], sizes[-1], y.shape[1], sizes[-1]) / len(rows)
    excess = squares.new_zeros(x.shape[1], y.shape[1])
    for size in sizes:
        statistics = squares[:, :size, :, :size].sum((1, 3))
        is_found = statistics > chi2.isf(_LEVEL / (pair_count * len(sizes)), size**2)
        excess = torch.maximum(excess, is_found * (statistics - size**2))
    places = excess.nonzero()
    strengths = excess[excess > 0]
    order = strengths.argsort(descending=True, stable=True)
    return list(map(Pair, *places[order].T.tolist(), strengths[order].tolist()))


def _cosines(columns: Tensor, count: int, random: Random) -> Tensor:
    """Orthonormal functions, (n, columns × count). Ties are broken at random, which keeps them so."""
    angles = math.pi * (torch.arange(len(columns)) + 0.5) / len(columns)
    table = math.sqrt(2) * torch.cos(angles[:, None] * torch.arange(1, count + 1))
    return table.float()[ranks(columns, random)].flatten(1)


def separate_pairs(pairs: list[Pair], x: Tensor, y: Tensor, most: int) -> list[Pair]:
    """The strongest pairs that share no column, nor one that is alike."""
    x_alike = _alike(x)
    y_alike = _alike(y)
    kept: list[Pair] = []
    for pair in pairs:
        if not any(x_alike[pair.x][other.x] or y_alike[pair.y][other.y] for other in kept):
            kept.append(pair)
        if len(kept) == most:
            break
    return kept


def _alike(columns: Tensor) -> list[list[bool]]:
    unit = torch.nn.functional.normalize(columns, dim=0)
    return ((unit.T @ unit).abs() > _ALIKE).tolist()


def interactions(columns: Tensor, other: Tensor, random: Random) -> dict[tuple[int, ...], float]:
    """Sets of two to four columns that go with a column of ``other`` together, each with its excess."""
    rows = random.permutation(len(columns))[:_SCREENED_ROWS]
    factors = unit_scores(columns[rows].tanh())
    targets = _unexplained(other[rows, :_MOST_TARGETS], factors)
    width = columns.shape[1]
    found: list[tuple[float, tuple[int, ...]]] = []
    for first, second in _ORDERS:
        counts = [math.comb(width, first), math.comb(width, second)]
        work = math.prod(counts) * targets.numel()
        is_affordable = work <= _WORK and max(counts) * max(len(rows), min(counts)) <= _MOST_CELLS
        if width >= first + second and is_affordable:
            found += _products_that_matter(factors, targets, first, second)
    found += _surfaces_that_matter(columns[rows], targets, random)
    strongest: dict[tuple[int, ...], float] = {}
    for score, places in sorted(found, reverse=True):
        strongest.setdefault(places, score)
    return dict(itertools.islice(strongest.items(), _MOST_INTERACTIONS))


def _surfaces_that_matter(columns: Tensor, targets: Tensor, random: Random) -> list[tuple[float, tuple[int, ...]]]:
    """Pairs of columns whose products of cosines go with a target, as where a label forms a board on them."""
    width = columns.shape[1]
    count = min(_SURFACE_COSINES, int(math.sqrt(_WORK / (width**2 * targets.numel()))))
    if width < 2 or count < 2 or _ROWS_PER_PRODUCT * count**2 > len(columns):
        return []
    waves = _cosines(columns, count, random)
    spreads = (waves.square().T @ waves.square()).clamp(min=1)
    limit = chi2.isf(_LEVEL / (math.comb(width, 2) * targets.shape[1]), count**2)
    found: list[tuple[float, tuple[int, ...]]] = []
    for target in targets.T:
        squares = (waves.T @ (waves * target[:, None])).square() / spreads
        statistics = squares.view(width, count, width, count).sum((1, 3)).triu(1)
        best = float(statistics.max())
        if best > limit:
            found.append((best - count**2, divmod(int(statistics.argmax()), width)))
    return found


def _unexplained(targets: Tensor, factors: Tensor) -> Tensor:
    """Less their regression on the single columns, which would otherwise show in every product of related ones."""
    if 2 * factors.shape[1] < len(factors):
        targets = targets - factors @ torch.linalg.lstsq(factors, targets, driver="gelsd").solution
    return unit_scores(targets)


def _products_that_matter(
    factors: Tensor, targets: Tensor, first: int, second: int
) -> list[tuple[float, tuple[int, ...]]]:
    """All products of ``first`` columns with ``second`` more, as one matrix product for each target."""
    left_sets = torch.tensor(list(itertools.combinations(range(factors.shape[1]), first)))
    right_sets = torch.tensor(list(itertools.combinations(range(factors.shape[1]), second)))
    left = factors[:, left_sets].prod(2)
    right = factors[:, right_sets].prod(2)
    is_ordered = left_sets[:, -1:] < right_sets[:, 0]  # Each set once, and no column twice.
    spreads = (left.square().T @ right.square()).sqrt().clamp(min=1)
    limit = norm.isf(_LEVEL / (2 * int(is_ordered.sum()) * targets.shape[1]))
    found = []
    for target in targets.T:
        scores = (left.T @ (right * target[:, None])).abs() / spreads * is_ordered
        best, places = scores.flatten().topk(min(_MOST_INTERACTIONS, scores.numel()))
        for score, place in zip(best.tolist(), places.tolist(), strict=True):
            row, column = divmod(place, len(right_sets))
            if score > limit:
                found.append((score**2, (*left_sets[row].tolist(), *right_sets[column].tolist())))
    return found
