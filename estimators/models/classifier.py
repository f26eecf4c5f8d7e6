"""The density ratio r = p(y | x, z) / p(y | z) for a categorical y, by cross-fitted logistic regression.

The features (linear, quadratic or radial) and the ridge are chosen by held-out likelihood. The regression is
multinomial and is fitted by Newton's method, on the data's own device. Its weights have shape (classes, features).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Samples, level_count
from depbench.estimators.models.features import check_levels, feature_families, model_inputs
from depbench.estimators.models.validation import FOLDS, Fold, Folds, choose_regression, make_folds
from depbench.estimators.penalties.ops import product

# The threshold is the rows of a class: each fold needs one.
RARE_CLASSES = Doubt(
    "rare-classes",
    "{rare} of {classes} classes have fewer than {threshold} rows, too few to learn and to check.",
    threshold=FOLDS,
)

_RIDGES = (100.0, 1.0, 1e-2, 1e-4)
# Every class keeps the probability of this share of a training row, which bounds what one confident mistake can cost.
_FLOOR_ROWS = 0.01

# Newton's method.
_FULL_NEWTON_PARAMETERS = 320  # With more, the Hessian is not formed.
_INTERCEPT_RIDGE = 1e-2
_IMAGINED_ROWS = 0.5  # For each class, in the starting intercepts.
_MIN_LOG_PROB = -30.0  # Smaller probabilities would make denormal products, which are slow.
_MAX_STEPS = 40
_MAX_HALVINGS = 12
_CONVERGED = 1e-2  # The Newton decrement: twice the loss that is left to gain.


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
    """With the categorical variable as y; of two, the one with fewer levels."""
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
    folds = make_folds(len(data), random, labels, groups=data.groups)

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
    inputs: Tensor, targets: Tensor, folds: Folds, offsets: Sequence[Tensor | None], random: Random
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

    best = choose_regression(feature_families(inputs, random), _RIDGES, folds, held_out).model
    return [fitted(best.features, best.ridge, fold) for fold in steps(folds, "fitting")]


def class_log_probs(features: Tensor, weights: Tensor, offset: Tensor | None = None) -> Tensor:
    """log p(class | row), shape (classes, n). Classes come first: a softmax over a short last axis is slow."""
    logits = weights @ features.T
    return (logits if offset is None else logits + offset).log_softmax(0)


def class_curvatures(features: Tensor, probs: Tensor, weighted: Tensor) -> Tensor:
    """Twice the Hessian's diagonal blocks, (..., classes, f, f): a bound on it, and exact for two classes.

    ``weighted`` is the features (..., n, f), each row times its weight.
    """
    spread = 2 * probs * (1 - probs)
    if probs.shape[-2] == 2:
        block = product(features.mT * spread[..., :1, :], weighted)
        return block.unsqueeze(-3).expand(*block.shape[:-2], 2, -1, -1)
    by_class = features.mT.unsqueeze(-3) * spread.unsqueeze(-2)
    return product(by_class.flatten(-3, -2), weighted).unflatten(-2, by_class.shape[-3:-1])


def fit_softmax(features: Tensor, targets: Tensor, ridge: float, offset: Tensor | None = None) -> Tensor:
    """Maximise the likelihood of indicators ``targets`` (classes, n), less ridge/2 · ‖weights‖².

    Column 0 of ``features`` is the intercept, which is all but unpenalised.
    """
    penalties = features.new_full((features.shape[1],), ridge)
    penalties[0] = min(ridge, _INTERCEPT_RIDGE)
    weights = features.new_zeros(len(targets), features.shape[1])
    if offset is None:
        shares = (targets.sum(1) + _IMAGINED_ROWS).log()
        weights[:, 0] = shares - shares.mean()

    def evaluate(weights: Tensor) -> tuple[float, Tensor]:
        log_probs = class_log_probs(features, weights, offset)
        return float(0.5 * (penalties * weights.square()).sum() - (log_probs * targets).sum()), log_probs

    loss, log_probs = evaluate(weights)
    for _ in range(_MAX_STEPS):
        probs = log_probs.clamp(min=_MIN_LOG_PROB).exp()
        gradient = (probs - targets) @ features + penalties * weights
        step = _newton_step(features, probs, gradient, penalties)
        if not (step * gradient).sum() > _CONVERGED:
            break
        for _ in range(_MAX_HALVINGS):
            trial_loss, trial_log_probs = evaluate(weights - step)
            if trial_loss < loss:
                break
            step = step / 2
        else:
            break
        weights = weights - step
        loss = trial_loss
        log_probs = trial_log_probs
    return weights


def _newton_step(features: Tensor, probs: Tensor, gradient: Tensor, penalties: Tensor) -> Tensor:
    classes, width = gradient.shape
    if classes > 2 and classes * width > _FULL_NEWTON_PARAMETERS:
        return _conjugate_gradient_step(features, probs, gradient, penalties)
    if classes == 2:
        blocks = class_curvatures(features, probs, features).double() + penalties.diag()
        return torch.linalg.solve(blocks, gradient.double()[:, :, None])[:, :, 0].to(gradient)
    weighted = (features.T * probs[:, None]).double()
    flat = weighted.reshape(classes * width, -1)
    hessian = torch.block_diag(*(weighted @ features.double() + penalties.diag())) - flat @ flat.T
    return torch.linalg.solve(hessian, gradient.double().flatten()).view_as(gradient).to(gradient)


def _conjugate_gradient_step(
    features: Tensor, probs: Tensor, gradient: Tensor, penalties: Tensor, max_rounds: int = 12, tolerance: float = 0.01
) -> Tensor:
    """Newton's step from products with the Hessian, preconditioned by its diagonal blocks.

    The blocks alone take several times as many steps, and forming them is most of a step's time. Here they need not
    be exact, so float32 will do, with their diagonal raised by more than its rounding.
    """
    rough = features.float().T.contiguous().T  # In this layout the blocks are formed without a copy.
    blocks = class_curvatures(rough, probs.float(), rough).double() / 2
    blocks.diagonal(dim1=1, dim2=2).mul_(1 + 1e-4).add_(penalties)
    factors = torch.linalg.cholesky_ex(blocks).L

    def preconditioned(residual: Tensor) -> Tensor:
        return torch.cholesky_solve(residual.double()[:, :, None], factors)[:, :, 0].to(residual)

    def times_hessian(direction: Tensor) -> Tensor:
        change = probs * (direction @ features.T)
        return (change - probs * change.sum(0)) @ features + penalties * direction

    step = torch.zeros_like(gradient)
    residual = gradient
    direction = preconditioned(residual)
    size = first_size = float((residual * direction).sum())
    for _ in range(max_rounds):
        if not size > tolerance * first_size:
            break
        bent = times_hessian(direction)
        length = size / (direction * bent).sum()
        step = step + length * direction
        residual = residual - length * bent
        scaled = preconditioned(residual)
        previous_size = size
        size = float((residual * scaled).sum())
        direction = scaled + size / previous_size * direction
    return step
