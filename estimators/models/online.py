"""The conditional models inside the chi-square penalty, kept current from batch to batch.

A model's state is plain tensors, with any leading axes for strata. Old batches fade over about ``memory`` rows.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from depbench.estimators.models.softmax import class_curvatures
from depbench.estimators.penalties.linear import identity_like, inverse_root, product, solve
from depbench.estimators.penalties.tracing import choose, is_compiling_for_cpu, known, seen
from depbench.estimators.penalties.weights import RowWeights

MOST_STEPS = 10

_RIDGE = 0.1
_RIDGE_A_ROW = 1e-5
_LEAST_MEMORY = 128  # Rows.
_MEMORY_A_FEATURE = 16  # Wide codes need a longer memory.
# A Newton decrement below this is within a standard error of the optimum, where one full step lands.
_LANDED = 1.0
_MAX_LOGIT_STEP = 4.0  # A saturated model has no curvature, and an unbounded step would overshoot wildly.
_MIN_VARIANCE = 1e-2  # It keeps a gradient alive when the code predicts the target perfectly.


def retention(rows: Any, width: int, memory: int | None) -> Any:
    """The share of the past that survives a batch. ``rows`` is a number or a tensor."""
    exponent = -rows / (memory or max(_LEAST_MEMORY, _MEMORY_A_FEATURE * width))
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

    It is differentiable in the features. Where values cannot be read, all ``MOST_STEPS`` are made, and a model that has
    landed stays. A graph compiled for a CPU holds the ``usual_steps``, and calls an operator that stops early.
    """
    fit = Fit(anchor, precision, steps)
    if not is_compiling_for_cpu(anchor):
        return _descended(rows, anchor, precision, fit, MOST_STEPS)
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
        pull = product(precision, (coefficients - anchor).unsqueeze(-1)).squeeze(-1).add(coefficients, alpha=_RIDGE)
        gradient = product(probs - rows.targets, weighted) + pull
        own_curvature = class_curvatures(rows.features, probs, weighted)
        step = solve(own_curvature + prior, gradient.unsqueeze(-1)).squeeze(-1)

        is_far = known(seen((step * gradient).sum((-2, -1), keepdim=True)) >= _LANDED)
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
    fit = _descended(rows, anchor, precision, Fit(coefficients, curvature, steps_left), MOST_STEPS)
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
        return _descended(Labelled(leaf, targets, row_weights, offset), anchor, precision, start, MOST_STEPS)[0]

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
