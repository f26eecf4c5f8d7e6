"""Folds, and the rule by which a model is chosen from held-out likelihood."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.core.samples import Samples

FOLDS = 5
_MAX_TRAINING_ROWS = 16_000
_ENOUGH_TO_CHOOSE = 800


@dataclass(frozen=True)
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
    best: Choice | None = None
    for features in families:
        local: Choice | None = None
        for ridge in ridges:
            scores = torch.cat([held_out(features, ridge, fold) for fold in choosing_folds(folds)])
            if local is not None and not scores.mean() > local.scores.mean() + 1e-5:
                break
            local = Choice(features, ridge, scores)
        if local is not None and (best is None or is_better(local.scores, best.scores)):
            best = local
    assert best is not None
    return best


def _freedom(data: Samples, rank: int | None) -> int:
    """The number of parameters that link x to y, in a linear model of this rank."""
    return data.x.width * data.y.width if rank is None else rank * (data.x.width + data.y.width - rank)


def held_out_interval(
    terms: Tensor, optimism: float, data: Samples, extra_margin: float = 0.0, rank: int | None = None
) -> tuple[float, float]:
    """A 95% interval around the mean of per-row terms that were scored by models fitted on other rows.

    Such a score falls short of the truth by the models' fitting error, which is about half of ``optimism``,
    the excess of the in-sample score. That widens the upper end. Near independence the terms lose their
    variance, and the noise of a chi-square statistic over n takes its place.
    """
    rows, freedom = len(terms), _freedom(data, rank)
    variance = float(terms.var()) / rows + 2 * freedom / rows**2
    margin, centre = math.hypot(Z_95 * math.sqrt(variance), extra_margin), float(terms.mean())
    return centre - margin, centre + margin + max(optimism / 2, freedom / rows)


def too_few_rows(data: Samples, rank: int | None = None) -> str | None:
    columns = data.x.width + data.y.width + data.z.width
    needed = max(50, 10 * columns, 5 * _freedom(data, rank))
    if len(data) < needed:
        return f"{len(data)} rows are too few to learn a model of {columns} columns; about {needed} are needed."
    return None
