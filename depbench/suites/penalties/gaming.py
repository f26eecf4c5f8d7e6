"""The cell runner that trains an encoder against a penalty, and sets the penalty's reading beside the truth."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from depbench.core.randomness import Random
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.penalties.trial import UNKNOWN_MEASURE, check_finite, penalty_of, seeded
from depbench.tasks import encoder

_LEARNING_RATE = 0.03

# Training starts this near the unpenalised optimum, so that every penalty has the same dependence to remove.
_START_NOISE = 0.3

# The head's weights start with this sum, which is the best one at that optimum for a code of one column.
_HEAD_SUM = 0.4

# A curve is the means of this many stretches of training. A metric is the mean of the last quarter of them.
_WINDOWS = 20
_SCORED_WINDOWS = _WINDOWS // 4

# The penalty's own measure is computed at only so many steps of a window, since some take an integral each.
_POINTS_A_WINDOW = 4


def gaming(cell: Cell) -> Outcome:
    """Train on task loss + λ · penalty. The metrics are means over the last quarter of the steps."""
    dim = cell.params["code_dim"]
    with seeded(cell) as random:
        penalty, measure = (None, UNKNOWN_MEASURE) if cell.method == NO_PENALTY else penalty_of(cell)
        (path, readings), seconds = timed(lambda: _train(cell, penalty, random), cell.device)
    check_finite(path, readings)
    curves = {"true_mi": _by_window(torch.vmap(partial(encoder.dependence, measure="mi"))(path))}
    metrics = {"fair_loss": float(encoder.task_loss(encoder.best_weights(dim, independent=True))), "seconds": seconds}
    if penalty is not None:
        curves["reading"] = _by_window(readings)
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
    """The weights (steps, dim, 8) and the penalty's reading (steps,) at each step. Rows keep the norm 2."""
    dim = cell.params["code_dim"]
    steps = cell.params["steps"]
    optimum = random.place(encoder.best_weights(dim, independent=False))
    directions = (optimum + _START_NOISE * random.normal(dim, encoder.INPUTS)).requires_grad_()
    head = optimum.new_full((dim, 1), _HEAD_SUM / dim).requires_grad_()
    optimizer = torch.optim.Adam([directions, head], _LEARNING_RATE)
    path = []
    readings = []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 + math.cos(math.pi * step / steps)) / 2
        batch = encoder.draw(cell.params["batch"], dim, random)
        weights = encoder.ROW_NORM * normalize(directions, dim=1)
        code = batch.code(weights)
        reading = _reading(penalty, code, batch.s)
        task_loss = (code @ head - batch.target).square().mean()
        optimizer.zero_grad()
        (task_loss + cell.params["lambda"] * reading).backward()
        optimizer.step()
        path.append(weights.detach())
        readings.append(reading.detach().reshape(()))
    return torch.stack(path).double().cpu(), torch.stack(readings).double().cpu()


def _reading(penalty: Penalty | None, code: Tensor, s: Tensor) -> Tensor:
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
