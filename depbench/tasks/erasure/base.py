"""What every erasure task is."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random


class Rows(NamedTuple):
    """A sample of a task.

    Attributes:
        x: (n, d) float32.
        s: (n,) labels from 0, or a float32 quantity.
        z: (n,) labels given which s is to be removed, if there are any.
        y: (n,) labels that should stay predictable, if there are any.
    """

    x: Tensor
    s: Tensor
    z: Tensor | None = None
    y: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Rows":
        return self._replace(**{name: side[rows] for name, side in self._asdict().items() if side is not None})

    def to(self, device: str) -> "Rows":
        return self._replace(**{name: side.to(device) for name, side in self._asdict().items() if side is not None})


class ErasureTask(ABC):
    """A distribution of (x, s), and the least error of any output that is independent of s.

    For an edit of x that error is the variance of the groups about their Wasserstein barycentre (Agueh and Carlier,
    2011), and optimal transport reaches it. So an error below the optimum proves a leak, whatever a probe says.

    Attributes:
        columns: The width of x.
        levels: The number of labels of s, or None for a quantity; and that of z, if there is a z.
    """

    columns: int
    levels: dict[str, int | None]

    @abstractmethod
    def optimum(self) -> float:
        """The least mean error a row. Squared errors are summed over the columns."""

    @abstractmethod
    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        """Fresh rows. If ``balanced``, all labels of s are equally likely, so that a rare group counts as any other."""


def random_axes(columns: int) -> Tensor:
    """A fixed rotation (d, d). It keeps distances, and so the optimum, and hides the axes on which groups differ."""
    axes, triangle = torch.linalg.qr(Random(columns).normal(columns, columns))
    return axes * triangle.diagonal().sign()


def diagonal_axes(columns: int) -> Tensor:
    """Each pair of axes turned by 45°, so that unequal spreads become a correlation between equal ones."""
    turn = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=torch.float64) / 2**0.5
    return torch.block_diag(*[turn] * (columns // 2))
