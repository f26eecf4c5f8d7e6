"""The conditional models inside the chi-square penalty, kept current from batch to batch.

A categorical s has a multinomial logistic model, fitted by a few Newton steps that are tied to the curvature of earlier
batches (a Laplace approximation, updated online). A continuous s has a Gaussian linear model, solved from running
second moments. Old batches decay over about ``memory`` rows. Each model has a score test, which says whether it still
fits a batch. ``ModelsByLevel`` holds one model for each level of z.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.estimators.models.classifier import class_curvatures
from depbench.estimators.penalties.ops import (
    Flag,
    RowWeights,
    choose,
    identity_like,
    inverse_root,
    is_compiling_for_cpu,
    known,
    product,
    seen,
    solve,
)
from depbench.estimators.penalties.state import (
    Layout,
    RowFinder,
    all_rows,
    changed_shapes_error,
    positions,
    reindexed,
    with_rows,
)
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalty import Penalty

MAX_STEPS = 10

_RIDGE = 0.1
_RIDGE_A_ROW = 1e-5
_MIN_MEMORY = 128  # Rows.
_MEMORY_A_FEATURE = 16  # Wide codes need a longer memory.
# A Newton decrement below this is within a standard error of the optimum, where one full step is enough.
_CONVERGED = 1.0
_MAX_LOGIT_STEP = 4.0  # A saturated model has no curvature, and an unbounded step would overshoot wildly.
_MIN_VARIANCE = 1e-2  # It keeps a gradient alive when the representation predicts the target perfectly.


class Models(NamedTuple):
    """Views of the state, with the leading axes of the strata that they serve. Writing to them updates those."""

    weights: Tensor  # Logistic: (..., classes, features). Gaussian: second moments (..., m, m)
    precision: Tensor  # Logistic: (..., classes, features, features), for each remembered row
    remembered: Tensor  # (..., 1, 1): the log of the rows behind the model, and −inf if there is none yet


class ModelShape(NamedTuple):
    features: int
    target_columns: int
    is_discrete: bool
    level_columns: int


class ModelsByLevel(Penalty):
    """Levels and classes get their place when they are first met, or all at once in sorted order if declared."""

    levels: Tensor  # (slots, columns): the level that each model belongs to
    classes: Tensor  # (classes, s columns): the values of a categorical s
    weights: Tensor
    precision: Tensor
    remembered: Tensor  # (slots,)

    def __init__(self, strata: str) -> None:
        super().__init__(strata)
        for name in ("levels", "classes"):
            self.register_state(name, torch.empty(0, dtype=torch.long))
        for name in ("weights", "precision", "remembered"):
            self.register_state(name, torch.empty(0))
        self._level_finder = RowFinder()
        # The tensor in which every class was found fitted. That stays so until the tensor is replaced.
        self._all_fitted_in: Tensor | None = None

    def stored(self, strata: Strata, features: Tensor, target: Tensor) -> Models | None:
        """The models of these strata; None for a level that has not been met."""
        if strata.level is None:
            leading = features.shape[:-2]
            return Models(
                self.weights.unflatten(0, leading),
                self.precision.unflatten(0, leading),
                self.remembered.view(*leading, 1, 1),
            )
        slot = self._slot(strata.level, features, target)
        if slot is None:
            return None
        return Models(self.weights[slot], self.precision[slot], self.remembered[slot].view(1, 1))

    def add_level(self, strata: Strata, features: Tensor, target: Tensor) -> None:
        """Make room for the stratum's level, if it is new."""
        if strata.level is None or self._slot(strata.level, features, target) is not None:
            return
        self._adopt_shape(_shape_of(strata.level, features, target), features.dtype)
        self._set_levels(with_rows(self.levels, self.levels.new_tensor([strata.level])))

    def add_classes(self, labels: Tensor, features: Tensor) -> None:
        """Make room for those rows of ``labels`` that are new."""
        classes = with_rows(self.classes, labels)
        check_classes(len(classes), features)
        self._set_classes(classes)

    def arrange(self, shape: ModelShape, layout: Layout) -> None:
        """A place for every declared level and class, in sorted order. What has been fitted is kept."""
        models = math.prod(layout.level_counts) * math.prod(layout.s_counts)
        _check_size(models * (shape.features + shape.target_columns) ** 2)
        self._adopt_shape(shape, layout.dtype)
        self._set_levels(all_rows(layout.level_counts, layout.device))
        if shape.is_discrete:
            self._set_classes(all_rows(layout.s_counts, layout.device))

    def class_indicators(self, strata: Strata, labels: Tensor) -> Tensor:
        """(..., classes, n), in the order of the models' classes. The row of a new class is in none."""
        if labels.shape[-1] == 1:
            return (labels.mT == self.classes).to(strata.dtype)
        return (labels.unsqueeze(-3) == self.classes.unsqueeze(-2)).all(-1).to(strata.dtype)

    def fitted_classes(self, strata: Strata) -> Flag:
        """Which classes an update has met, at any level: (..., classes, 1). Only those have any curvature."""
        if strata.level is None:
            curvature = self.precision[:, :, 0, :1].unflatten(0, strata.code.shape[:-2])
            return curvature.sum(-3, keepdim=True) > 0
        if self._all_fitted_in is self.precision:
            return True
        is_fitted = self.precision[:, :, 0, :1].sum(0) > 0
        if not is_fitted.all():
            return is_fitted
        self._all_fitted_in = self.precision
        return True

    def _slot(self, level: tuple[int, ...], features: Tensor, target: Tensor) -> int | None:
        if len(self.levels) == 0:
            return None
        self._adopt_shape(_shape_of(level, features, target), features.dtype)
        return self._level_finder.find(self.levels, level)

    def _adopt_shape(self, shape: ModelShape, dtype: torch.dtype) -> None:
        """Start with no models of this shape, or check that those at hand have it."""
        if len(self.levels):
            features = self.precision.shape[-1]
            is_discrete = self.weights.shape[-1] == features
            if shape != ModelShape(features, self.classes.shape[1], is_discrete, self.levels.shape[1]):
                raise changed_shapes_error()
            return
        size = shape.features + shape.target_columns
        self.classes = self.levels.new_empty(0, shape.target_columns)
        self.remembered = self.levels.new_empty(0, dtype=dtype)
        self.weights = self.remembered.new_empty((0, 0, shape.features) if shape.is_discrete else (0, size, size))
        self.precision = self.remembered.new_empty(0, 0, shape.features, shape.features)

    def _set_levels(self, levels: Tensor) -> None:
        old_positions = positions(levels, self.levels)
        self.levels = levels
        self.weights = reindexed(self.weights, 0, old_positions)
        self.precision = reindexed(self.precision, 0, old_positions)
        self.remembered = reindexed(self.remembered, 0, old_positions, -math.inf)

    def _set_classes(self, classes: Tensor) -> None:
        old_positions = positions(classes, self.classes)
        self.classes = classes
        self.weights = reindexed(self.weights, 1, old_positions)
        self.precision = reindexed(self.precision, 1, old_positions)


