"""The cell runner that compares a penalty's batch gradients with the true gradient, at fixed weights."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from depbench.core.randomness import Random
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.penalties.trial import check_finite, penalty_of, seeded
from depbench.tasks import encoder

# Keeps the cosine of a zero gradient at 0. Torch's default would distort hsic's small gradients.
_COSINE_FLOOR = 1e-30


def gradient(cell: Cell) -> Outcome:
    """Batch gradients in the encoder's weights, against that of the penalty's own measure.

    Without a known measure, only the cosine is scored, against the direction that chi2 and mi share.
    """
    with seeded(cell) as random:
        penalty, measure = penalty_of(cell)
        weights = encoder.weights_with(cell.params["rho"], cell.params["code_dim"], random).requires_grad_()
        if penalty.has_model:
            for _ in range(cell.params["warmup"]):
                _updated_batch(cell, penalty, weights, random)
        (readings, gradients), seconds = timed(lambda: _batch_gradients(cell, penalty, weights, random), cell.device)
    check_finite(readings, gradients)
    metrics = {"reading": float(readings.double().mean()), "seconds_per_step": seconds / cell.params["draws"]}
    is_known = measure in encoder.MEASURES
    true_value, true_gradient = _truth(weights, measure if is_known else "mi")
    metrics |= gradient_scores(gradients.double().cpu(), true_gradient, same_scale=is_known)
    if is_known:
        metrics["true_value"] = true_value
    return Outcome(metrics, labels={"measure": measure})


def gradient_scores(gradients: Tensor, truth: Tensor, same_scale: bool = True) -> dict[str, float]:
    """Of batch gradients (draws, k). Bias and variance are relative to the true gradient's squared length.

    The mean of few draws is noisy, so that noise is taken off the squared bias, which can therefore be negative.
    """
    scores = {"cosine": cosine_similarity(gradients, truth[None], eps=_COSINE_FLOOR).mean()}
    if same_scale:
        mean = gradients.mean(0)
        variance = gradients.var(0).sum()
        squared_length = truth.square().sum()
        squared_bias = (mean - truth).square().sum() - variance / len(gradients)
        scores["squared_bias"] = squared_bias / squared_length
        scores["variance"] = variance / squared_length
        scores["gain"] = mean @ truth / squared_length
    return {name: float(value) for name, value in scores.items()}


def _updated_batch(cell: Cell, penalty: Penalty, weights: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """The code and s of a fresh batch, which the penalty's model has been updated on."""
    batch = encoder.draw(cell.params["batch"], cell.params["code_dim"], random)
    code = batch.code(weights)
    penalty.update(code, batch.s)
    return code, batch.s


def _batch_gradients(cell: Cell, penalty: Penalty, weights: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """The penalty's readings (draws,) and their gradients (draws, k)."""
    readings = []
    gradients = []
    for _ in range(cell.params["draws"]):
        reading = penalty(*_updated_batch(cell, penalty, weights, random))
        readings.append(reading.detach().reshape(()))
        gradients.append(torch.autograd.grad(reading, weights)[0].flatten())
    return torch.stack(readings), torch.stack(gradients)


def _truth(weights: Tensor, measure: str) -> tuple[float, Tensor]:
    """The true dependence, and its gradient (k,)."""
    weights = weights.detach().double().cpu().requires_grad_()
    value = encoder.dependence(weights, measure)
    return float(value.detach()), torch.autograd.grad(value, weights)[0].flatten()
