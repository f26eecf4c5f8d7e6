"""The batches and dropout of a stack. Each split has its own stream, so its draws do not depend on the stack."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from depbench.downstream.fairness.networks import HIDDEN
from depbench.downstream.fairness.splits import Part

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
    """Quantities become float32, and labels stay integers."""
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
