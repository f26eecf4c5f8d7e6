"""The runners of ``penalties``, on an encoder whose true dependence and gradient are known at any weights.

``gradient`` compares a penalty's batch gradients with the true gradient, at fixed weights. ``gaming`` trains the
encoder against the penalty, and sets the penalty's value beside the truth: an encoder can learn to fool it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from depbench.core.devices import is_cpu
from depbench.core.randomness import Random, derive_seed
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import timed
from depbench.tasks import encoder

# The label of a penalty that does not say what it estimates.
_UNKNOWN_MEASURE = "unknown"


@contextmanager
def _seeded(cell: Cell) -> Iterator[Random]:
    """A stream of batches that all penalties share. A user's penalty may draw from the global generator."""
    seed = derive_seed(cell.task, cell.params["code_dim"], cell.seed)
    gpus = [] if is_cpu(cell.device) else [torch.device(cell.device)]
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield Random(seed, cell.device, torch.float32)


def _penalty_of(cell: Cell) -> tuple[Penalty, str]:
    """The penalty, and the measure that it claims to estimate."""
    penalty = registry.penalty(cell.method, **cell.params["options"]).to(cell.device)
    if Estimator in registry.roles(cell.method):
        return penalty, registry.estimator(cell.method).measure
    return penalty, getattr(penalty, "measure", None) or _UNKNOWN_MEASURE


def _check_finite(*results: Tensor) -> None:
    if not all(result.isfinite().all() for result in results):
        raise FloatingPointError("The penalty or its gradient was not finite.")


# Gradient quality

# Keeps the cosine of a zero gradient at 0. Torch's default would distort hsic's small gradients.
_COSINE_FLOOR = 1e-30


def gradient(cell: Cell) -> Outcome:
    """Batch gradients in the encoder's weights, against that of the penalty's own measure.

    Without a known measure, only the cosine is scored, against the direction that chi2 and mi share.
    """
    with _seeded(cell) as random:
        penalty, measure = _penalty_of(cell)
        weights = encoder.weights_with(cell.params["rho"], cell.params["code_dim"], random).requires_grad_()
        if penalty.has_model:
            for _ in range(cell.params["warmup"]):
                _updated_batch(cell, penalty, weights, random)
        (values, gradients), seconds = timed(lambda: _batch_gradients(cell, penalty, weights, random), cell.device)
    _check_finite(values, gradients)
    metrics = {"reading": float(values.double().mean()), "seconds_per_step": seconds / cell.params["draws"]}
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
    """The representation and s of a fresh batch, which the penalty's model has been updated on."""
    batch = encoder.draw(cell.params["batch"], cell.params["code_dim"], random)
    code = batch.code(weights)
    penalty.update(code, batch.s)
    return code, batch.s


def _batch_gradients(cell: Cell, penalty: Penalty, weights: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """The penalty's values (draws,) and their gradients (draws, k)."""
    values = []
    gradients = []
    for _ in range(cell.params["draws"]):
        value = penalty(*_updated_batch(cell, penalty, weights, random))
        values.append(value.detach().reshape(()))
        gradients.append(torch.autograd.grad(value, weights)[0].flatten())
    return torch.stack(values), torch.stack(gradients)


def _truth(weights: Tensor, measure: str) -> tuple[float, Tensor]:
    """The true dependence, and its gradient (k,)."""
    weights = weights.detach().double().cpu().requires_grad_()
    value = encoder.dependence(weights, measure)
    return float(value.detach()), torch.autograd.grad(value, weights)[0].flatten()


# Gaming

_LEARNING_RATE = 0.03

# Training starts this near the unpenalised optimum, so that every penalty has the same dependence to remove.
_START_NOISE = 0.3

# The head's weights start with this sum, which is the best one at that optimum for a representation of one column.
_HEAD_SUM = 0.4

# A curve is the means of this many stretches of training. A metric is the mean of the last quarter of them.
_WINDOWS = 20
_SCORED_WINDOWS = _WINDOWS // 4

# The penalty's own measure is computed at only so many steps of a window, since some take an integral each.
_POINTS_A_WINDOW = 4


def gaming(cell: Cell) -> Outcome:
    """Train on task loss + λ · penalty. The metrics are means over the last quarter of the steps."""
    dim = cell.params["code_dim"]
    with _seeded(cell) as random:
        penalty, measure = (None, _UNKNOWN_MEASURE) if cell.method == NO_PENALTY else _penalty_of(cell)
        (path, values), seconds = timed(lambda: _train(cell, penalty, random), cell.device)
    _check_finite(path, values)
    curves = {"true_mi": _by_window(torch.vmap(partial(encoder.dependence, measure="mi"))(path))}
    metrics = {"fair_loss": float(encoder.task_loss(encoder.best_weights(dim, independent=True))), "seconds": seconds}
    if penalty is not None:
        curves["reading"] = _by_window(values)
    if measure in encoder.MEASURES:
        curves["true_value"] = _true_curve(path, measure)
        unpenalised = encoder.best_weights(dim, independent=False)
        metrics["unpenalised_value"] = float(encoder.dependence(unpenalised, measure))
    losses = _by_window(torch.vmap(encoder.task_loss)(path))
    for name, curve in {**curves, "task_loss": losses}.items():
        metrics[name] = float(curve[-_SCORED_WINDOWS:].mean())
    arrays = {name: _rounded(curve) for name, curve in curves.items()}
    return Outcome(metrics, labels={"measure": measure}, arrays=arrays)


def _train(cell: Cell, penalty: Penalty | None, random: Random) -> tuple[Tensor, Tensor]:
    """The weights (steps, dim, 8) and the penalty's value (steps,) at each step. Rows keep the norm 2."""
    dim = cell.params["code_dim"]
    steps = cell.params["steps"]
    optimum = random.place(encoder.best_weights(dim, independent=False))
    directions = (optimum + _START_NOISE * random.normal(dim, encoder.INPUTS)).requires_grad_()
    head = optimum.new_full((dim, 1), _HEAD_SUM / dim).requires_grad_()
    optimizer = torch.optim.Adam([directions, head], _LEARNING_RATE)
    path = []
    values = []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 + math.cos(math.pi * step / steps)) / 2
        batch = encoder.draw(cell.params["batch"], dim, random)
        weights = encoder.ROW_NORM * normalize(directions, dim=1)
        code = batch.code(weights)
        value = _penalty_value(penalty, code, batch.s)
        task_loss = (code @ head - batch.target).square().mean()
        optimizer.zero_grad()
        (task_loss + cell.params["lambda"] * value).backward()
        optimizer.step()
        path.append(weights.detach())
        values.append(value.detach().reshape(()))
    return torch.stack(path).double().cpu(), torch.stack(values).double().cpu()


def _penalty_value(penalty: Penalty | None, code: Tensor, s: Tensor) -> Tensor:
    if penalty is None:
        return code.new_zeros(())
    penalty.update(code, s)
    return penalty(code, s)


def _true_curve(path: Tensor, measure: str) -> Tensor:
    stride = max(1, len(path) // (_POINTS_A_WINDOW * _WINDOWS))
    values = [encoder.dependence(weights, measure) for weights in path[stride // 2 :: stride]]
    return _by_window(torch.stack(values))


def _by_window(values: Tensor) -> Tensor:
    return torch.stack([window.mean() for window in values.tensor_split(_WINDOWS)])


def _rounded(curve: Tensor) -> list[float]:
    """Three digits are enough for a figure, and keep the records small."""
    return [float(f"{value:.3g}") for value in curve]