def _shape_of(level: tuple[int, ...], features: Tensor, target: Tensor) -> ModelShape:
    return ModelShape(features.shape[-1], target.shape[-1], not target.is_floating_point(), len(level))


def check_classes(classes: int, features: Tensor) -> None:
    """Newton's method weighs the features once for each class, and keeps a curvature for each."""
    _check_size(classes * features.shape[-1] * max(features.shape[-2:]))


def _check_size(numbers: int) -> None:
    refuse_above(numbers, MAX_ELEMENTS, "numbers in the chi2-mc penalty's model", "Merge rare labels, or use hsic.")


# Fitting the models, and testing their fit.


def retention(rows: Any, width: int, memory: int | None) -> Any:
    """The share of the past that survives a batch. ``rows`` is a number or a tensor."""
    exponent = -rows / (memory or max(_MIN_MEMORY, _MEMORY_A_FEATURE * width))
    return exponent.exp() if isinstance(exponent, Tensor) else math.exp(exponent)


class Labelled(NamedTuple):
    """The rows that a logistic model is fitted to. Classes come first: a softmax over a short last axis is slow.

    Attributes:
        features: (..., n, f), and 0 in a row without weight.
        targets: Indicators, (..., classes, n).
        row_weights: (..., n, 1), or None.
        offset: Added to the logits to rule classes out, (..., classes, 1); or None.
    """

    features: Tensor
    targets: Tensor
    row_weights: Tensor | None
    offset: Tensor | None

    @property
    def weighted(self) -> Tensor:
        return self.features if self.row_weights is None else self.features * self.row_weights

    def probs(self, coefficients: Tensor) -> Tensor:
        """(..., classes, f) -> (..., classes, n)."""
        logits = product(coefficients, self.features.mT)
        return (logits if self.offset is None else logits + self.offset).softmax(-2)


