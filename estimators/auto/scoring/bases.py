"""Orthonormal functions of each column, ordered from coarse to fine."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.ranks import mid_ranks

# How many functions of a number each resolution uses.
RESOLUTIONS = (1, 2, 4, 8, 16, 32, 64)
# Scores end at the normal quantiles of this share, so that no row has much weight and p-values hold far out.
_TRIMMED_SHARE = 0.03
# A function is dropped if the coarser ones leave less than this share of its variance.
_LEAST_NEW_SHARE = 0.1
# Below this variance a function is constant but for rounding.
_ROUNDING_VARIANCE = 1e-10
# Labels with fewer rows say next to nothing one by one, and are pooled.
_LEAST_LABEL_ROWS = 3
# Ranks are rounded to this many steps, far finer than any function.
_TABLE_STEPS = 2**14
# The shortfall is Σ share³ / 12 over the values. This much comes of a thousand values that are equally common.
_HARMLESS_TIES = 1e-7


@dataclass(frozen=True)
class Basis:
    """Centred functions of several columns, orthonormal within each column. A dropped function is all zeros.

    Attributes:
        values: (columns, rows, functions), float32, with mean square 1 over the rows that are present.
        ends: For each resolution, how many of the leading functions it uses.
        is_live: (columns, functions), False for a dropped one.
        sizes: (columns, resolutions), how many live functions each resolution uses.
        unevenness: (columns, resolutions), the variance over rows of their sum of squares. Rare values raise it.
        present: (columns, rows), or None if no value is missing. The functions are 0 on missing rows.
    """

    values: Tensor
    ends: tuple[int, ...]
    is_live: Tensor
    sizes: Tensor
    unevenness: Tensor
    present: Tensor | None = None

    @classmethod
    def of(cls, values: Tensor, ends: tuple[int, ...], present: Tensor | None = None) -> "Basis":
        squares = values.square()
        used = used_functions(ends, values)
        is_live = squares.sum(1) > 0
        sizes = is_live.to(values.dtype) @ used.T
        unevenness = (squares @ used.T).var(1, correction=0)
        return cls(values, ends, is_live, sizes.double(), unevenness.double(), present)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def rows(self) -> int:
        return self.values.shape[1]


def used_functions(ends: tuple[int, ...], like: Tensor) -> Tensor:
    """Which functions each resolution uses, as zeros and ones of shape (resolutions, functions)."""
    positions = torch.arange(ends[-1], device=like.device)
    return (positions < torch.tensor(ends, device=like.device)[:, None]).to(like.dtype)


def nested_ends(count: int) -> tuple[int, ...]:
    """The ``ends`` of a number that has ``count`` functions."""
    return tuple(min(resolution, count) for resolution in RESOLUTIONS)


def bounded_scores(ranks: Tensor) -> Tensor:
    """Normal scores without their tails: Φ⁻¹(a + (1 − 2a) u) for ranks u."""
    return torch.special.ndtri(_TRIMMED_SHARE + (1 - 2 * _TRIMMED_SHARE) * ranks)


def number_basis(columns: Tensor, count: int) -> Basis:
    """The functions of numbers (columns, rows): the bounded score, its square, then cos(kπu) of the rank u."""
    steps = min(columns.shape[1], _TABLE_STEPS)
    ranks = mid_ranks(columns)
    table = _function_table(steps, count, columns.device)
    places = (2 * steps * ranks).round().nan_to_num(len(table) - 1).long()
    ends = nested_ends(count)
    if not _are_untied(ranks):
        return _tied_basis(places, table, ends, presence(columns))
    # Every column then holds the table's own values, which are orthonormal already.
    values = torch.nn.functional.embedding(places, table)
    one = Basis.of(table[None, 1:-1:2], ends)
    is_live, sizes, unevenness = (part.expand(len(values), -1) for part in (one.is_live, one.sizes, one.unevenness))
    return Basis(values, ends, is_live, sizes, unevenness, presence(columns))


def _are_untied(ranks: Tensor) -> bool:
    """Whether each column has enough values, and no ties that matter: they lower the mean square of the ranks."""
    rows = ranks.isnan().logical_not().sum(1).double()
    shortfall = 1 / 3 - 1 / (12 * rows.square()) - ranks.square().nanmean(1)
    return bool((shortfall < _HARMLESS_TIES).all() and 2 * rows.min() > ranks.shape[1])


def _tied_basis(places: Tensor, table: Tensor, ends: tuple[int, ...], present: Tensor | None) -> Basis:
    """Orthonormalised on the distinct values, which may be far fewer than the rows. ``places`` point into the table."""
    columns = len(places)
    counts = table.new_zeros(columns, len(table)).scatter_add_(1, places, table.new_ones(places.shape))
    counts[:, -1] = 0
    # Each value that occurs gets a slot from 1 on. Slot 0, which has no weight, takes the rest and the missing.
    slots = (counts > 0).cumsum(1) * (counts > 0)
    width = int(slots.max()) + 1
    every_place = torch.arange(len(table), device=places.device).expand_as(slots)
    slot_places = slots.new_zeros(columns, width).scatter_(1, slots, every_place)
    shares = counts.new_zeros(columns, width).scatter_(1, slots, counts) / counts.sum(1, keepdim=True).clamp(min=1)

    levels = table[slot_places].double()
    weights = shares[:, :, None].double()
    levels = (levels - weights.mT @ levels) * (weights > 0)
    levels = (levels @ _gram_schmidt(levels.mT @ (weights * levels), _ROUNDING_VARIANCE)).float()

    used = used_functions(ends, levels)
    is_live = levels.any(1)
    sizes = is_live.double() @ used.T.double()
    unevenness = (weights * ((levels.square() @ used.T) - sizes[:, None]).square()).sum(1)
    offsets = width * torch.arange(columns, device=places.device)[:, None]
    values = torch.nn.functional.embedding(slots.gather(1, places) + offsets, levels.flatten(0, 1))
    return Basis(values, ends, is_live, sizes, unevenness, present)


@lru_cache(maxsize=4)
def _function_table(rows: int, count: int, device: torch.device) -> Tensor:
    """The functions at the ranks j / (2 rows), made orthonormal over odd j, and last zeros for a missing value."""
    ranks = torch.linspace(0, 1, 2 * rows + 1, dtype=torch.float64, device=device)
    table = (math.pi * ranks[:, None] * torch.arange(count + 1, device=device)).cos()
    scores = bounded_scores(ranks)
    table[:, 1:3] = torch.stack([scores, scores.square()], 1)[:, :count]
    untied = table[1::2]
    factor = torch.linalg.cholesky(untied.T @ untied / rows, upper=True)
    functions = torch.linalg.solve_triangular(factor, table, upper=True, left=False)[:, 1:]
    return torch.nn.functional.pad(functions.float(), (0, 0, 0, 1)).contiguous()


def label_basis(columns: Tensor, most: int, random: Random) -> Basis:
    """Contrasts between the labels of each column (columns, rows): all of them, or ``most`` random ones."""
    contrasts = [_contrasts(column, most, random) for column in columns]
    count = max(1, *(each.shape[1] for each in contrasts))
    padded = [torch.nn.functional.pad(each, (0, count - each.shape[1])) for each in contrasts]
    return Basis.of(torch.stack(padded), (count,) * len(RESOLUTIONS), presence(columns))


def _contrasts(column: Tensor, most: int, random: Random) -> Tensor:
    """Each contrast involves every label, so that no product of two of them rests on one cell of the table."""
    present = ~column.isnan()
    _, codes, counts = column[present].unique(return_inverse=True, return_counts=True)
    pooled = codes.masked_fill(counts[codes] < _LEAST_LABEL_ROWS, -1)
    _, codes, counts = pooled.unique(return_inverse=True, return_counts=True)
    count = max(0, min(most, len(counts) - 1))
    root_shares = (counts.double() / len(codes)).sqrt()[:, None]
    directions = torch.cat([root_shares, random.normal(len(counts), count).double()], 1)
    table = torch.linalg.qr(directions).Q[:, 1:] / root_shares
    values = torch.zeros(len(column), count, dtype=torch.float32, device=column.device)
    values[present] = table.float()[codes]
    return values


def presence(columns: Tensor) -> Tensor | None:
    """Which values are present, or None if all are."""
    present = ~columns.isnan()
    return None if present.all() else present


def orthonormalised(values: Tensor, present: Tensor | None, least_variance: float) -> Tensor:
    """Centred functions (columns, rows, functions) made orthonormal within each column."""
    gram = (values.mT @ values).double()
    gram /= values.shape[1] if present is None else present.sum(1).clamp(min=1)[:, None, None]
    return values @ _gram_schmidt(gram, least_variance).to(values.dtype)


def _gram_schmidt(gram: Tensor, least_variance: float) -> Tensor:
    """The triangular matrices that orthonormalise functions with these covariances, dropping any that adds little."""
    columns, count, _ = gram.shape
    needed = (_LEAST_NEW_SHARE * gram.diagonal(dim1=1, dim2=2)).clamp(min=least_variance)
    factor, failures = torch.linalg.cholesky_ex(gram, upper=True)
    identity = torch.eye(count, dtype=gram.dtype, device=gram.device)
    if not failures.any() and (factor.diagonal(dim1=1, dim2=2).square() > needed).all():
        return torch.linalg.solve_triangular(factor, identity, upper=True)
    mixing = identity.repeat(columns, 1, 1)
    for index in range(count):
        variance = gram[:, index, index]
        scale = torch.where(variance > needed[:, index], variance.rsqrt(), 0.0)[:, None]
        overlaps = gram[:, index] * scale
        direction = mixing[:, :, index] * scale
        gram = gram.baddbmm(overlaps[:, :, None], overlaps[:, None, :], alpha=-1)
        mixing[:, :, index] = direction
        mixing[:, :, index + 1 :] -= direction[:, :, None] * overlaps[:, None, index + 1 :]
    return mixing
