"""The paper's network and its alternating schedule (CHI2 section 3.1)."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from depbench.downstream.fairness.splits import Part, Split
from depbench.estimators.penalty import Penalty

MODEL_STEPS = 5
PREDICTOR_STEPS = 20
WARM_EPOCHS = 2


@dataclass(frozen=True)
class Schedule:
    criterion: str
    weight: float
    batch: int
    rounds: int


@dataclass(frozen=True)
class History:
    """Scores after each round, shape (rounds, rows): P(y = 1), or the predicted value in a regression."""

    validation: np.ndarray
    test: np.ndarray
    seconds_per_step: float


class _Dropout(nn.Module):
    """Dropout with p = 0.2 from a private NumPy stream, which is several times faster than torch's on a CPU."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.rng = rng

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        keep = (self.rng.random(values.shape, dtype=np.float32) >= 0.2) * np.float32(1.25)
        return values * torch.from_numpy(keep).to(values.device, non_blocking=True)


def make_network(width: int, rng: np.random.Generator) -> nn.Sequential:
    """Hidden layers of 20 and 10, each with batch norm, ReLU and dropout."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        layers: list[nn.Module] = []
        for inputs, outputs in ((width, 20), (20, 10)):
            layers += [
                nn.Linear(inputs, outputs, bias=False),
                nn.BatchNorm1d(outputs),
                nn.ReLU(),
                _Dropout(rng),
            ]
        return nn.Sequential(*layers, nn.Linear(10, 1), nn.Flatten(0))


def _tensors(part: Part, device: str) -> list[Tensor]:
    arrays = (part.features, part.target, part.sensitive)
    return [torch.as_tensor(a.astype(np.float32) if a.dtype.kind == "f" else a, device=device) for a in arrays]


def _batches(tensors: list[Tensor], size: int, rng: np.random.Generator) -> Iterator[list[Tensor]]:
    """Endless shuffled batches of one size. The rows that an epoch leaves over wait for a later one."""
    rows = len(tensors[0])
    while True:
        order = torch.from_numpy(rng.permutation(rows)).to(tensors[0].device)
        for start in range(0, rows - size + 1, size):
            yield [tensor.index_select(0, order[start : start + size]) for tensor in tensors]


def _arguments(criterion: str, scores: Tensor, target: Tensor, s: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    if criterion == "opportunity":
        positive = target.nonzero()[:, 0]
        return scores[positive], s[positive], None
    return scores, s, target if criterion == "odds" else None


def train(split: Split, penalty: Penalty | None, schedule: Schedule, seed: int, device: str = "cpu") -> History:
    """Warm up without the penalty, then alternate 5 steps of its model with 20 of the predictor.

    With one seed, every penalty meets the same initial weights and the same batches.
    """
    network_rng, batch_rng, model_rng = np.random.default_rng(seed).spawn(3)
    data, size = _tensors(split.train, device), min(schedule.batch, len(split.train.target))
    network = make_network(data[0].shape[1], network_rng).to(device)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    batches, model_batches = _batches(data, size, batch_rng), _batches(data, size, model_rng)
    loss_of = nn.functional.mse_loss if split.is_regression else nn.functional.binary_cross_entropy_with_logits
    link = nn.Identity() if split.is_regression else torch.sigmoid

    def step(penalty: Penalty | None) -> None:
        features, target, s = next(batches)
        outputs = network(features)
        loss = loss_of(outputs, target.to(outputs))
        if penalty is not None:
            loss = loss + schedule.weight * penalty(*_arguments(schedule.criterion, link(outputs), target, s))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for _ in range(WARM_EPOCHS * math.ceil(len(data[0]) / size)):
        step(None)
    held_out = [torch.as_tensor(part.features, device=device) for part in (split.validation, split.test)]
    scores, seconds = [], 0.0
    clock = time.process_time if device == "cpu" else time.perf_counter
    for _ in range(schedule.rounds):
        start = clock()
        if penalty is not None and penalty.has_model:
            with torch.no_grad():
                for features, target, s in (next(model_batches) for _ in range(MODEL_STEPS)):
                    penalty.update(*_arguments(schedule.criterion, link(network(features)), target, s))
        for _ in range(PREDICTOR_STEPS):
            step(penalty)
        if device != "cpu":
            torch.cuda.synchronize(device)
        seconds += clock() - start
        with torch.no_grad():
            network.eval()
            scores.append([link(network(features).double()).cpu().numpy() for features in held_out])
            network.train()
    validation, test = (np.stack(part) for part in zip(*scores, strict=True))
    return History(validation, test, seconds / (schedule.rounds * PREDICTOR_STEPS))
