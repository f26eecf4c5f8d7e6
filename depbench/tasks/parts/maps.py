"""Injective maps of each side, which keep mi and chi2: bend, rotate and embed."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from depbench.core.limits import MAX_ELEMENTS
from depbench.core.options import check_count
from depbench.core.randomness import Random
from depbench.tasks.base import Task
from depbench.tasks.parts.adapter import as_task, widths
from depbench.tasks.sampled import Sampled, Sides
from depbench.tasks.transforms import Map, Mapped

# A side's rotation must fit in one tensor.
_MOST_COLUMNS = math.isqrt(MAX_ELEMENTS)

# Each rises strictly. None flattens out or grows exponentially, so rounding cannot merge or overflow values.
_BENDS: tuple[Map, ...] = (
    lambda t: t * t.abs().sqrt(),
    lambda t: torch.asinh(3 * t) / 1.5,
    lambda t: t + 0.8 * (1 + 4 * t.square()).sqrt() / 2,
    lambda t: t * (0.3 + 0.25 * t.square()),
)


def bend(task: Any, seed: int = 0) -> Task:
    """A task with each column of x and y bent by a rising curve. Its mi and chi2 stay.

    The curves suit columns whose spread is about 1. Each column gets one of four: t√|t|, an inverse hyperbolic sine,
    a soft hinge, or a cubic.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``.
        seed: Fixes which column gets which curve.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> round(depbench.bend(depbench.task("gaussian", dim=3, rho=0.6)).truth("mi"), 3)
        0.669
    """
    base = as_task(task)
    random = Random(seed)
    x_map, y_map = (partial(_bent, curves=random.permutation(len(_BENDS) * width)[:width]) for width in widths(base))
    return Mapped(base, x_map, y_map)


def rotate(task: Any, seed: int = 0) -> Task:
    """A task with x and y each turned by a random rotation, so that every column mixes all. Its mi and chi2 stay.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``.
        seed: Fixes the two rotations.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> waves = depbench.task("sinusoid")
        >>> depbench.rotate(depbench.side_by_side(waves, waves)).truth("chi2")
        0.5625
    """
    base = as_task(task)
    random = Random(seed)
    x_map, y_map = (partial(_times, matrix=_frame(width, width, random)) for width in widths(base))
    return Mapped(base, x_map, y_map)


def embed(task: Any, columns: int = 100, private: int = 8, seed: int = 0) -> Task:
    """A task with x and y each spread over many columns, together with noise of its own. Its mi and chi2 stay.

    A side and ``private`` standard normal columns are mapped into ``columns`` by a random matrix of full rank, and
    each column is then bent as by ``bend``.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``.
        columns: Of each new side. It must hold the old side and the private noise.
        private: Columns of noise for each side.
        seed: Fixes the matrices and the curves.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> x, y = depbench.embed(depbench.task("cross"), columns=50).sample(10)
        >>> x.shape, y.shape
        ((10, 50), (10, 50))
    """
    check_count("private", private, least=0, most=_MOST_COLUMNS)
    padded = Padded(as_task(task), private)
    latent_widths = widths(padded)
    check_count("columns", columns, least=max(latent_widths), most=_MOST_COLUMNS)
    random = Random(seed)
    x_map, y_map = (partial(_times, matrix=_frame(width, columns, random)) for width in latent_widths)
    return bend(Mapped(padded, x_map, y_map), random.seed())


@dataclass(frozen=True)
class Padded(Sampled):
    """``base`` with so many columns of independent normal noise after each side."""

    base: Task
    private: int

    def _draw(self, n: int, random: Random) -> Sides:
        x, y, z = self.base._draw(n, random)
        x_noise = random.normal(n, self.private)
        y_noise = random.normal(n, self.private)
        return torch.cat([x, x_noise], 1), torch.cat([y, y_noise], 1), z

    def _chi2(self) -> float:
        return self.base._chi2()

    def _mi(self) -> float:
        return self.base._mi()


def _bent(values: Tensor, curves: Tensor) -> Tensor:
    bent = torch.empty_like(values)
    for index, curve in enumerate(_BENDS):
        chosen = curves % len(_BENDS) == index
        bent[:, chosen] = curve(values[:, chosen])
    return bent


def _times(values: Tensor, matrix: Tensor) -> Tensor:
    return values @ matrix.to(values)


def _frame(rows: int, columns: int, random: Random) -> Tensor:
    """A uniformly random matrix with orthogonal rows, scaled so that it keeps the mean variance of a column."""
    orthogonal, triangle = torch.linalg.qr(random.normal(columns, rows))
    unique = orthogonal * triangle.diagonal().sign()  # QR leaves the signs to the library.
    return math.sqrt(columns / rows) * unique.T
