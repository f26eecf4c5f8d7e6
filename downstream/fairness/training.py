"""The paper's network and its alternating schedule (CHI2 section 3.1)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from depbench.core.devices import is_cpu
from depbench.downstream.fairness.criteria import CRITERIA
from depbench.downstream.fairness.splits import Part, Split
from depbench.downstream.training import clock_of, descend
from depbench.estimators.penalty import Penalty

# All as in the paper.
MODEL_STEPS = 5
PREDICTOR_STEPS = 20
WARM_EPOCHS = 2
_DROPOUT = 0.2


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
    """Dropout from a private NumPy stream, which is several times faster than torch's on a CPU."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.rng = rng

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        is_kept = self.rng.random(values.shape, dtype=np.float32) >= _DROPOUT
        factors = is_kept * np.float32(1 / (1 - _DROPOUT))
        return values * torch.from_numpy(factors).to(values.device, non_blocking=True)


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


class _Rows(NamedTuple):
    features: Tensor
    target: Tensor
    s: Tensor


def _on_device(values: np.ndarray, device: str) -> Tensor:
    """Quantities become float32, and labels stay integers."""
    if values.dtype.kind == "f":
        values = values.astype(np.float32)
    return torch.as_tensor(values, device=device)


def _batches(part: Part, size: int, rng: np.random.Generator, device: str) -> Iterator[_Rows]:
    """Endless shuffled batches of one size. The rows that an epoch leaves over wait for a later one."""
    tensors = [_on_device(values, device) for values in (part.features, part.target, part.sensitive)]
    while True:
        order = torch.from_numpy(rng.permutation(len(part.target))).to(device)
        for start in range(0, len(order) - size + 1, size):
            rows = order[start : start + size]
            yield _Rows(*(tensor.index_select(0, rows) for tensor in tensors))


class _Fitting:
    """A network on one split, and the steps that train it."""

    def __init__(self, split: Split, schedule: Schedule, seed: int, device: str) -> None:
        network_rng, batch_rng, model_rng = np.random.default_rng(seed).spawn(3)
        rows, width = split.train.features.shape
        size = min(schedule.batch, rows)
        self.steps_an_epoch = math.ceil(rows / size)
        self._is_regression = split.is_regression
        self._criterion = CRITERIA[schedule.criterion]
        self._weight = schedule.weight
        self._network = make_network(width, network_rng).to(device)
        self._optimizer = torch.optim.Adam(self._network.parameters(), fused=True)
        self._batches = _batches(split.train, size, batch_rng, device)
        self._model_batches = _batches(split.train, size, model_rng, device)

    def step(self, penalty: Penalty | None) -> None:
        batch = next(self._batches)
        outputs = self._network(batch.features)
        loss = self._task_loss(outputs, batch.target.to(outputs))
        if penalty is not None:
            loss = loss + self._weight * penalty(*self._penalty_arguments(outputs, batch))
        descend(self._optimizer, loss)

    def round(self, penalty: Penalty | None) -> None:
        if penalty is not None and penalty.has_model:
            for _ in range(MODEL_STEPS):
                self._update(penalty)
        for _ in range(PREDICTOR_STEPS):
            self.step(penalty)

    @torch.no_grad()
    def scores(self, features: Tensor) -> np.ndarray:
        """In float64, where a probability near 1 keeps its order. That is on the host, as a device may lack it."""
        self._network.eval()
        outputs = self._network(features).cpu().numpy().astype(np.float64)
        self._network.train()
        return outputs if self._is_regression else expit(outputs)

    @torch.no_grad()
    def _update(self, penalty: Penalty) -> None:
        batch = next(self._model_batches)
        penalty.update(*self._penalty_arguments(self._network(batch.features), batch))

    def _task_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        if self._is_regression:
            return nn.functional.mse_loss(outputs, target)
        return nn.functional.binary_cross_entropy_with_logits(outputs, target)

    def _penalty_arguments(self, outputs: Tensor, batch: _Rows) -> tuple[Tensor, Tensor, Tensor | None]:
        """The code, s and z."""
        scores = outputs if self._is_regression else outputs.sigmoid()
        if self._criterion.positives_only:
            positive = batch.target.nonzero()[:, 0]
            return scores[positive], batch.s[positive], None
        if self._criterion.given_label:
            return scores, batch.s, batch.target
        return scores, batch.s, None


def train(split: Split, penalty: Penalty | None, schedule: Schedule, seed: int, device: str = "cpu") -> History:
    """Warm up without the penalty, then alternate 5 steps of its model with 20 of the predictor.

    With one seed, every penalty meets the same initial weights and the same batches.
    """
    fitting = _Fitting(split, schedule, seed, device)
    for _ in range(WARM_EPOCHS * fitting.steps_an_epoch):
        fitting.step(None)
    validation_features = _on_device(split.validation.features, device)
    test_features = _on_device(split.test.features, device)
    validation = []
    test = []
    seconds = 0.0
    clock = clock_of(device)
    for _ in range(schedule.rounds):
        start = clock()
        fitting.round(penalty)
        if not is_cpu(device):
            torch.cuda.synchronize(device)
        seconds += clock() - start
        validation.append(fitting.scores(validation_features))
        test.append(fitting.scores(test_features))
    return History(np.stack(validation), np.stack(test), seconds / (schedule.rounds * PREDICTOR_STEPS))
