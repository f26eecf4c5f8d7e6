"""Many copies of the paper's network as one module, and their batches, so that a tensor call serves all of them.

Each split draws its initial weights, rows and dropout from its own generator, so a network does not depend on which
others share its stack.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from depbench.downstream.fairness.splits import Part

HIDDEN = (20, 10)

# As in nn.BatchNorm1d.
_EPSILON = 1e-5
_MOMENTUM = 0.1


def _linear_weights(rng: np.random.Generator, shape: tuple[int, int], inputs: int) -> Tensor:
    """As nn.Linear starts a layer with so many inputs."""
    return torch.from_numpy((rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32))


def _for_each_copy(by_split: Sequence[Tensor], copies: int) -> nn.Parameter:
    return nn.Parameter(torch.stack(list(by_split)).unsqueeze(1).repeat(1, copies, 1, 1))


class _BatchNorm(nn.Module):
    """nn.BatchNorm1d for each network, on values (splits, copies, units, rows)."""

    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(shape))
        self.shift = nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        # A group norm with a group for each unit is the same sum, and on a CPU several times as fast as batch norm.
        units = self.scale.numel()
        rows = values.shape[-1]
        normed, mean, inverse_deviation = torch.native_group_norm(
            values.view(1, units, rows), self.scale.flatten(), self.shift.flatten(), 1, units, rows, units, _EPSILON
        )
        with torch.no_grad():
            variance = (inverse_deviation.square().reciprocal() - _EPSILON) * (rows / (rows - 1))
            self.mean.lerp_(mean.view_as(self.mean), _MOMENTUM)
            self.variance.lerp_(variance.view_as(self.variance), _MOMENTUM)
        return normed.view_as(values)

    def folded(self, weights: Tensor) -> list[Tensor]:
        """The weights and the bias of one layer that does what these weights and then this norm do in evaluation."""
        factor = self.scale * (self.variance + _EPSILON).rsqrt()
        return [weights * factor.unsqueeze(-1), (self.shift - factor * self.mean).unsqueeze(-1)]


class Networks(nn.Module):
    """For each split, copies of one network. Its hidden layers of 20 and 10 have batch norm, ReLU and dropout.

    Every tensor leads with (splits, copies). No network's output depends on another's weights.

    Args:
        widths: The columns of each split. Narrower splits are padded with columns of zeros.
        rngs: For each split, the source of its initial weights, which all its copies share.
    """

    def __init__(self, widths: Sequence[int], copies: int, rngs: Sequence[np.random.Generator]) -> None:
        super().__init__()
        wide, narrow = HIDDEN
        first = []
        for width, rng in zip(widths, rngs, strict=True):
            first.append(nn.functional.pad(_linear_weights(rng, (wide, width), width), (0, max(widths) - width)))
        self.first = _for_each_copy(first, copies)
        self.second = _for_each_copy([_linear_weights(rng, (narrow, wide), wide) for rng in rngs], copies)
        self.last = _for_each_copy([_linear_weights(rng, (1, narrow), narrow) for rng in rngs], copies)
        self.bias = _for_each_copy([_linear_weights(rng, (1, 1), narrow) for rng in rngs], copies)
        self.first_norm = _BatchNorm(len(widths), copies, wide)
        self.second_norm = _BatchNorm(len(widths), copies, narrow)

    def forward(self, features: Tensor, dropout: Tensor | None = None) -> Tensor:
        """Outputs (splits, copies, rows) in training.

        Args:
            features: (splits, rows, columns).
            dropout: The factor of each hidden unit, (splits, 1, units of both layers, rows).
        """
        factors = (None, None) if dropout is None else dropout.split(list(HIDDEN), -2)
        hidden = (self.first.flatten(1, 2) @ features.mT).unflatten(1, self.first.shape[1:3])
        hidden = _activated(self.first_norm(hidden), factors[0])
        hidden = _activated(self.second_norm(self.second @ hidden), factors[1])
        return ((self.last.mT * hidden).sum(-2, keepdim=True) + self.bias).squeeze(-2)

    @torch.no_grad()
    def frozen(self) -> list[Tensor]:
        """The weights and biases of the three layers as they are in evaluation, for ``outputs``."""
        return [*self.first_norm.folded(self.first), *self.second_norm.folded(self.second), self.last, self.bias]


def _activated(values: Tensor, dropout: Tensor | None) -> Tensor:
    return values.relu() if dropout is None else values.relu() * dropout


@torch.no_grad()
def outputs(frozen: Sequence[Tensor], split: int, features: Tensor) -> Tensor:
    """Of one split's copies in evaluation: features (rows, its own columns) -> (copies, rows)."""
    first, first_bias, second, second_bias, last, last_bias = (part[split] for part in frozen)
    hidden = (first[..., : features.shape[1]].flatten(0, 1) @ features.T).unflatten(0, first.shape[:2])
    hidden = torch.baddbmm(second_bias, second, hidden.add_(first_bias).relu_())
    return torch.baddbmm(last_bias, last, hidden.relu_()).squeeze(1)


