"""The critics of the papers: plain ReLU networks from a random start, with no Gaussian terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.features import centred_indicators
from depbench.estimators.neural.bounds import Bound
from depbench.estimators.neural.critics import Critic
from depbench.estimators.transforms import standardize

_HIDDEN = 64
_EMBEDDING = 32
_RATE = 3e-3
# Validation gives each row so many unpaired partners. Training gives it one, as Belghazi et al. do.
_VALIDATION_PARTNERS = 4
# Rows of x that are scored against a block of y at once, so that the hidden units stay in cache.
_CHUNK_ROWS = 16
_AVERAGING_RATE = 0.1  # Of MINE's moving average.
_MAX_SCORE = 30.0  # So that e^score and its square stay within float32.


def standard_inputs(*sides: Variable) -> Tensor:
    """Z-scores of continuous columns, and centred indicators of discrete ones."""
    parts = []
    for side in sides:
        if not side.is_discrete:
            parts.append(standardize(side.continuous))
        parts += [centred_indicators(column, side.continuous.dtype) for column in side.discrete.T]
    return torch.cat(parts, 1)


@dataclass(frozen=True)
class _Perceptron:
    """Two hidden layers of ReLUs."""

    inputs: int
    outputs: int

    @cached_property
    def _layers(self) -> list[tuple[int, int]]:
        return list(pairwise([self.inputs, _HIDDEN, _HIDDEN, self.outputs]))

    def initial(self, random: Random) -> Tensor:
        """Uniform within ±1/√inputs, as ``torch.nn.Linear`` starts. Each layer's last row is its offset."""
        layers = [(2 * random.uniform((inputs + 1) * units) - 1) / math.sqrt(inputs) for inputs, units in self._layers]
        return torch.cat(layers).float()

    def __call__(self, weights: Tensor, rows: Tensor) -> Tensor:
        sizes = [size for inputs, units in self._layers for size in (inputs * units, units)]
        parts = weights.split(sizes, 1)
        for depth, (inputs, units) in enumerate(self._layers):
            if depth:
                rows = rows.relu_()
            rows = torch.baddbmm(parts[2 * depth + 1][:, None], rows, parts[2 * depth].view(-1, inputs, units))
        return rows


@dataclass(frozen=True)
class Towers(Critic):
    """T = f(x)·g(y), the separable critic of van den Oord et al. (2018) and of Song and Ermon (2020)."""

    rate: ClassVar[float] = _RATE

    @cached_property
    def _network(self) -> _Perceptron:
        return _Perceptron(max(self.x_width, self.y_width), _EMBEDDING)

    def initial(
        self, bound: Bound, x: Tensor, y: Tensor, warm: bool, random: Random, precision: torch.dtype = torch.float64
    ) -> Tensor:
        return torch.cat([self._network.initial(random), self._network.initial(random)])

    def embed(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # Both towers have one shape, so they run as twice the copies.
        both = torch.stack([pad(side, (0, self._network.inputs - side.shape[-1])) for side in (x, y)], 1).flatten(0, 1)
        left, right = self._network(weights.view(len(both), -1), both).unflatten(0, (-1, 2)).unbind(1)
        return left, right


@dataclass(frozen=True)
class Joint(Critic):
    """T = one network of x and y side by side, trained on shuffled batches (Belghazi et al. 2018).

    Its objective is E_joint T − penalty(E_product e^T).
    """

    block_rows: ClassVar[int] = 128  # Each pair costs a pass through the network.
    rate: ClassVar[float] = _RATE

    @cached_property
    def _network(self) -> _Perceptron:
        return _Perceptron(self.x_width + self.y_width, 1)

    def penalty(self, mean_ratio: Tensor) -> Tensor:
        raise NotImplementedError

    def training_penalty(self, mean_ratio: Tensor, memory: Tensor) -> Tensor:
        """What is differentiated in the penalty's place."""
        return self.penalty(mean_ratio)

    def initial(
        self, bound: Bound, x: Tensor, y: Tensor, warm: bool, random: Random, precision: torch.dtype = torch.float64
    ) -> Tensor:
        return self._network.initial(random)

    def scores(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        chunks = []
        for rows in x.split(_CHUNK_ROWS, 1):
            pairs = self._paired(weights, rows.repeat_interleave(y.shape[1], 1), y.repeat(1, rows.shape[1], 1))
            chunks.append(pairs.unflatten(1, (rows.shape[1], -1)))
        return torch.cat(chunks, 1)

    def total_score(self, weights: Tensor, x: Tensor, y: Tensor) -> Callable[[Tensor], float]:
        return lambda order: float(self._paired(weights, x, y[:, order]).double().sum())

    def loss(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        real, mean_ratio = self._means(weights, x, y, min(_VALIDATION_PARTNERS, x.shape[1] - 1))
        return self.penalty(mean_ratio) - real

    def gradient(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor, memory: Tensor) -> Tensor:
        real, mean_ratio = self._means(weights, x, y, partners=1)
        loss = self.training_penalty(mean_ratio, memory) - real
        return torch.autograd.grad(loss.sum(), weights)[0]

    def _paired(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self._network(weights, torch.cat([x, y], -1))[..., 0]

    def _means(self, weights: Tensor, x: Tensor, y: Tensor, partners: int) -> tuple[Tensor, Tensor]:
        """Of T over the real pairs, and of e^T over unpaired rows. Rows are in random order, so a shift shuffles."""
        shifted = torch.cat([y.roll(shift, 1) for shift in range(partners + 1)], 1)
        scores = self._paired(weights, x.repeat(1, partners + 1, 1), shifted).clamp(-_MAX_SCORE, _MAX_SCORE)
        real, unpaired = scores.tensor_split([x.shape[1]], 1)
        return real.mean(1), unpaired.exp().mean(1)


@dataclass(frozen=True)
class JointMine(Joint):
    """Donsker–Varadhan, with a moving average in the gradient's denominator."""

    def penalty(self, mean_ratio: Tensor) -> Tensor:
        return mean_ratio.log()

    def training_penalty(self, mean_ratio: Tensor, memory: Tensor) -> Tensor:
        latest = mean_ratio.detach()
        memory.copy_(torch.where(memory > 0, memory.lerp(latest, _AVERAGING_RATE), latest))
        return mean_ratio / memory


@dataclass(frozen=True)
class JointNwj(Joint):
    """The paper's MINE-f, whose critic is 1 + T."""

    def penalty(self, mean_ratio: Tensor) -> Tensor:
        return mean_ratio - 1
