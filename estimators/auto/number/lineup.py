"""Which models are fitted, and on which views of the sides. Only their held-out scores decide among them."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable, joint_codes
from depbench.estimators.auto.number.networks import network
from depbench.estimators.models.ratios import mixtures
from depbench.estimators.models.ratios.critics import Folds, Member, contrast
from depbench.estimators.models.ratios.gaussian import Variates, gaussian, variates
from depbench.estimators.models.ratios.grids import grid
from depbench.estimators.models.ratios.screening import Pair, dependent_pairs, interactions, separate_pairs
from depbench.estimators.models.ratios.trees import trees
from depbench.estimators.models.ratios.views import View, common_labels, tied_scores, views

_MOST_GRIDS = 12
# A side's screened view has at most so many of its columns, and is worth its own models if that is under this share.
_MOST_SCREENED = 8
_NARROWER = 0.7
# Gaussians are compared on blocks of this size, which tell several nats apart.
_TRIAL_BLOCK = 640
_TRIAL_ROWS = 2560
# Views tell the same if their screens or their Gaussians are within this factor.
_CLEARLY_MORE = 1.05
# Fewer rows leave a network nothing to learn that its Gaussian start lacks.
_LEAST_NETWORK_ROWS = 100


class Views(NamedTuple):
    x: View
    y: View

    @property
    def name(self) -> str:
        """As in "columns", or "sources and columns"."""
        return " and ".join(dict.fromkeys([self.x.name, self.y.name]))

    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.x.inputs(), self.y.inputs()


class _Screen(NamedTuple):
    """All dependent pairs of the views' columns, and those of them that share no column."""

    views: Views
    pairs: list[Pair]
    separate: list[Pair]

    @property
    def strength(self) -> float:
        return sum(pair.excess for pair in self.separate)


class _Linear(NamedTuple):
    views: Views
    fits: list[Variates]
    member: Member
    bound: float


def members(x: Variable, y: Variable, folds: Folds, random: Random) -> list[Member]:
    """Every model that suits these sides, fitted to each fold."""
    x_views = views(x, random)
    y_views = views(y, random)
    offered = [Views(*both) for both in product(x_views, y_views)]
    plain = offered[0]
    screen = _clearly_best([_screen(each, random) for each in offered], key="strength")
    screened = _screened_views(screen, random)
    if screened is not None:
        offered.append(screened)
    linear = [_linear(each, folds) for each in offered]
    best_linear = _clearly_best(linear, key="bound")

    found: list[Member | None] = [best_linear.member]
    found += _grids(screen, screened, folds, random)
    found += _mixtures([screened or screen.views, best_linear.views], best_linear, folds, random)
    narrowest = Views(min(x_views, key=_width), min(y_views, key=_width))
    if len(x.continuous) >= _LEAST_NETWORK_ROWS:
        for each in _network_views(narrowest, best_linear.views, screen.views, screened):
            found.append(network(f"network on {each.name}", *each.inputs(), folds, random))
    if y.is_discrete:
        each = screened or plain
        found.append(trees(f"trees on {each.x.name}", each.x.columns(), y.codes(), folds, random))
    return [member for member in found if member is not None]


def _width(view: View) -> int:
    return view.width


def _clearly_best(candidates, key):  # type: ignore
    best = max(candidates, key=lambda each: getattr(each, key))
    if getattr(best, key) > _CLEARLY_MORE * getattr(candidates[0], key):
        return best
    return candidates[0]


def _screen(both: Views, random: Random) -> _Screen:
    x = both.x.columns()
    y = both.y.columns()
    pairs = dependent_pairs(x, y, random)
    return _Screen(both, pairs, separate_pairs(pairs, x, y, _MOST_GRIDS))


def _linear(both: Views, folds: Folds) -> _Linear:
    x, y = both.inputs()
    fits = [variates(x, y, train) for train in folds.trains]
    member = gaussian(f"Gaussian on {both.name}", fits, folds)
    return _Linear(both, fits, member, contrast(member.scores(folds.blocks(_TRIAL_BLOCK, _TRIAL_ROWS))))


def _screened_views(screen: _Screen, random: Random) -> Views | None:
    """Each side's columns that matter, and its products that do. None if that changes little."""
    x, y = screen.views
    x_view = _screened(x, [pair.x for pair in screen.pairs], interactions(x.columns(), y.inputs(), random))
    y_view = _screened(y, [pair.y for pair in screen.pairs], interactions(y.columns(), x.inputs(), random))
    if x_view is x and y_view is y:
        return None
    return Views(x_view, y_view)


def _screened(view: View, singles: list[int], products: list[tuple[int, ...]]) -> View:
    involved = [place for places in products for place in places]
    chosen = sorted(list(dict.fromkeys(involved + singles))[:_MOST_SCREENED])
    if not chosen or (not products and len(chosen) > _NARROWER * view.width):
        return view
    columns = view.columns()
    count = view.numbers.shape[1]
    numbers = [columns[:, list(places)].prod(1, keepdim=True) for places in products]
    numbers.append(view.numbers[:, [place for place in chosen if place < count]])
    labels = view.labels[:, [place - count for place in chosen if place >= count]]
    return View(f"screened {view.name}", tied_scores(torch.cat(numbers, 1)), labels)


def _grids(screen: _Screen, screened: Views | None, folds: Folds, random: Random) -> Iterator[Member]:
    x, y = screen.views
    pairs = screen.separate
    if not pairs and x.width == y.width == 1:
        pairs = [Pair(0, 0, 0.0)]
    x_columns = x.columns()
    y_columns = y.columns()
    for pair in pairs:
        name = f"grid on {screen.views.name} {pair.x} and {pair.y}"
        yield grid(name, x_columns[:, pair.x], y_columns[:, pair.y], folds, random)
    if x.labels.shape[1] * y.labels.shape[1] > 1:
        codes = [common_labels(joint_codes(side.labels)) for side in (x, y)]
        yield grid("table of all labels", codes[0], codes[1], folds, random)


def _mixtures(choices: list[Views], linear: _Linear, folds: Folds, random: Random) -> Iterator[Member | None]:
    """On the first views that are narrow enough, and else on the leading canonical variates."""
    for both in choices:
        x, y = both.inputs()
        if x.shape[1] + y.shape[1] <= mixtures.MOST_COLUMNS:
            if both.x.numbers.shape[1] + both.y.numbers.shape[1]:
                yield mixtures.mixture(f"mixture on {both.name}", [(x, y)] * len(folds.tests), folds, random)
            return
    rank = min(mixtures.MOST_COLUMNS // 2, *(len(fit.correlations) for fit in linear.fits))
    if rank:
        sides = [(fit.x[:, :rank], fit.y[:, :rank]) for fit in linear.fits]
        yield mixtures.mixture(f"mixture on canonical variates of {linear.views.name}", sides, folds, random)


def _network_views(*choices: Views | None) -> list[Views]:
    return list(dict.fromkeys(each for each in choices if each is not None))[:3]
