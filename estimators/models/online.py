"""The conditional models inside the chi-square penalty, kept current from batch to batch.

Each holds one stratum's state as plain tensors. Old batches fade over about ``memory`` rows.
"""

import math

import torch
from torch import Tensor

from depbench.estimators.models.softmax import class_curvatures, class_log_probs

_RIDGE = 0.1
_MAX_LOGIT_STEP = 4.0
_MIN_VARIANCE = 1e-2


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """Every matrix here has a ridge. Checking that it was solvable would only wait for the device."""
    return torch.linalg.solve_ex(matrix, right).result


def retention(rows: int, width: int, memory: int | None) -> float:
    """The share of the past that survives a batch. Wide codes need a longer memory."""
    return math.exp(-rows / (memory or max(128, 16 * width)))


def softmax_steps(
    features: Tensor, targets: Tensor, weights: Tensor, precision: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Newton steps on a batch, tied to ``weights`` by ``precision`` (classes, f, f). Differentiable.

    Returns the new weights, and the precision with this batch added.
    """
    anchor, prior = weights, precision + _RIDGE * _identity(precision)
    for _ in range(steps):
        probs = class_log_probs(features, weights).exp()
        pull = (precision @ (weights - anchor)[:, :, None])[:, :, 0] + _RIDGE * weights
        gradient = torch.addmm(pull, probs - targets, features)
        curvature = class_curvatures(features, probs)
        step = _solve(curvature + prior, gradient[:, :, None])[:, :, 0]
        if (step * gradient).sum() < 1.0:  # Within a standard error, where one full step lands.
            return weights - step, precision + curvature
        # A saturated model has no curvature, and an unbounded step would overshoot wildly.
        weights = weights - step / ((step @ features.T).abs().max() / _MAX_LOGIT_STEP).clamp(min=1)
    return weights, precision + curvature


def softmax_misfit(features: Tensor, targets: Tensor, probs: Tensor) -> Tensor:
    """The score statistic of a model on a batch: near its degrees of freedom if the model is current."""
    gradient = (probs - targets) @ features
    if len(probs) == 2:  # One class says it all, in one small solve.
        curvature = torch.addmm(_identity(features), features.T * probs.prod(0), features)
        return gradient[0] @ _solve(curvature, gradient[0])
    curvature = class_curvatures(features, probs) + _identity(features)
    return (gradient * _solve(curvature, gradient[:, :, None])[:, :, 0]).sum()


def mean_moments(features: Tensor, target: Tensor) -> Tensor:
    """The second moments of [features, target] per row, from which ``gaussian_model`` is solved."""
    both = torch.cat([features, target], 1)
    return both.T @ both / len(both)


def gaussian_model(moments: Tensor, width: int, rows: float | Tensor) -> tuple[Tensor, Tensor]:
    """Ridge coefficients (f, d), and the whitener (d, d) of the residuals. Differentiable."""
    gram, cross, own = moments[:width, :width], moments[:width, width:], moments[width:, width:]
    coefficients = _solve(gram + (_RIDGE / rows + 1e-5) * _identity(gram), cross)
    # The floor keeps a gradient alive when the code predicts the target perfectly.
    covariance = own - cross.T @ coefficients + _MIN_VARIANCE * _identity(own)
    root = torch.linalg.cholesky_ex((covariance + covariance.T) / 2).L
    return coefficients, torch.linalg.solve_triangular(root, _identity(own), upper=False).T


def gaussian_misfit(features: Tensor, white_residuals: Tensor) -> Tensor:
    """As ``softmax_misfit``, for a Gaussian model."""
    gradient = features.T @ white_residuals
    return (gradient * _solve(features.T @ features + _identity(features), gradient)).sum()
