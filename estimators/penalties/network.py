"""A small network that a penalty trains inside its ``update``, and Adam for it.

The gradients are written out, since autograd would double their cost and cannot run inside a compiled update. All
tensors may have leading axes, for strata and stacks. A *learned* matrix is a tensor (..., 3, rows, columns) that holds
the values and Adam's two moments, so that a ``state_dict`` resumes exactly.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


class Activations(NamedTuple):
    """Of a ReLU network of two hidden layers, (..., n, width + 1) at each depth. The last column holds ones.

    A layer is (..., outputs, inputs + 1), with its bias last.
    """

    inputs: Tensor
    hidden: Tensor
    last: Tensor

    @classmethod
    def of(cls, columns: Tensor, first: Tensor, second: Tensor) -> "Activations":
        inputs = with_ones(columns)
        hidden = with_ones((inputs @ first.mT).relu())
        return cls(inputs, hidden, with_ones((hidden @ second.mT).relu()))

    @property
    def units(self) -> Tensor:
        """The last hidden layer, without its ones."""
        return self.last[..., :-1]

    def outputs(self, head: Tensor) -> Tensor:
        return self.last @ head.mT

    def gradients(self, second: Tensor, head: Tensor, by_output: Tensor) -> list[Tensor]:
        """In the three layers, from the gradient in the outputs (..., n, outputs)."""
        by_last = (by_output @ head * self.last.sign())[..., :-1]
        by_hidden = (by_last @ second * self.hidden.sign())[..., :-1]
        return [by_units.mT @ inputs for by_units, inputs in zip((by_hidden, by_last, by_output), self, strict=True)]


def with_ones(columns: Tensor) -> Tensor:
    return pad(columns, (0, 1), value=1.0)


def initial_layer(inputs: int, outputs: int, generator: np.random.Generator) -> np.ndarray:
    """As ``torch.nn.Linear`` starts."""
    return generator.uniform(-1, 1, (outputs, inputs + 1)) / np.sqrt(inputs)


def first_layer_rate(rate: float, columns: int, narrow: int = 8) -> float:
    """A wide first layer starts with smaller weights, and so takes smaller steps."""
    return rate * math.sqrt(min(1.0, narrow / columns))


def learned(values: np.ndarray) -> Tensor:
    """With moments of 0, in float32."""
    start = torch.tensor(values.astype(np.float32), device="cpu")
    return torch.stack([start, torch.zeros_like(start), torch.zeros_like(start)])


class Adam(NamedTuple):
    """Views of a learned tensor, which its methods change in place."""

    values: Tensor
    mean: Tensor
    square: Tensor

    @classmethod
    def of(cls, learned: Tensor, axis: int = -3) -> "Adam":
        return cls(*learned.unbind(axis))

    def record(self, gradient: Tensor, square_rate: Tensor) -> None:
        """Add a gradient to the moments. Their memories are short, since the representation keeps moving."""
        self.mean.lerp_(gradient, 0.4)
        self.square.lerp_(gradient * gradient, square_rate)

    def step(self, rate: Tensor | float, eps: float = 1e-8) -> Tensor:
        """Move the values uphill, and return them."""
        return self.values.addcdiv_(self.mean * rate, self.square.sqrt().add_(eps))


def square_rate(updates: Tensor) -> Tensor:
    """For ``Adam.record``: β₂ is 0.98, and the first terms get a plain mean, so that no bias needs correcting."""
    return mean_rate(updates, 0.02)


def mean_rate(terms: Tensor, rate: float) -> Tensor:
    """The share of the latest of so many terms, in a mean that is plain at first and exponential from 1 / rate on."""
    return terms.reciprocal().clamp(min=rate)
