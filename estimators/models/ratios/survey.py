"""A quick look at both sides, which tells the costly models where to spend their time."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.ratios.critics import Folds, Member, trial_bound
from depbench.estimators.models.ratios.gaussian import Variates, gaussian_critic, variates
from depbench.estimators.models.ratios.screening import Pair, dependent_pairs, interactions, separate_pairs
from depbench.estimators.models.ratios.views import View, tied_scores, views

_MOST_SEPARATE = 12
# A screened view has at most so many of its side's columns. It is made only if they are under this share of them.
_MOST_SCREENED = 8
_NARROWER = 0.7
# The models find their own way among fewer columns.
_LEAST_NARROWED = 5
# Beyond so many pairs of columns, only views of the same kind are screened against each other.
_MOST_MIXED_PAIRS = 400
# The plain columns give way only to views that show so many times as much.
_CLEARLY_MORE = 1.05
_NEGLIGIBLE_NATS = 0.01


class Views(NamedTuple):
    x: View
    y: View

    @property
    def name(self) -> str:
        """As in "columns", or "sources and columns"."""
        return " and ".join(dict.fromkeys([self.x.name, self.y.name]))

    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.x.inputs, self.y.inputs


class Screen(NamedTuple):
    """All dependent pairs of the views' columns, and those of them that are unrelated to each other."""

    views: Views
    pairs: list[Pair]
    separate: list[Pair]

    @property
    def strength(self) -> float:
        return sum(pair.excess for pair in self.separate)


class Linear(NamedTuple):
    """A Gaussian: each fold's canonical variates, the member that they make, and its held-out bound."""

    fits: list[Variates]
    member: Member
    bound: float

    @classmethod
    def of(cls, name: str, fits: list[Variates], folds: Folds) -> "Linear":
        member = Member(f"Gaussian on {name}", [gaussian_critic(fit) for fit in fits])
        return cls(fits, member, trial_bound(member, folds))

    @property
    def correlations(self) -> Tensor:
        return self.fits[0].correlations


@dataclass(frozen=True)
class Survey:
    """What the quick look found.

    Attributes:
        plain: The columns of both sides.
        compact: The same, but with the principal components of a side that has some.
        screen: Of the views in which pairs of columns show most.
        screened: Only the columns and products that matter, or None if that would change little.
        linear: The best Gaussian, which was fitted to ``linear_views``.
    """

    x: Variable
    y: Variable
    folds: Folds
    plain: Views
    compact: Views
    screen: Screen
    screened: Views | None
    linear: Linear
    linear_views: Views

    @classmethod
    def of(cls, x: Variable, y: Variable, folds: Folds, random: Random) -> "Survey":
        x_views = views(x, random)
        y_views = views(y, random)
        offered = [Views(*both) for both in product(x_views, y_views)]
        plain = offered[0]
        screens = [_screen(each, random) for each in offered if _is_worth_screening(each, x_views, y_views)]
        screen = screens[_clearly_best([each.strength for each in screens])]
        screened = _screened_views(screen, plain, random)
        if screened is not None:
            offered.append(screened)
        linear = [_linear(each, folds) for each in offered]
        best = _clearly_best([max(each.bound, _NEGLIGIBLE_NATS) for each in linear])
        compact = Views(_compact(x_views), _compact(y_views))
        return cls(x, y, folds, plain, compact, screen, screened, linear[best], offered[best])


def _compact(choices: list[View]) -> View:
    return next((view for view in choices if view.is_principal), choices[0])


def _clearly_best(scores: list[float]) -> int:
    best = max(scores)
    return scores.index(best) if best > _CLEARLY_MORE * scores[0] else 0


def _is_worth_screening(both: Views, x_views: list[View], y_views: list[View]) -> bool:
    is_same_kind = both.x.name == both.y.name or min(len(x_views), len(y_views)) == 1
    return is_same_kind or both.x.width * both.y.width <= _MOST_MIXED_PAIRS


def _screen(both: Views, random: Random) -> Screen:
    x = both.x.columns
    y = both.y.columns
    pairs = dependent_pairs(x, y, random)
    return Screen(both, pairs, separate_pairs(pairs, x, y, _MOST_SEPARATE))


def _linear(both: Views, folds: Folds) -> Linear:
    x, y = both.inputs()
    return Linear.of(both.name, [variates(x, y, train) for train in folds.trains], folds)


def _screened_views(screen: Screen, plain: Views, random: Random) -> Views | None:
    x_singles = [pair.x for pair in screen.pairs]
    y_singles = [pair.y for pair in screen.pairs]
    x = _screened_side(screen.views.x, x_singles, plain.x, screen.views.y, screen.strength, random)
    y = _screened_side(screen.views.y, y_singles, plain.y, screen.views.x, screen.strength, random)
    screened = Views(x, y)
    return None if screened == screen.views else screened


def _screened_side(view: View, singles: list[int], plain: View, other: View, strength: float, random: Random) -> View:
    """The columns and products of ``view`` that matter; or the plain columns', if a product of those outdoes all."""
    products = interactions(view.columns, other.inputs, random)
    if view is not plain:
        of_plain = interactions(plain.columns, other.inputs, random)
        if max(of_plain.values(), default=0.0) > max([strength, *products.values()]):
            return _narrowed(plain, [], list(of_plain))
    return _narrowed(view, singles, list(products))


def _narrowed(view: View, singles: list[int], products: list[tuple[int, ...]]) -> View:
    involved = [place for places in products for place in places]
    chosen = sorted(list(dict.fromkeys(involved + singles))[:_MOST_SCREENED])
    if not chosen or view.width < _LEAST_NARROWED or len(chosen) > _NARROWER * view.width:
        return view
    columns = view.columns
    count = view.numbers.shape[1]
    numbers = [columns[:, list(places)].prod(1, keepdim=True) for places in products]
    numbers.append(view.numbers[:, [place for place in chosen if place < count]])
    labels = view.labels[:, [place - count for place in chosen if place >= count]]
    return View(f"screened {view.name}", tied_scores(torch.cat(numbers, 1)), labels)
