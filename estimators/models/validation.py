"""Cross-validation: folds, model selection, and the interval of a held-out score.

Every learned estimator here follows one plan. It splits the rows into folds, fits a model of the density ratio
r = p(x, y) / (p(x) p(y)) without each fold, and scores the model on that fold. The mean score is a lower bound on the
dependence whatever the model, so a poor model gives a low estimate, and never a high one.

The interval follows from that. Its lower end allows for sampling noise, and is a confidence bound. Its upper end also
allows for the model's fitting error, and for the little that a model which suits the data still cannot express.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, level_count
from depbench.estimators.groups import effective_rows, margin_of_mean

FOLDS = 5
# What ``details["model"]`` says when no model did better than assuming no dependence.
INDEPENDENCE = "independence"
# Even where other kinds of model agree with it, one model's estimate falls short by up to this share of itself.
UNEXPRESSED_SHARE = 0.15

# The threshold is a number of rows, for any model. A wider model needs more.
FEW_ROWS = Doubt(
    "few-rows",
    "{rows} independent rows are too few to learn a model of {columns} columns; about {needed} are needed.",
    threshold=50,
)
# The threshold is the model's loss against independence. A smaller loss is the price of fitting noise, and only noted.
FAILED_MODEL = Doubt(
    "failed-model",
    "The learned model scores {score:.3g} on held-out rows, worse than assuming independence, so the value is 0.",
    threshold=0.05,
)

Model = TypeVar("Model")


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers. ``seen`` is the next fold's ``test``: over all folds it is the same rows, but in sample."""

    train: Tensor
    test: Tensor
    seen: Tensor


class Folds(list[Fold]):
    """A partition of the rows, with the ``groups`` (rows,) that it keeps together, if there are any."""

    def __init__(self, folds: Iterable[Fold], groups: Tensor | None) -> None:
        super().__init__(folds)
        self.groups = groups

    @property
    def train_size(self) -> int:
        """The fewest rows that any fold trains on."""
        return min(len(fold.train) for fold in self)

    def groups_of(self, rows: Tensor) -> Tensor | None:
        """The group of each of these rows, flattened."""
        return None if self.groups is None else self.groups[rows.flatten()]

    def test_blocks(self, size: int, max_rows: float = math.inf) -> Tensor:
        """Held-out rows as (folds, blocks, about ``size``). The rows that do not fill that shape are left out."""
        return _in_blocks([fold.test for fold in self], size, max_rows)

    def seen_blocks(self, size: int, max_rows: float = math.inf) -> Tensor:
        """The same blocks, each given to a fold that trained on it."""
        return _in_blocks([fold.seen for fold in self], size, max_rows)

    def for_selection(self, enough_rows: int = 800) -> "Folds":
        """As few folds as hold enough rows to tell models apart. Grouped rows tell less, so then it takes all."""
        if self.groups is not None:
            return self
        return Folds(self[: math.ceil(enough_rows / len(self[0].test))], None)

    def thinned(self, share: float) -> "Folds":
        """The same held-out rows, with the first ``share`` of the training rows: a point on the learning curve."""
        folds = [replace(fold, train=fold.train[: math.ceil(share * len(fold.train))]) for fold in self]
        return Folds(folds, self.groups)


def _in_blocks(parts: Sequence[Tensor], size: int, max_rows: float) -> Tensor:
    length = int(min(*map(len, parts), max_rows / len(parts)))
    count = math.ceil(length / size)
    return torch.stack([rows[: length - length % count].view(count, -1) for rows in parts])


def make_folds(
    rows: int,
    random: Random,
    labels: Tensor | None = None,
    *,
    groups: Tensor | None = None,
    count: int = FOLDS,
    max_train: int = 16_000,
) -> Folds:
    """Random folds of about equal size.

    Args:
        rows: How many there are.
        random: The source of the partition.
        labels: Codes (rows,) that are to be spread evenly over the folds.
        groups: Codes (rows,), from 0. Each group stays within one fold.
        count: The number of folds.
        max_train: A fold trains on at most so many rows. More would cost more time than they remove error.
    """
    order = random.permutation(rows)
    if labels is not None:
        order = order[labels[order].argsort(stable=True)]
    if groups is None:
        tests = [order[index::count] for index in range(count)]
    else:
        fold_of_row = _deal_groups(groups, labels, count, random)[groups[order]]
        tests = [order[fold_of_row == index] for index in range(count)]

    folds = []
    for index, test in enumerate(tests):
        seen, *others = tests[index + 1 :] + tests[:index]
        # A network validates on the first of its training rows. So ``seen`` comes last, and groups are not mingled.
        if groups is not None:
            others = [part[groups[part].argsort(stable=True)] for part in others]
        train = torch.cat([*others, seen])
        if len(train) > max_train:
            train = train[random.permutation(len(train))[:max_train].sort().values]
        folds.append(Fold(train, test, seen))
    return Folds(folds, groups)


def _deal_groups(groups: Tensor, labels: Tensor | None, count: int, random: Random) -> Tensor:
    """The fold of each group. They are dealt out in turn, in order of size and then of their largest label."""
    sizes = groups.bincount()
    order = random.permutation(level_count(groups))
    if labels is not None:
        group_labels = torch.zeros_like(sizes).scatter_reduce_(0, groups, labels, "amax")
        order = order[group_labels[order].argsort(stable=True)]
    order = order[sizes[order].argsort(descending=True, stable=True)]
    return order.argsort() % count


@dataclass(frozen=True)
class Trial(Generic[Model]):
    """A candidate model, and its score on each held-out row. Higher is better."""

    model: Model
    scores: Tensor

    def beats(self, simpler: "Trial[Model]") -> bool:
        return is_better(self.scores, simpler.scores)