class Fit(NamedTuple):
    """Newton's method under way.

    Attributes:
        coefficients: (..., classes, f).
        curvature: The batch's own, at the last step: (..., classes, f, f).
        steps_left: A number, or one for each model (..., 1, 1).
    """

    coefficients: Tensor
    curvature: Tensor
    steps_left: Any


def softmax_steps(rows: Labelled, anchor: Tensor, precision: Tensor, steps: Any, usual_steps: int = 0) -> Fit:
    """Up to ``steps`` Newton steps from ``anchor``, tied to it by ``precision`` (..., classes, f, f).

    It is differentiable in the features. Where values cannot be read, all ``MAX_STEPS`` are made, and a model that has
    converged stays. A graph compiled for a CPU holds the ``usual_steps``, and calls an operator that stops early.
    """
    fit = Fit(anchor, precision, steps)
    if not is_compiling_for_cpu(anchor):
        return _descended(rows, anchor, precision, fit, MAX_STEPS)
    fit = _descended(rows, anchor, precision, fit, usual_steps)
    coefficients, curvature = torch.ops.depbench.softmax_steps(*rows, anchor, precision, *fit)
    return Fit(coefficients, curvature, 0)


def _descended(rows: Labelled, anchor: Tensor, precision: Tensor, fit: Fit, most_steps: int) -> Fit:
    coefficients, curvature, steps_left = fit
    is_going = known(steps_left > 0)
    if is_going is False:
        return fit
    prior = precision + _RIDGE * identity_like(precision)
    weighted = rows.weighted
    for _ in range(most_steps):
        probs = rows.probs(coefficients)
        from_anchor = product(precision, (coefficients - anchor).unsqueeze(-1)).squeeze(-1)
        gradient = product(probs - rows.targets, weighted) + from_anchor.add(coefficients, alpha=_RIDGE)
        own_curvature = class_curvatures(rows.features, probs, weighted)
        step = solve(own_curvature + prior, gradient.unsqueeze(-1)).squeeze(-1)

        is_far = known(seen((step * gradient).sum((-2, -1), keepdim=True)) >= _CONVERGED)
        if is_far is not False:
            logit_step = product(step, rows.features.mT).abs().amax((-2, -1), keepdim=True)
            step = choose(is_far, step / (logit_step / _MAX_LOGIT_STEP).clamp(min=1), step)
        coefficients = choose(is_going, coefficients - step, coefficients)
        curvature = choose(is_going, own_curvature, curvature, trailing=1)
        steps_left = choose(is_far, steps_left - 1, 0)
        is_going = known(steps_left > 0)
        if is_going is False:
            break
    return Fit(coefficients, curvature, steps_left)


@torch.library.custom_op("depbench::softmax_steps", mutates_args=())
def _remaining_steps(
    features: Tensor,
    targets: Tensor,
    row_weights: Tensor | None,
    offset: Tensor | None,
    anchor: Tensor,
    precision: Tensor,
    coefficients: Tensor,
    curvature: Tensor,
    steps_left: Tensor,
) -> tuple[Tensor, Tensor]:
    rows = Labelled(features, targets, row_weights, offset)
    fit = _descended(rows, anchor, precision, Fit(coefficients, curvature, steps_left), MAX_STEPS)
    return _own_copy(fit.coefficients), _own_copy(fit.curvature)


