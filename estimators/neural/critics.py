"""Small networks that score pairs, as functions of one flat tensor of weights.

``weights`` is (copies, size) and the variables are (copies, rows, columns), so that the critics of all folds train in
one pass. The score of a pair is a product of two embeddings, so all n² pairs of a batch cost only n rows of network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.models.features import centred_indicators, with_few_indicators
from depbench.estimators.models.gaussian import Canonical, canonical
from depbench.estimators.neural.bounds import Bound
from depbench.estimators.transforms import standardize

_HIDDEN = 48
_MAX_CORRELATION = 0.995
_MAX_LOG_VARIANCE = 8.0
_MIN_VARIANCE = 1e-3
# A warm start is tried with its correlations times each of these, on so many rows.
_SHRINKAGE = (1.0, 0.6, 0.2)
_TRIAL_ROWS = 256
# The rank of a separable critic is that of the narrower variable plus a few, within these limits.
_SPARE_RANK = 4
_MIN_RANK = 12
_MAX_RANK = 64

# The papers' critics: plain ReLU networks from a random start, with no Gaussian terms.
_PUBLISHED_HIDDEN = 64
_EMBEDDING = 32
_PUBLISHED_RATE = 3e-3
# Validation gives each row so many unpaired partners. Training gives it one, as Belghazi et al. do.
_VALIDATION_PARTNERS = 4
# Rows of x that are scored against a block of y at once, so that the hidden units stay in cache.
_CHUNK_ROWS = 16
_AVERAGING_RATE = 0.1  # Of MINE's moving average.
_MAX_SCORE = 30.0  # So that e^score and its square stay within float32.


@dataclass(frozen=True)
class _Network:
    """Two hidden layers, beside a linear path from the inputs to the outputs."""

    inputs: int
    outputs: int

    @cached_property
    def sizes(self) -> list[int]:
        """Of the hidden layers' weights and offsets, then of the last layer, the linear path and their offset."""
        hidden = [self.inputs * _HIDDEN, _HIDDEN, _HIDDEN**2, _HIDDEN]
        return [*hidden, _HIDDEN * self.outputs, self.inputs * self.outputs, self.outputs]

    def initial(self, linear: Tensor, offset: Tensor, random: Random) -> Tensor:
        """Weights that give nearly ``rows @ linear + offset``."""
        scales = [1.5 / math.sqrt(self.inputs), 1.0, 1.5 / math.sqrt(_HIDDEN), 0.1, 0.02 / math.sqrt(_HIDDEN)]
        hidden = [scale * random.normal(size).to(linear) for scale, size in zip(scales, self.sizes, strict=False)]
        return torch.cat([*hidden, linear.flatten(), offset])

    def __call__(self, parts: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        first, first_offset, second, second_offset, last, linear, offset = parts[: len(self.sizes)]
        hidden = silu(_layer(first_offset[:, None], rows, first))
        hidden = silu(_layer(second_offset[:, None], hidden, second))
        return _layer(_layer(offset[:, None], rows, linear), hidden, last)


def _layer(offset: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
    return torch.baddbmm(offset, inputs, weights.view(len(weights), inputs.shape[-1], -1))


@dataclass(frozen=True)
class Critic:
    block_rows: ClassVar[int] = 1250  # Held-out rows that are scored against each other.
    rate: ClassVar[float] = 2e-2  # Adam's, when it is fitted for an estimate.

    x_width: int
    y_width: int

    def initial(
        self, bound: Bound, x: Tensor, y: Tensor, warm: bool, random: Random, precision: torch.dtype = torch.float64
    ) -> Tensor:
        """One copy's weights. If ``warm``, they start at the Gaussian that fits these rows, in ``precision``.

        Correlations that chance could explain are dropped. The rest are shrunk if that lowers the loss, since a
        Gaussian is far too sure of itself on labels.
        """
        found = canonical(*((variable - variable.mean(0)).to(precision) for variable in (x, y)))
        rho = found.correlations.clamp(max=_MAX_CORRELATION) * found.significant(len(x))
        seed = random.seed()
        candidates = []
        for share in _SHRINKAGE if warm else (0.0,):
            same_draws = type(random)(seed, x.device, precision)
            candidates.append(self.at(found._replace(correlations=rho * share), x, y, same_draws))
        starts = torch.stack(candidates)
        tried = (variable[None, :_TRIAL_ROWS].float().expand(len(starts), -1, -1) for variable in (x, y))
        return starts[self.loss(bound, starts, *tried).nan_to_num(math.inf).argmin()]

    def at(self, fit: Canonical, x: Tensor, y: Tensor, random: Random) -> Tensor:
        """Weights for the Gaussian with these canonical pairs."""
        raise NotImplementedError

    def embed(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def scores(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        left, right = self.embed(weights, x, y)
        return left @ right.mT

    def total_score(self, weights: Tensor, x: Tensor, y: Tensor) -> Callable[[Tensor], float]:
        """For one copy, the sum of the real pairs' scores, as a function of an order of y's rows."""
        left, right = (variable[0].double() for variable in self.embed(weights, x, y))
        return lambda order: float((left * right[order]).sum())

    def loss(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return bound.loss(self.scores(weights, x, y))

    def gradient(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor, memory: Tensor) -> Tensor:
        variables = self.embed(weights, x, y)
        left, right = (variable.detach() for variable in variables)
        slope = bound.slope(left @ right.mT, memory)
        # A scalar with that gradient. Passing autograd the two factors instead would make it import sympy.
        proxy = (variables[0] * (slope @ right)).sum() + (variables[1] * (slope.mT @ left)).sum()
        return torch.autograd.grad(proxy, weights)[0]


@dataclass(frozen=True)
class Separable(Critic):
    """T = f(x)·g(y) + a(x) + b(y) − Σ c f(x)² − Σ d g(y)². The squares let it hold a Gaussian's log ratio exactly."""

    @cached_property
    def _network(self) -> _Network:
        rank = min(_MAX_RANK, max(_MIN_RANK, min(self.x_width, self.y_width) + _SPARE_RANK))
        return _Network(max(self.x_width, self.y_width), rank + 1)

    def at(self, fit: Canonical, x: Tensor, y: Tensor, random: Random) -> Tensor:
        network = self._network
        rho = fit.correlations[: network.outputs - 1]
        spare = network.outputs - len(rho)
        towers = []
        for variable, direction in ((x, fit.left), (y, fit.right)):
            linear = direction[:, : len(rho)] * (rho / (1 - rho.square())).sqrt()
            offset = pad(-variable.to(rho).mean(0) @ linear, (0, spare))
            offset[-1] = -0.25 * torch.log1p(-rho.square()).sum()
            weights = network.initial(pad(linear, (0, spare, 0, network.inputs - len(linear))), offset, random)
            towers += [weights, pad(rho / 2, (0, spare - 1))]
        return torch.cat(towers).float()

    def embed(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # Both towers have one shape, so they run as twice the copies.
        network = self._network
        rank = network.outputs - 1
        both = torch.stack([pad(variable, (0, network.inputs - variable.shape[-1])) for variable in (x, y)], 1).flatten(
            0, 1
        )
        parts = weights.view(len(both), -1).split([*network.sizes, rank], 1)
        shared, own = network(parts, both).split([rank, 1], -1)
        own = own - (shared.square() * parts[-1][:, None]).sum(-1, keepdim=True)
        f, g = shared.unflatten(0, (-1, 2)).unbind(1)
        a, b = own.unflatten(0, (-1, 2)).unbind(1)
        ones = torch.ones_like(a)
        return torch.cat([f, a, ones], -1), torch.cat([g, ones, b], -1)


@dataclass(frozen=True)
class Gaussian(Critic):
    """T = log q(y | x), up to a constant, for a Gaussian with a learned mean and diagonal variance."""

    @cached_property
    def _network(self) -> _Network:
        return _Network(self.x_width, 2 * self.y_width)

    def at(self, fit: Canonical, x: Tensor, y: Tensor, random: Random) -> Tensor:
        rho, left, right = fit
        centred = (y - y.mean(0)).to(rho)
        loadings = rho[:, None] * (centred @ right).T @ centred / len(y)
        variances = (centred.square().mean(0) - loadings.square().sum(0)).clamp(min=_MIN_VARIANCE)
        linear = left @ loadings
        offset = torch.cat([y.mean(0) - x.to(rho).mean(0) @ linear, variances.log()])
        return self._network.initial(pad(linear, (0, self.y_width)), offset, random).float()

    def _law(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self._network(weights.split(self._network.sizes, 1), x).chunk(2, -1)
        return mean, log_variance.clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)

    def embed(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self._law(weights, x)
        precision = (-log_variance).exp()
        own = -0.5 * (mean.square() * precision + log_variance).sum(-1, keepdim=True)
        left = torch.cat([mean * precision, -0.5 * precision, own], -1)
        return left, torch.cat([y, y.square(), torch.ones_like(y[..., :1])], -1)

    def loss(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = self._law(weights, x)
        # Less the loss of a standard normal, so that it is near −mi, as the other losses are.
        return 0.5 * ((y - mean).square() * (-log_variance).exp() + log_variance - y.square()).sum(-1).mean(-1)

    def gradient(self, bound: Bound, weights: Tensor, x: Tensor, y: Tensor, memory: Tensor) -> Tensor:
        return torch.autograd.grad(self.loss(bound, weights, x, y).sum(), weights)[0]


def standard_inputs(*variables: Variable) -> Tensor:
    """Z-scores of continuous columns, and centred indicators of discrete ones."""
    parts = []
    for variable in map(with_few_indicators, variables):
        if not variable.is_discrete:
            parts.append(standardize(variable.continuous))
        parts += [centred_indicators(column, variable.continuous.dtype) for column in variable.discrete.T]
    return torch.cat(parts, 1)


@dataclass(frozen=True)
class _Perceptron:
    """Two hidden layers of ReLUs."""

    inputs: int
    outputs: int

    @cached_property
    def _layers(self) -> list[tuple[int, int]]:
        return list(pairwise([self.inputs, _PUBLISHED_HIDDEN, _PUBLISHED_HIDDEN, self.outputs]))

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

    rate: ClassVar[float] = _PUBLISHED_RATE

    @cached_property
    def _network(self) -> _Perceptron:
        return _Perceptron(max(self.x_width, self.y_width), _EMBEDDING)

    def initial(
        self, bound: Bound, x: Tensor, y: Tensor, warm: bool, random: Random, precision: torch.dtype = torch.float64
    ) -> Tensor:
        return torch.cat([self._network.initial(random), self._network.initial(random)])

    def embed(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # Both towers have one shape, so they run as twice the copies.
        both = torch.stack(
            [pad(variable, (0, self._network.inputs - variable.shape[-1])) for variable in (x, y)], 1
        ).flatten(0, 1)
        left, right = self._network(weights.view(len(both), -1), both).unflatten(0, (-1, 2)).unbind(1)
        return left, right


@dataclass(frozen=True)
class Joint(Critic):
    """T = one network of x and y side by side, trained on shuffled batches (Belghazi et al. 2018).

    Its objective is E_joint T − penalty(E_product e^T).
    """

    block_rows: ClassVar[int] = 128  # Each pair costs a pass through the network.
    rate: ClassVar[float] = _PUBLISHED_RATE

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