def is_better(challenger: Tensor, holder: Tensor) -> bool:
    """A more complex model must win by a standard error of the paired held-out scores."""
    gain = challenger - holder
    return bool(gain.mean() > gain.std() / math.sqrt(len(gain)))


def select(trials: Iterable[Trial[Model]], patience: float = math.inf) -> Trial[Model]:
    """The best of some trials, which come in order of growing complexity.

    The search ends after ``patience`` trials in a row that do not win, so pass a generator to spare the rest.
    """
    remaining = iter(trials)
    best = next(remaining)
    misses = 0
    for trial in remaining:
        misses += 1
        if trial.beats(best):
            best = trial
            misses = 0
        if misses >= patience:
            break
    return best


class Regression(NamedTuple):
    features: Tensor
    ridge: float


def choose_regression(
    families: Iterable[Tensor],
    ridges: Sequence[float],
    folds: Folds,
    held_out: Callable[[Tensor, float, Fold], Tensor],
    min_gain: float = 1e-5,
) -> Trial[Regression]:
    """The features and the ridge with the best held-out log-likelihoods.

    Args:
        families: Features of all rows, from the simplest to the most flexible.
        ridges: From the strongest to the weakest.
        folds: Those to choose on.
        held_out: Fits a fold, and gives the log-likelihood of each of its test rows.
        min_gain: In nats a row. A weaker ridge that gains less is not worth its variance.
    """

    def tried(features: Tensor, ridge: float) -> Trial[Regression]:
        scores = [held_out(features, ridge, fold) for fold in folds.for_selection()]
        return Trial(Regression(features, ridge), torch.cat(scores))

    def with_best_ridge(features: Tensor) -> Trial[Regression]:
        best = tried(features, ridges[0])
        for ridge in ridges[1:]:
            weaker = tried(features, ridge)
            if not weaker.scores.mean() > best.scores.mean() + min_gain:
                break
            best = weaker
        return best

    return select(map(with_best_ridge, families))


def chi2_terms(own: Tensor, product_squares: Tensor | None) -> Tensor:
    """Per-row terms whose mean estimates chi2, from the ratio r on each row's own pair, shape (n,).

    Without ``product_squares`` it is the plug-in E_joint[r] − 1 (CHI2 Eqs. 8, 16), whose error is first
    order in r's. With each row's mean of r² over independent partners, it is 2 E_joint[r] − E_product[r²] − 1:
    a lower bound that falls short by exactly E_product[(r − true r)²].
    """
    if product_squares is None:
        return own - 1
    return 2 * own - product_squares - 1


def ratio_cap(rows: float, min_cap: float = 4.0) -> float:
    """The largest ratio that a sample can check. Beyond √n, one row would outweigh the standard error."""
    return max(min_cap, math.sqrt(rows))


def held_out_interval(
    terms: Tensor, optimism: float, data: Samples, extra_margin: float = 0.0, rank: int | None = None
) -> tuple[float, float]:
    """A 95% interval around the mean of per-row terms that were scored by models fitted on other rows.

    Such a score falls short of the truth by the models' fitting error, which is about half of ``optimism``,
    the excess of the in-sample score. That widens the upper end, as ``UNEXPRESSED_SHARE`` does. Near independence the
    terms lose their variance, and the noise of a chi-square statistic over n takes its place.

    Args:
        terms: One for each row of ``data``. If it has groups, they must be in the order of its rows.
        optimism: The mean in-sample score less the mean held-out one.
        data: The rows.
        extra_margin: The half-width of any other, independent error.
        rank: That of the model, if it is a Gaussian of low rank.
    """
    rows = effective_rows(data)
    freedom = _freedom(data, rank)
    near_independence = Z_95 * math.sqrt(2 * freedom) / rows
    margin = math.hypot(margin_of_mean(terms, data.groups), near_independence, extra_margin)
    fitting_error = max(optimism / 2, freedom / rows)
    centre = float(terms.mean())
    return centre - margin, centre + margin + fitting_error + UNEXPRESSED_SHARE * max(0.0, centre)


def or_independence(result: Estimate, max_noise: float = 0.1) -> Estimate:
    """``result``, or 0 if its model scores worse than independence, whose held-out score is exactly 0.

    A loss within the sampling noise, the interval's lower half, is left as it is. But a few wild rows widen the
    interval as much as they lower the value, so noise excuses no loss above ``max_noise``.
    """
    assert result.interval is not None
    low, high = result.interval
    loss = -result.value
    if not loss > min(result.value - low, max_noise):
        return result
    details = {**result.details, "held_out_score": result.value, "model": INDEPENDENCE}
    zero = replace(result, value=0.0, interval=(0.0, high + loss), details=details)
    failure = FAILED_MODEL.about(score=result.value)
    if loss > FAILED_MODEL.limit:
        return zero.doubted(failure)
    return zero.noted(failure.message)


def needed_rows(data: Samples, rank: int | None = None, per_column: int = 10, per_parameter: int = 5) -> int:
    """The fewest rows on which a learned model of these columns can be trusted."""
    return max(int(FEW_ROWS.limit), per_column * data.width, per_parameter * _freedom(data, rank))


def too_few_rows(data: Samples, rank: int | None = None) -> Doubt | None:
    rows = effective_rows(data)
    needed = needed_rows(data, rank)
    return FEW_ROWS.when(rows < needed, rows=rows, columns=data.width, needed=needed)


def _freedom(data: Samples, rank: int | None) -> int:
    """The number of parameters that link x to y, in a linear model of this rank."""
    if rank is None:
        return data.x.width * data.y.width
    return rank * (data.x.width + data.y.width - rank)
