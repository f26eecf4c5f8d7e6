"""Screening: a quick look at both variables, which tells the costly base models where to spend their time.

It asks three things of the views:

1. Which pairs of columns, one of x and one of y, depend on each other? Cosines of their ranks then correlate.
2. Which sets of two to four columns of one variable matter only together, as in a parity or a board?
3. Which views suit a Gaussian best?

The searches in 1 and 2 read held-out rows too. They pass noise once in a thousand times, so what they add to a held-out
score is negligible.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import chi2, norm
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.estimate.ensemble import BaseModel, Product, race_folds
from depbench.estimators.auto.estimate.views import View, centred_scores, views
from depbench.estimators.models.features import rank_cosines
from depbench.estimators.models.gaussian import LowRankGaussian
from depbench.estimators.models.validation import Fold, Folds
from depbench.estimators.preprocessing import z_scores

# Each search is a test at this level, corrected for all that it tries.
_LEVEL = 1e-3
# Multiplications that take a fraction of a second, and the numbers that a table of products may hold.
_WORK = 6e9
_MAX_CELLS = 10**7
# A test on products of cosines needs so many rows for each.
_ROWS_PER_PRODUCT = 2
_MAX_INTERACTIONS = 4


class Views(NamedTuple):
    """A view of each variable."""

    x: View
    y: View

    @property
    def name(self) -> str:
        """As in "columns", or "sources and columns"."""
        return " and ".join(dict.fromkeys([self.x.name, self.y.name]))


class Pair(NamedTuple):
    """A column of x and one of y, and by how much their test statistic exceeds its mean under independence."""

    x: int
    y: int
    excess: float


class PairSearch(NamedTuple):
    """All dependent ``pairs`` of the views' columns, and the ``separate`` ones, which are unrelated to each other."""

    views: Views
    pairs: list[Pair]
    separate: list[Pair]

    @property
    def strength(self) -> float:
        return sum(pair.excess for pair in self.separate)


class Interaction(NamedTuple):
    """Columns of one variable that matter together, and the excess of their test statistic."""

    excess: float
    columns: tuple[int, ...]


class GaussianFit(NamedTuple):
    """The Gaussian of two ``views``: each fold's, the base model that they make, and its bound in the race."""

    views: Views
    of_fold: Callable[[Fold], LowRankGaussian]
    model: BaseModel
    bound: float

    @classmethod
    def of(cls, both: Views, folds: Folds) -> "GaussianFit":
        of_fold = cache(lambda fold: LowRankGaussian.fit(both.x.inputs, both.y.inputs, fold.train))
        model = BaseModel.by_fold(f"Gaussian on {both.name}", lambda fold: Product(*of_fold(fold).factors()))
        return cls(both, of_fold, model, model.held_out_bound(race_folds(folds)))

    def variates(self, fold: Fold, rank: int) -> tuple[Tensor, Tensor]:
        """The fold's leading canonical variates, whether or not they stand out from chance."""
        fit = self.of_fold(fold)
        if len(fit.correlations) < rank:
            fit = LowRankGaussian.fit(self.views.x.inputs, self.views.y.inputs, fold.train, rank)
        return fit.x[:, :rank], fit.y[:, :rank]


@dataclass(frozen=True)
class Screening:
    """Two variables and their folds, with what the screening found.

    Attributes:
        x_as_given: x before z was taken out of it, which a regression on both finds simpler.
        plain: The columns of both variables.
        compact: The same, but with the principal components of a variable that has some.
        search: The dependent pairs of columns, in the views where they show most.
        screened: Only the columns and products that matter, or None if that would change little.
        strongest_columns: The places of x's plain columns or, of many, of those that show most.
        gaussian: The best Gaussian.
    """

    x: Variable
    y: Variable
    x_as_given: Variable
    folds: Folds
    plain: Views
    compact: Views
    search: PairSearch
    screened: Views | None
    strongest_columns: list[int]
    gaussian: GaussianFit


def screen(x: Variable, y: Variable, x_as_given: Variable, folds: Folds, rows: Tensor, random: Random) -> Screening:
    """Screen two variables. The searches read ``rows``, which they take to be independent."""
    x_views = views(x, random)
    y_views = views(y, random)
    candidates = [Views(*both) for both in itertools.product(x_views, y_views)]
    plain = candidates[0]
    compact = Views(_compact(x_views), _compact(y_views))

    has_choices = min(len(x_views), len(y_views)) > 1
    searched = [both for both in candidates if not (has_choices and _is_costly_mix(both))]
    searches = [_search_pairs(both, rows, random) for both in searched]
    search = searches[_clearly_best([each.strength for each in searches])]

    screened = _screened_views(search, plain, rows, random)
    if screened is not None:
        candidates.append(screened)
    gaussians = [GaussianFit.of(both, folds) for both in _within_reach(candidates, folds.train_size)]
    gaussian = gaussians[_clearly_best([each.bound for each in gaussians])]
    strongest = _strongest_columns(search, plain.x)
    return Screening(x, y, x_as_given, folds, plain, compact, search, screened, strongest, gaussian)


