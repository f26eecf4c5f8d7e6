"""Many copies of the paper's network as one module, so that a tensor call serves all of them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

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
