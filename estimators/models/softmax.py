"""Multinomial logistic regression by Newton's method. Weights have shape (classes, features)."""

import torch
from torch import Tensor

from depbench.estimators.penalties.linear import product

_FULL_NEWTON_PARAMETERS = 320  # With more, only the Hessian's diagonal blocks are solved.
_INTERCEPT_RIDGE = 1e-2
_IMAGINED_ROWS = 0.5  # For each class, in the starting intercepts.
_LEAST_LOG_PROB = -30.0  # Smaller probabilities would make denormal products, which are slow.
_MOST_STEPS = 40
_MOST_HALVINGS = 12
_CONVERGED = 1e-2  # The Newton decrement: twice the loss that is left to gain.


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
    for _ in range(_MOST_STEPS):
        probs = log_probs.clamp(min=_LEAST_LOG_PROB).exp()
        gradient = (probs - targets) @ features + penalties * weights
        step = _newton_step(features, probs, gradient, penalties)
        if not (step * gradient).sum() > _CONVERGED:
            break
        for _ in range(_MOST_HALVINGS):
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
    if classes == 2 or classes * width > _FULL_NEWTON_PARAMETERS:
        blocks = class_curvatures(features, probs, features).double() + penalties.diag()
        return torch.linalg.solve(blocks, gradient.double()[:, :, None])[:, :, 0].to(gradient)
    weighted = (features.T * probs[:, None]).double()
    flat = weighted.reshape(classes * width, -1)
    hessian = torch.block_diag(*(weighted @ features.double() + penalties.diag())) - flat @ flat.T
    return torch.linalg.solve(hessian, gradient.double().flatten()).view_as(gradient).to(gradient)
