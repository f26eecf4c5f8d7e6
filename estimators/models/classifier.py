"""The density ratio r = p(y | x, z) / p(y | z) for a discrete y, cross-fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, joint_codes, level_count
from depbench.estimators.models.features import check_levels, feature_families, model_inputs
from depbench.estimators.models.softmax import class_log_probs, fit_softmax
from depbench.estimators.models.validation import FOLDS, Fold, choose_regression, make_folds

_RIDGES = (100.0, 1.0, 1e-2, 1e-4)


@dataclass(frozen=True)
class ClassRatios:
    """``log_ratio`` and ``base`` = p(y | z) for every class and row, shape (classes, n); ``labels`` (n,)."""

    log_ratio: Tensor
    base: Tensor
    labels: Tensor

    def own(self) -> Tensor:
        return self.log_ratio.gather(0, self.labels[None])[0]


def with_discrete_y(data: Samples) -> Samples:
    """Put on the y side the discrete variable; of two, the one with fewer levels."""
    if not data.x.is_discrete:
        return data
    keep = data.y.is_discrete and level_count(data.y.codes()) <= level_count(data.x.codes())
    return data if keep else data.swapped()


def rare_classes(data: Samples) -> str | None:
    counts = data.y.codes().bincount()
    if rare := int((counts < FOLDS).sum()):
        return f"{rare} of {len(counts)} classes have fewer than {FOLDS} rows, too few to learn and to check."
    return None


def cross_fit_classes(data: Samples, random: Random) -> tuple[ClassRatios, ClassRatios]:
    """The ratios of each row from a model that never saw it, and from one that did."""
    labels = joint_codes(data.y.discrete)
    check_levels(level_count(labels), len(data))
    targets = (torch.arange(level_count(labels), device=labels.device)[:, None] == labels).to(random.dtype)
    folds = make_folds(len(data), random, labels)
    if data.z.width:
        bases = _fold_log_probs(model_inputs(data.z), targets, folds, [None] * len(folds), random)
    else:
        bases = [targets.mean(1, keepdim=True).log().expand_as(targets)] * len(folds)
    # The model of y given z is the offset, so that independence is the model with zero weights.
    fulls = _fold_log_probs(model_inputs(data.x, data.z), targets, folds, bases, random)

    def assemble(parts: Sequence[Tensor]) -> ClassRatios:
        log_ratio, base = torch.empty_like(targets), torch.empty_like(targets)
        for rows, full, baseline in zip(parts, fulls, bases, strict=True):
            log_ratio[:, rows], base[:, rows] = (full - baseline)[:, rows], baseline[:, rows].exp()
        return ClassRatios(log_ratio, base, labels)

    return assemble([fold.test for fold in folds]), assemble([fold.seen for fold in folds])


def _fold_log_probs(
    inputs: Tensor, targets: Tensor, folds: Sequence[Fold], offsets: Sequence[Tensor | None], random: Random
) -> list[Tensor]:
    """For each fold, its model's log p(class | row) on all rows."""
    offset_of = {id(fold): offset for fold, offset in zip(folds, offsets, strict=True)}

    def fitted(features: Tensor, ridge: float, fold: Fold) -> Tensor:
        offset, train = offset_of[id(fold)], fold.train
        weights = fit_softmax(features[train], targets[:, train], ridge, None if offset is None else offset[:, train])
        # The floor bounds what one confident mistake can cost.
        return (class_log_probs(features, weights, offset).exp() + 0.01 / len(train)).log().log_softmax(0)

    def held_out(features: Tensor, ridge: float, fold: Fold) -> Tensor:
        return (fitted(features, ridge, fold) * targets).sum(0)[fold.test]

    features, ridge, _ = choose_regression(feature_families(inputs, random), _RIDGES, folds, held_out)
    return [fitted(features, ridge, fold) for fold in folds]