def _within_reach(candidates: list[Views], rows: int, max_share: float = 0.6) -> list[Views]:
    """Those with few enough inputs for a Gaussian to see more than chance in so many rows; at least the narrowest."""
    widths = [both.x.inputs.shape[1] + both.y.inputs.shape[1] for both in candidates]
    limit = max(max_share * rows, min(widths))
    return [both for both, width in zip(candidates, widths, strict=True) if width <= limit]


def _strongest_columns(search: PairSearch, plain: View, max_width: int = 64, max_count: int = 24) -> list[int]:
    """All columns of a narrow view. Of a wide one the strongest, unless the dependence shows best in another view."""
    if plain.width <= max_width:
        return list(range(plain.width))
    if search.views.x is not plain:
        return []
    return list(dict.fromkeys(pair.x for pair in search.pairs))[:max_count]


def _compact(choices: list[View]) -> View:
    return next((view for view in choices if view.is_principal), choices[0])


def _is_costly_mix(both: Views, max_pairs: int = 400) -> bool:
    """Whether these are views of different kinds, with too many pairs of columns to be worth a search."""
    return both.x.name != both.y.name and both.x.width * both.y.width > max_pairs


def _clearly_best(scores: list[float], factor: float = 1.05, negligible: float = 0.01) -> int:
    """The place of the best score. The first, that of the plain columns, gives way only to a clearly higher one."""
    best = max(scores)
    return scores.index(best) if best > factor * max(scores[0], negligible) else 0


def _search_pairs(both: Views, rows: Tensor, random: Random) -> PairSearch:
    x = both.x.columns[rows]
    y = both.y.columns[rows]
    pairs = _dependent_pairs(x, y, random)
    return PairSearch(both, pairs, _separate_pairs(pairs, x, y))


def _dependent_pairs(x: Tensor, y: Tensor, random: Random, max_count: int = 2000) -> list[Pair]:
    """The pairs of columns whose cosines of ranks correlate beyond chance, the strongest first.

    Each pair is tested on 1, 2, 4 ... 32 cosines of each rank, as far as the work and the rows allow.
    """
    rows = len(x)
    pair_count = x.shape[1] * y.shape[1]
    per_column = _MAX_CELLS / max(x.numel(), y.numel())
    affordable = min(_WORK / (pair_count * rows), rows / _ROWS_PER_PRODUCT, per_column**2)
    sizes = [size for size in (1, 2, 4, 8, 16, 32) if size**2 <= max(1, affordable)]
    products = rank_cosines(x, sizes[-1], random).T @ rank_cosines(y, sizes[-1], random)
    squares = products.square().view(x.shape[1], sizes[-1], y.shape[1], sizes[-1]) / rows
    excess = squares.new_zeros(x.shape[1], y.shape[1])
    for size in sizes:
        statistics = squares[:, :size, :, :size].sum((1, 3))
        is_found = statistics > chi2.isf(_LEVEL / (pair_count * len(sizes)), size**2)
        excess = torch.maximum(excess, is_found * (statistics - size**2))
    places = excess.nonzero()
    strengths = excess[excess > 0]
    order = strengths.argsort(descending=True, stable=True)[:max_count]
    return list(map(Pair, *places[order].T.tolist(), strengths[order].tolist()))


def _separate_pairs(pairs: list[Pair], x: Tensor, y: Tensor, max_count: int = 12) -> list[Pair]:
    """The strongest pairs that share no column, nor one that is alike."""
    x_alike = _alike(x)
    y_alike = _alike(y)
    kept: list[Pair] = []
    for pair in pairs:
        if not any(x_alike[pair.x, other.x] or y_alike[pair.y, other.y] for other in kept):
            kept.append(pair)
        if len(kept) == max_count:
            break
    return kept


def _alike(columns: Tensor, correlation: float = 0.35, max_rows: int = 2000) -> np.ndarray:
    """Which columns hold too much in common for their information to add up."""
    unit = torch.nn.functional.normalize(columns[:max_rows], dim=0)
    return ((unit.T @ unit).abs() > correlation).numpy()


def _screened_views(search: PairSearch, plain: Views, rows: Tensor, random: Random) -> Views | None:
    """Each variable narrowed to the columns and products that matter. None if neither gets narrower."""

    def screened(view: View, singles: list[int], plain_view: View, other: View) -> View:
        found = _interactions(view.columns[rows], other.inputs[rows], random)
        if view is not plain_view:  # A product of plain columns may outdo all that this view shows.
            of_plain = _interactions(plain_view.columns[rows], other.inputs[rows], random)
            if of_plain and of_plain[0].excess > max([search.strength, *(each.excess for each in found)]):
                return _narrowed(plain_view, [], of_plain)
        return _narrowed(view, singles, found)

    x = screened(search.views.x, [pair.x for pair in search.pairs], plain.x, search.views.y)
    y = screened(search.views.y, [pair.y for pair in search.pairs], plain.y, search.views.x)
    return None if (x, y) == search.views else Views(x, y)


