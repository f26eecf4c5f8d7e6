"""Cell runners of ``penalties``: a penalty's gradient at fixed weights, and an encoder trained against it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from depbench.core.randomness import Random, derive_seed
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.tasks import encoder

_WINDOWS = 20
_LEARNING_RATE = 0.03


@contextmanager
def _seeded(cell: Cell) -> Iterator[Random]:
    """A stream of batches that all penalties share. A user's penalty may draw from the global generator."""
    seed = derive_seed(cell.task, cell.params["code_dim"], cell.seed)
    with torch.random.fork_rng([] if cell.device == "cpu" else [torch.device(cell.device)]):
        torch.manual_seed(seed)
        yield Random(seed, cell.device, torch.float32)


def _penalty(cell: Cell) -> tuple[Penalty, str | None]:
    """The penalty, and the measure that it claims to read."""
    penalty = registry.penalty(cell.method, **cell.params["options"]).to(cell.device)
    if Estimator in registry.roles(cell.method):
        return penalty, registry.estimator(cell.method).measure
    return penalty, getattr(penalty, "measure", None)


def _check_finite(*results: Tensor) -> None:
    if not all(result.isfinite().all() for result in results):
        raise FloatingPointError("The penalty or its gradient was not finite.")


def _true_gradient(weights: Tensor, measure: str | None) -> tuple[float, Tensor] | None:
    weights = weights.detach().double().cpu().requires_grad_()
    if (value := encoder.dependence(weights, measure)) is None:
        return None
    return float(value.detach()), torch.autograd.grad(value, weights)[0].flatten()


def gradient(cell: Cell) -> Outcome:
    """Batch gradients in the encoder's weights, against that of the penalty's own measure.

    Without a known measure, only the cosine is scored, against the direction that chi2 and mi share.
    """
    params, dim = cell.params, cell.params["code_dim"]
    with _seeded(cell) as random:
        penalty, measure = _penalty(cell)
        weights = encoder.weights_with(params["rho"], dim, random).requires_grad_()

        def step(scored: bool = True) -> Tensor:
            batch = encoder.draw(params["batch"], dim, random)
            code = batch.code(weights)
            penalty.update(code, batch.s)
            if not scored:
                return code
            value = penalty(code, batch.s)
            return torch.cat([value.detach().reshape(1), torch.autograd.grad(value, weights)[0].flatten()])

        for _ in range(params["warmup"] if penalty.has_model else 0):
            step(scored=False)
        rows, seconds = timed(lambda: torch.stack([step() for _ in range(params["draws"])]), cell.device)
    _check_finite(rows)
    readings, gradients = rows[:, 0].double().cpu(), rows[:, 1:].double().cpu()
    own = _true_gradient(weights, measure)
    reference = own or _true_gradient(weights, "mi")
    assert reference is not None
    metrics = {"reading": float(readings.mean()), "seconds_per_step": seconds / params["draws"]}
    metrics |= gradient_scores(gradients, reference[1], same_scale=own is not None)
    return Outcome(metrics | ({"true_value": own[0]} if own else {}), labels={"measure": measure or "unknown"})


def gradient_scores(gradients: Tensor, truth: Tensor, same_scale: bool = True) -> dict[str, float]:
    """Of batch gradients (draws, k). Bias and variance are relative to the true gradient's squared length.

    The mean of few draws is noisy, so that noise is taken off the squared bias, which can therefore be negative.
    """
    mean, variance = gradients.mean(0), gradients.var(0).sum()
    scores = {"cosine": cosine_similarity(gradients, truth[None], eps=1e-30).mean()}
    if same_scale:
        size = truth.square().sum()
        scores["squared_bias"] = ((mean - truth).square().sum() - variance / len(gradients)) / size
        scores |= {"variance": variance / size, "gain": mean @ truth / size}
    return {name: float(value) for name, value in scores.items()}


def gaming(cell: Cell) -> Outcome:
    """Train on task loss + λ · penalty. The metrics are means over the last quarter of the steps."""
    dim, steps = cell.params["code_dim"], cell.params["steps"]
    with _seeded(cell) as random:
        penalty, measure = (None, None) if cell.method == "none" else _penalty(cell)
        (path, readings), seconds = timed(lambda: _train(cell, penalty, random), cell.device)
    _check_finite(path, readings)

    def by_window(values: Tensor) -> Tensor:
        return torch.stack([window.mean() for window in values.tensor_split(_WINDOWS)])

    exact: dict[str, Callable[..., Any]] = {
        "true_mi": partial(encoder.dependence, measure="mi"),
        "task_loss": encoder.task_loss,
    }
    curves = {name: by_window(torch.vmap(function)(path)) for name, function in exact.items()}
    metrics = {"fair_loss": float(encoder.task_loss(encoder.best_weights(dim, independent=True)))}
    if penalty is not None:
        curves["reading"] = by_window(readings)
    if (unpenalised := encoder.dependence(encoder.best_weights(dim, independent=False), measure)) is not None:
        every = max(1, steps // (4 * _WINDOWS))  # Four points a window: some measures take an integral each.
        values = [encoder.dependence(weights, measure) for weights in path[every // 2 :: every]]
        curves["true_value"] = by_window(torch.tensor(values))
        metrics["unpenalised_value"] = float(unpenalised)
    metrics |= {name: float(curve[-_WINDOWS // 4 :].mean()) for name, curve in curves.items()}
    arrays = {name: [float(f"{value:.3g}") for value in curve] for name, curve in curves.items() if name != "task_loss"}
    return Outcome(metrics | {"seconds": seconds}, labels={"measure": measure or "unknown"}, arrays=arrays)


def _train(cell: Cell, penalty: Penalty | None, random: Random) -> tuple[Tensor, Tensor]:
    """The weights (steps, dim, 8) and the penalty's reading (steps,) at each step. Rows keep the norm 2."""
    params, dim = cell.params, cell.params["code_dim"]
    # Training starts near the unpenalised optimum, so that every penalty has the same dependence to remove.
    start = random.place(encoder.best_weights(dim, independent=False)) + 0.3 * random.normal(dim, encoder.INPUTS)
    raw, head = start.requires_grad_(), start.new_full((dim, 1), 0.4 / dim).requires_grad_()
    optimizer = torch.optim.Adam([raw, head], _LEARNING_RATE)
    path, readings = [], []
    for step in range(params["steps"]):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 + math.cos(math.pi * step / params["steps"])) / 2
        batch, weights = encoder.draw(params["batch"], dim, random), encoder.ROW_NORM * normalize(raw, dim=1)
        code = batch.code(weights)
        if penalty is not None:
            penalty.update(code, batch.s)
        reading = code.new_zeros(()) if penalty is None else penalty(code, batch.s)
        optimizer.zero_grad()
        ((code @ head - batch.target).square().mean() + params["lambda"] * reading).backward()
        optimizer.step()
        path.append(weights.detach())
        readings.append(reading.detach().reshape(()))
    return torch.stack(path).double().cpu(), torch.stack(readings).double().cpu()
