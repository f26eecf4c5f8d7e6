"""What the loss keeps between steps, for one stratum or for several along leading axes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from depbench.estimators.auto.loss.network import hidden_widths
from depbench.estimators.auto.loss.waves import FRAMES, HARMONICS, MOST_DIRECTIONS

_GRADIENT_RATE = 0.4  # A short memory, since the code that the features chase keeps moving.
_SQUARE_RATE = 0.02
_LEAST_ROOT = 1e-8


class Memory(NamedTuple):
    """Shapes are without the leading axes. A learned tensor has a first axis of 3: see ``stepped``.

    Attributes:
        steps: (1, 1) updates so far.
        rows: (1, 1) that ``correlations`` rests on.
        correlations: (d, d) a running mean, of the code's columns.
        clarity: (1, 3) a running mean of information over chance, in the moments, the waves and the network.
        explained: (1, 1) a running mean of what the network's read-out explains of s.
        frames: (3, FRAMES, d, directions) learned.
        first, second: (3, outputs, inputs + 1) the network's learned layers.
        head: (3, contrasts, units + 1) its learned read-out.
        recent_waves: (contrasts, waves) a running mean of their covariance with s.
        past_waves, past_moments: (contrasts, features) slowly fading sums of their covariances with s.
    """

    steps: Tensor
    rows: Tensor
    correlations: Tensor
    clarity: Tensor
    explained: Tensor
    frames: Tensor
    first: Tensor
    second: Tensor
    head: Tensor
    recent_waves: Tensor
    past_waves: Tensor
    past_moments: Tensor


# These have one row for each contrast of s, and start at zero.
BY_CONTRAST = ("head", "recent_waves", "past_waves", "past_moments")


def blank_memory(columns: int, contrasts: int, dtype: torch.dtype, device: torch.device) -> Memory:
    """Before any update. It is the same in every run, and draws on no global generator."""
    generator = np.random.default_rng(0)
    directions = min(columns, MOST_DIRECTIONS)
    waves = FRAMES * directions * HARMONICS
    hidden, last = hidden_widths(columns)

    def zeros(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    def learned(start: np.ndarray) -> Tensor:
        values = torch.tensor(start.astype(np.float32), dtype=dtype, device=device)
        return torch.cat([values[None], zeros(2, *start.shape)])

    def layer(inputs: int, outputs: int) -> Tensor:
        return learned(generator.uniform(-1, 1, (outputs, inputs + 1)) / np.sqrt(inputs))

    return Memory(
        steps=zeros(1, 1),
        rows=zeros(1, 1),
        correlations=zeros(columns, columns),
        clarity=zeros(1, 3) + 1,
        explained=zeros(1, 1),
        frames=learned(np.linalg.qr(generator.normal(size=(FRAMES, columns, directions))).Q),
        first=layer(columns, hidden),
        second=layer(hidden, last),
        head=zeros(3, contrasts, last + 1),
        recent_waves=zeros(contrasts, waves),
        past_waves=zeros(contrasts, waves),
        past_moments=zeros(contrasts, (columns + 1) ** 2),
    )


def running_mean(mean: Tensor, latest: Tensor, rate: float, steps: Tensor) -> Tensor:
    """A plain mean of the first 1 / rate terms, and an exponential one from then on. ``steps`` counts ``latest``."""
    return mean.lerp(latest, steps.reciprocal().clamp(min=rate))


def stepped(learned: Tensor, axis: int, rate: Tensor | float) -> Tensor:
    """The values after one step of Adam, uphill.

    Along ``axis``, a learned tensor holds its values, the running mean of their gradient, and that of its square.
    """
    values, gradient, square = learned.unbind(axis)
    return values + rate * gradient / (square.sqrt() + _LEAST_ROOT)


def with_gradient(learned: Tensor, axis: int, values: Tensor, gradient: Tensor, steps: Tensor) -> Tensor:
    """The learned tensor at new values, with the gradient there noted for the next step."""
    _, mean, square = learned.unbind(axis)
    mean = mean.lerp(gradient, _GRADIENT_RATE)
    square = running_mean(square, gradient.square(), _SQUARE_RATE, steps)
    return torch.stack([values, mean, square], axis)
