"""The density ratio r = p(y | x, z) / p(y | z) for a discrete y, cross-fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples, level_count
from depbench.estimators.models.features import check_levels, feature_families, model_inputs
from depbench.estimators.models.softmax import class_log_probs, fit_softmax
from depbench.estimators.models.validation import FOLDS, Fold, choose_regression, make_folds

# Of the rows of a class: each fold needs one.
RARE_CLASSES = Doubt(
    "rare-classes",
    "{rare} of {classes} classes have fewer than {threshold} rows, too few to learn and to check.",
    threshold=FOLDS,
)

_RIDGES = (100.0, 1.0, 1e-2, 1e-4)
# Every class keeps the probability of this share of a training row, which bounds what one confident mistake can cost.
_FLOOR_ROWS = 0.01


@dataclass(frozen=True)
class ClassRatios:
    """``log_ratio`` and ``base`` = p(y | z) for every class and row, shape (classes, n); ``labels`` (n,)."""

    log_ratio: Tensor
    base: Tensor
    labels: Tensor

    def own(self) -> Tensor:
        """log r at each row's own class, shape (n,)."""
        return self.log_ratio.gather(0, self.labels[None])[0]


def with_discrete_y(data: Samples) -> Samples:
    """Put on the y side the discrete variable; of two, the one with fewer levels."""
    if not data.x.is_discrete:
        return data
    if data.y.is_discrete and level_count(data.y.codes()) <= level_count(data.x.codes()):
        return data
    return data.swapped()


def rare_classes(data: Samples) -> Doubt | None:
    counts = data.y.codes().bincount()
    rare = int((counts < RARE_CLASSES.limit).sum())
    return RARE_CLASSES.when(rare > 0, rare=rare, classes=len(counts))


def cross_fit_classes(data: Samples, random: Random) -> tuple[ClassRatios, ClassRatios]:
    """The ratios of each row from a model that never saw it, and from one that did."""
    labels = data.y.codes()
    check_levels(level_count(labels), len(data))
    classes = torch.arange(level_count(labels), device=labels.device)
    targets = (classes[:, None] == labels).to(random.dtype)
    folds = make_folds(len(data), random, labels)

    if data.z.width:
        bases = _fold_log_probs(model_inputs(data.z), targets, folds, [None] * len(folds), random)
    else:
        bases = [targets.mean(1, keepdim=True).log().expand_as(targets)] * len(folds)
    # The model of y given z is the offset, so that independence is the model with zero weights.
    fulls = _fold_log_probs(model_inputs(data.x, data.z), targets, folds, bases, random)

    def assemble(parts: Sequence[Tensor]) -> ClassRatios:
        log_ratio = torch.empty_like(targets)
        base = torch.empty_like(targets)
        for rows, full, baseline in zip(parts, fulls, bases, strict=True):
            log_ratio[:, rows] = (full - baseline)[:, rows]
            base[:, rows] = baseline[:, rows].exp()
        return ClassRatios(log_ratio, base, labels)

    return assemble([fold.test for fold in folds]), assemble([fold.seen for fold in folds])


def _fold_log_probs(
    inputs: Tensor, targets: Tensor, folds: Sequence[Fold], offsets: Sequence[Tensor | None], random: Random
) -> list[Tensor]:
    """For each fold, its model's log p(class | row) on all rows."""
    offset_of = dict(zip(folds, offsets, strict=True))

    def fitted(features: Tensor, ridge: float, fold: Fold) -> Tensor:
        offset = offset_of[fold]
        train_offset = None if offset is None else offset[:, fold.train]
        weights = fit_softmax(features[fold.train], targets[:, fold.train], ridge, train_offset)
        probabilities = class_log_probs(features, weights, offset).exp()
        return (probabilities + _FLOOR_ROWS / len(fold.train)).log().log_softmax(0)

    def held_out(features: Tensor, ridge: float, fold: Fold) -> Tensor:
        return (fitted(features, ridge, fold) * targets).sum(0)[fold.test]

    best = choose_regression(feature_families(inputs, random), _RIDGES, folds, held_out)
    return [fitted(best.features, best.ridge, fold) for fold in folds]