# Batches and dropout

# A unit's fate takes 16 of a generator's 64 bits, which is far cheaper than a float for each.
_DRAWS_A_WORD = 4
_DRAW_VALUES = 2**16


class Batch(NamedTuple):
    """``features`` (splits, rows, columns), ``target`` and ``s`` (splits, rows), and the factors of ``Networks``."""

    features: Tensor
    target: Tensor
    s: Tensor
    dropout: Tensor | None


def on_device(values: np.ndarray, device: str) -> Tensor:
    """Floats become float32, and integers stay as they are."""
    if values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
    return torch.as_tensor(values, device=device)


class Batches:
    """The training rows of several splits on a device.

    Attributes:
        size: The rows of a batch, which is at most the smallest training set.
        steps_an_epoch: For the largest training set.
    """

    def __init__(self, parts: Sequence[Part], size: int, dropout: float, device: str) -> None:
        self._counts = [len(part.target) for part in parts]
        self._starts = np.cumsum([0, *self._counts[:-1]])
        self._dropout = dropout
        self._device = device
        self.size = min(size, *self._counts)
        self.steps_an_epoch = math.ceil(max(self._counts) / self.size)
        features = np.zeros((sum(self._counts), max(part.features.shape[1] for part in parts)), np.float32)
        for part, start in zip(parts, self._starts, strict=True):
            rows, width = part.features.shape
            features[start : start + rows, :width] = part.features
        target = np.concatenate([part.target for part in parts])
        s = np.concatenate([part.sensitive for part in parts])
        self._tensors = [on_device(values, device) for values in (features, target, s)]

    def draw(self, steps: int, rngs: Sequence[np.random.Generator]) -> Iterator[Batch]:
        """So many batches. No row comes twice until too few are left for a batch."""
        own_rows = np.stack([self._rows(count, steps, rng) for count, rng in zip(self._counts, rngs, strict=True)], 1)
        rows = torch.as_tensor(own_rows + self._starts[:, None], device=self._device)
        for taken in rows:
            features, target, s = (tensor.index_select(0, taken.flatten()) for tensor in self._tensors)
            yield Batch(features.unflatten(0, taken.shape), target.view_as(taken), s.view_as(taken), self._kept(rngs))

    def _rows(self, count: int, steps: int, rng: np.random.Generator) -> np.ndarray:
        """(steps, size)."""
        steps_a_pass = min(steps, count // self.size)
        passes = math.ceil(steps / steps_a_pass)
        drawn = [rng.choice(count, (steps_a_pass, self.size), replace=False) for _ in range(passes)]
        return np.concatenate(drawn)[:steps]

    def _kept(self, rngs: Sequence[np.random.Generator]) -> Tensor | None:
        if not self._dropout:
            return None
        units = sum(HIDDEN)
        words = math.ceil(units * self.size / _DRAWS_A_WORD)
        draws = np.stack([rng.bit_generator.random_raw(words) for rng in rngs]).view(np.uint16)
        is_kept = draws[:, : units * self.size] >= round(self._dropout * _DRAW_VALUES)
        factors = torch.from_numpy(is_kept.view(np.uint8)).to(self._device, non_blocking=True).float()
        return factors.mul_(1 / (1 - self._dropout)).view(len(rngs), 1, units, self.size)