def _narrowed(
    view: View,
    singles: list[int],
    interactions: list[Interaction],
    min_width: int = 5,
    max_kept: int = 8,
    max_share: float = 0.7,
) -> View:
    """These columns of a view, and these products of them.

    The view stays as it is if it has under ``min_width`` columns, or if over ``max_share`` of them would be kept: the
    models then find their own way.
    """
    involved = [place for each in interactions for place in each.columns]
    chosen = sorted(list(dict.fromkeys(involved + singles))[:max_kept])
    if not chosen or view.width < min_width or len(chosen) > max_share * view.width:
        return view
    count = view.numbers.shape[1]
    numbers = [view.columns[:, list(each.columns)].prod(1, keepdim=True) for each in interactions]
    numbers.append(view.numbers[:, [place for place in chosen if place < count]])
    codes = view.codes[:, [place - count for place in chosen if place >= count]]
    return View(f"screened {view.name}", centred_scores(torch.cat(numbers, 1)), codes)


def _interactions(columns: Tensor, other: Tensor, random: Random, max_targets: int = 8) -> list[Interaction]:
    """Sets of two to four columns that together go with one of the first columns of ``other``, the strongest first."""
    factors = z_scores(columns.tanh())
    targets = _unexplained(other[:, :max_targets], factors)
    products = [_products(factors, targets, first, second) for first, second in ((1, 1), (2, 1), (2, 2))]
    found = itertools.chain(_boards(columns, targets, random), *products)
    strongest: dict[tuple[int, ...], Interaction] = {}
    for each in sorted(found, reverse=True):
        strongest.setdefault(each.columns, each)
    return list(strongest.values())[:_MAX_INTERACTIONS]


def _unexplained(targets: Tensor, factors: Tensor) -> Tensor:
    """Less their regression on the single columns, which would otherwise show in every product of related ones."""
    if 2 * factors.shape[1] < len(factors):
        targets = targets - factors @ torch.linalg.lstsq(factors, targets, driver="gelsd").solution
    return z_scores(targets)


def _boards(columns: Tensor, targets: Tensor, random: Random, max_cosines: int = 8) -> list[Interaction]:
    """Pairs of columns whose products of cosines go with a target, as where a category forms a board on them."""
    width = columns.shape[1]
    count = min(max_cosines, int(math.sqrt(_WORK / (width**2 * (targets.numel() + 2 * len(columns))))))
    if width < 2 or count < 2 or _ROWS_PER_PRODUCT * count**2 > len(columns):
        return []
    waves = rank_cosines(columns, count, random)
    spreads = (waves.square().T @ waves.square()).clamp(min=1)
    limit = chi2.isf(_LEVEL / (math.comb(width, 2) * targets.shape[1]), count**2)
    found = []
    for target in targets.T:
        squares = (waves.T @ (waves * target[:, None])).square() / spreads
        statistics = squares.view(width, count, width, count).sum((1, 3)).triu(1)
        best = float(statistics.max())
        if best > limit:
            found.append(Interaction(best - count**2, divmod(int(statistics.argmax()), width)))
    return found


def _products(factors: Tensor, targets: Tensor, first: int, second: int) -> list[Interaction]:
    """Products of ``first`` columns with ``second`` more that go with a target: one matrix product for each target."""
    rows, width = factors.shape
    fewer, more = sorted([math.comb(width, first), math.comb(width, second)])
    is_affordable = fewer * more * targets.numel() <= _WORK and more * max(rows, fewer) <= _MAX_CELLS
    if width < first + second or not is_affordable:
        return []
    left_sets = torch.tensor(list(itertools.combinations(range(width), first)))
    right_sets = torch.tensor(list(itertools.combinations(range(width), second)))
    left = factors[:, left_sets].prod(2)
    right = factors[:, right_sets].prod(2)
    is_ordered = left_sets[:, -1:] < right_sets[:, 0]  # Each set once, and no column twice.
    spreads = (left.square().T @ right.square()).sqrt().clamp(min=1)
    limit = norm.isf(_LEVEL / (2 * int(is_ordered.sum()) * targets.shape[1]))
    found = []
    for target in targets.T:
        scores = (left.T @ (right * target[:, None])).abs() / spreads * is_ordered
        best, places = scores.flatten().topk(min(_MAX_INTERACTIONS, scores.numel()))
        for score, place in zip(best.tolist(), places.tolist(), strict=True):
            row, column = divmod(place, len(right_sets))
            if score > limit:
                found.append(Interaction(score**2, (*left_sets[row].tolist(), *right_sets[column].tolist())))
    return found