def _own_copy(tensor: Tensor) -> Tensor:
    """An operator must return new tensors, with the strides that it has announced."""
    return tensor.clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("depbench::softmax_steps_backward", mutates_args=())
def _remaining_steps_backward(
    slope: Tensor,
    features: Tensor,
    targets: Tensor,
    row_weights: Tensor | None,
    offset: Tensor | None,
    anchor: Tensor,
    precision: Tensor,
    coefficients: Tensor,
    curvature: Tensor,
    steps_left: Tensor,
) -> Tensor:
    """The gradient in the features, from that in the coefficients, by making the steps again."""
    if not (steps_left > 0).any():
        return features.new_zeros(features.shape)

    def fitted(leaf: Tensor) -> Tensor:
        start = Fit(coefficients, curvature, steps_left)
        return _descended(Labelled(leaf, targets, row_weights, offset), anchor, precision, start, MAX_STEPS)[0]

    pull_back = torch.func.vjp(fitted, features)[1]  # Plain autograd is off inside an operator.
    return _own_copy(pull_back(slope)[0])


def _fit_shapes(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    *_, coefficients, curvature, _ = inputs
    return coefficients.new_empty(coefficients.shape), curvature.new_empty(curvature.shape)


def _gradient_shape(_slope: Tensor, features: Tensor, *_: Tensor) -> Tensor:
    return features.new_empty(features.shape)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _pull_back(ctx: Any, slope: Tensor, _by_curvature: Tensor) -> tuple[Tensor | None, ...]:
    inputs = ctx.saved_tensors
    return _remaining_steps_backward(slope, *inputs), *[None] * (len(inputs) - 1)


_remaining_steps.register_fake(_fit_shapes)
_remaining_steps.register_autograd(_pull_back, setup_context=_save_inputs)
_remaining_steps_backward.register_fake(_gradient_shape)


def softmax_misfit(rows: Labelled, probs: Tensor, classes: Any) -> Tensor:
    """The score statistic of a model on a batch, (..., 1, 1): near its degrees of freedom if the model is current.

    ``classes`` counts those that the offset leaves: a number, or (..., 1, 1).
    """
    weighted = rows.weighted
    gradient = product(probs - rows.targets, weighted)
    if probs.shape[-2] == 2:  # One class says it all, in one small solve.
        curvature = product(rows.features.mT * probs.prod(-2, keepdim=True), weighted) + identity_like(weighted)
        first = gradient[..., :1, :]
        return product(first, solve(curvature, first.mT))
    ridge = identity_like(weighted)
    if isinstance(classes, Tensor):  # Two classes are counted twice below, so this gives the statistic above.
        ridge = ridge * (1 + (classes == 2)).unsqueeze(-1)
    steps = solve(class_curvatures(rows.features, probs, weighted) + ridge, gradient.unsqueeze(-1)).squeeze(-1)
    return (gradient * steps).sum((-2, -1), keepdim=True)


def mean_moments(features: Tensor, target: Tensor, weights: RowWeights) -> Tensor:
    """The second moments of [features, target] per row, from which ``gaussian_model`` is solved."""
    both = torch.cat([features, target], -1)
    return weights.moments(both, both)


def gaussian_model(moments: Tensor, width: int, rows: Any) -> tuple[Tensor, Tensor]:
    """Ridge coefficients (..., f, d), and the whitener (..., d, d) of the residuals. Differentiable."""
    gram = moments[..., :width, :width]
    cross = moments[..., :width, width:]
    own = moments[..., width:, width:]
    coefficients = solve(gram + (_RIDGE / rows + _RIDGE_A_ROW) * identity_like(gram), cross)
    covariance = own - product(cross.mT, coefficients) + _MIN_VARIANCE * identity_like(own)
    return coefficients, inverse_root((covariance + covariance.mT) / 2).mT


def gaussian_misfit(features: Tensor, white_residuals: Tensor, weights: RowWeights) -> Tensor:
    """As ``softmax_misfit``, for a Gaussian model."""
    weighted = weights.apply(features).mT
    gradient = product(weighted, white_residuals)
    steps = solve(product(weighted, features) + identity_like(features), gradient)
    return (gradient * steps).sum((-2, -1), keepdim=True)
