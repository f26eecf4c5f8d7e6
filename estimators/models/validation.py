"""Folds, and the rule by which a model is chosen from held-out likelihood."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.core.samples import Samples

# Of the rows, for any model. A wider one needs so many for each column, and for each parameter that links x to y.
FEW_ROWS = Doubt(
    "few-rows",
    "{rows} rows are too few to learn a model of {columns} columns; about {needed} are needed.",
    threshold=50,
)
_ROWS_PER_COLUMN = 10
_ROWS_PER_PARAMETER = 5

FOLDS = 5
# More training rows would cost more time than they remove error.
_MAX_TRAINING_ROWS = 16_000
# So many held-out rows tell models apart.
_ENOUGH_TO_CHOOSE = 800
# In nats a row. A weaker ridge that gains less is not worth its variance.
_LEAST_GAIN = 1e-5


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers. ``seen`` is the next fold's ``test``: over all folds it is the same rows, but in sample."""

    train: Tensor
    test: Tensor
    seen: Tensor


def make_folds(rows: int, random: Random, labels: Tensor | None = None) -> list[Fold]:
    """Random folds, with each label spread evenly over them. Training rows are capped to bound the time."""
    order = random.permutation(rows)
    if labels is not None:
        order = order[labels[order].argsort(stable=True)]
    tests = [order[index::FOLDS] for index in range(FOLDS)]
    folds = []
    for index, test in enumerate(tests):
        train = torch.cat(tests[:index] + tests[index + 1 :])
        if len(train) > _MAX_TRAINING_ROWS:
            train = train[random.permutation(len(train))[:_MAX_TRAINING_ROWS]]
        folds.append(Fold(train, test, tests[(index + 1) % FOLDS]))
    return folds


def choosing_folds(folds: Sequence[Fold]) -> Sequence[Fold]:
    """As few folds as hold enough rows to compare models on."""
    return folds[: math.ceil(_ENOUGH_TO_CHOOSE / len(folds[0].test))]


def is_better(challenger: Tensor, holder: Tensor) -> bool:
    """A more complex model must win by a standard error of the paired held-out log-likelihoods."""
    gain = challenger - holder
    return bool(gain.mean() > gain.std() / math.sqrt(len(gain)))


class Choice(NamedTuple):
    """A regression, and its log-likelihood on each held-out row."""

    features: Tensor
    ridge: float
    scores: Tensor


def choose_regression(
    families: Iterable[Tensor],
    ridges: Sequence[float],
    folds: Sequence[Fold],
    held_out: Callable[[Tensor, float, Fold], Tensor],
) -> Choice:
    """The features and ridge with the best held-out log-likelihoods. Both come in order of growing freedom."""
    candidates = map(partial(_choose_ridge, ridges=ridges, folds=choosing_folds(folds), held_out=held_out), families)
    best = next(candidates)
    for candidate in candidates:
        if is_better(candidate.scores, best.scores):
            best = candidate
    return best


def _choose_ridge(
    features: Tensor, ridges: Sequence[float], folds: Sequence[Fold], held_out: Callable[[Tensor, float, Fold], Tensor]
) -> Choice:
    """Weaken the ridge for as long as that helps."""

    def scored(ridge: float) -> Choice:
        return Choice(features, ridge, torch.cat([held_out(features, ridge, fold) for fold in folds]))

    best = scored(ridges[0])
    for candidate in map(scored, ridges[1:]):
        if not candidate.scores.mean() > best.scores.mean() + _LEAST_GAIN:
            break
        best = candidate
    return best


def held_out_interval(
    terms: Tensor, optimism: float, data: Samples, extra_margin: float = 0.0, rank: int | None = None
) -> tuple[float, float]:
    """A 95% interval around the mean of per-row terms that were scored by models fitted on other rows.

    Such a score falls short of the truth by the models' fitting error, which is about half of ``optimism``,
    the excess of the in-sample score. That widens the upper end. Near independence the terms lose their
    variance, and the noise of a chi-square statistic over n takes its place.
    """
    rows = len(terms)
    freedom = _freedom(data, rank)
    variance = float(terms.var()) / rows + 2 * freedom / rows**2
    margin = math.hypot(Z_95 * math.sqrt(variance), extra_margin)
    fitting_error = max(optimism / 2, freedom / rows)
    centre = float(terms.mean())
    return centre - margin, centre + margin + fitting_error


def needed_rows(data: Samples, rank: int | None = None) -> int:
    """The fewest rows on which a learned model of these columns can be trusted."""
    return max(int(FEW_ROWS.limit), _ROWS_PER_COLUMN * data.width, _ROWS_PER_PARAMETER * _freedom(data, rank))


def too_few_rows(data: Samples, rank: int | None = None) -> Doubt | None:
    needed = needed_rows(data, rank)
    return FEW_ROWS.when(len(data) < needed, rows=len(data), columns=data.width, needed=needed)


def _freedom(data: Samples, rank: int | None) -> int:
    """The number of parameters that link x to y, in a linear model of this rank."""
    if rank is None:
        return data.x.width * data.y.width
    return rank * (data.x.width + data.y.width - rank)
