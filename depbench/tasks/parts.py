"""Parts that make a harder task from any task, and keep track of its truth.

An injective map of x or of y changes neither mi nor chi2, so ``bend``, ``rotate`` and ``embed`` keep both, and so does
``confound`` given its z. ``side_by_side`` and ``mask`` change them by a known formula.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.options import MAX_ELEMENTS, check_count
from depbench.core.randomness import Random
from depbench.tasks.base import Sampled, Task, Variables, as_variable, no_columns, true_value
from depbench.tasks.distributions import Table
from depbench.tasks.transforms import Map, Mapped


def side_by_side(*tasks: Any) -> Task:
    """One task whose x, y and z hold the columns of several, each drawn on its own.

    Their mi add up, and their 1 + chi2 multiply.

    Args:
        *tasks: Built-in tasks, or your own objects with ``sample`` and ``truth``. One may come more than once.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> band = depbench.task("additive", epsilon=0.25)
        >>> band.truth("chi2"), depbench.side_by_side(band, band).truth("chi2")
        (2.0, 8.0)
    """
    if not tasks:
        raise InputError("side_by_side needs at least one task.")
    return SideBySide([_as_task(task) for task in tasks])


@dataclass(frozen=True)
class SideBySide(Sampled):
    blocks: Sequence[Task]

    def _draw(self, n: int, random: Random) -> Variables:
        drawn = [block._draw(n, random) for block in self.blocks]
        x, y, z = (torch.cat(variable, 1) for variable in zip(*drawn, strict=True))
        return x, y, z

    def _chi2(self) -> float:
        return math.prod(1 + block._chi2() for block in self.blocks) - 1

    def _mi(self) -> float:
        return sum(block._mi() for block in self.blocks)


# Injective maps

# A variable's rotation must fit in one tensor.
_MAX_COLUMNS = math.isqrt(MAX_ELEMENTS)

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
    base = _as_task(task)
    random = Random(seed)
    x_map, y_map = (partial(_bent, curves=random.permutation(len(_BENDS) * width)[:width]) for width in _widths(base))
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
    base = _as_task(task)
    random = Random(seed)
    x_map, y_map = (partial(_times, matrix=_frame(width, width, random)) for width in _widths(base))
    return Mapped(base, x_map, y_map)


def embed(task: Any, columns: int = 100, private: int = 8, seed: int = 0) -> Task:
    """A task with x and y each spread over many columns, together with noise of its own. Its mi and chi2 stay.

    A variable and ``private`` standard normal columns are mapped into ``columns`` by a random matrix of full rank, and
    each column is then bent as by ``bend``.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``.
        columns: Of each new variable. It must hold the old variable and the private noise.
        private: Columns of noise for each variable.
        seed: Fixes the matrices and the curves.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> x, y = depbench.embed(depbench.task("cross"), columns=50).sample(10)
        >>> x.shape, y.shape
        ((10, 50), (10, 50))
    """
    check_count("private", private, least=0, most=_MAX_COLUMNS)
    padded = Padded(_as_task(task), private)
    latent_widths = _widths(padded)
    check_count("columns", columns, least=max(latent_widths), most=_MAX_COLUMNS)
    random = Random(seed)
    x_map, y_map = (partial(_times, matrix=_frame(width, columns, random)) for width in latent_widths)
    return bend(Mapped(padded, x_map, y_map), random.seed())


@dataclass(frozen=True)
class Padded(Sampled):
    """``base`` with so many columns of independent normal noise after each variable."""

    base: Task
    private: int

    def _draw(self, n: int, random: Random) -> Variables:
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


# Point masses at zero


def mask(task: Any, weights: ArrayLike = ((1, 1), (1, 1))) -> Task:
    """A task in which x, y or both are zero in some rows, chosen without regard to the values.

    With p the share of rows that show both x and y, mi is that of the two masks plus p times the old mi. chi2 is that
    of the masks plus the old chi2 times p² / (p(x is shown) p(y is shown)).

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``. No variable may be all zero in a row.
        weights: How often each case occurs, as ``[[neither, only y], [only x, both]]`` of what is shown. By default
            each variable is shown in half the rows, independently.

    Returns:
        The new task.

    Example:
        >>> import depbench
        >>> depbench.mask(depbench.task("additive", epsilon=0.1)).truth("chi2")
        1.25
    """
    try:
        masks = Table(weights)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights of mask must be a 2 × 2 table of non-negative numbers: {weights!r}.") from error
    if masks.table.shape != (2, 2) or masks.table[1, 1] == 0:
        raise InputError(f"The weights of mask must be a 2 × 2 table whose last is above 0: {weights!r}.")
    return Masked(_as_task(task), masks)


@dataclass(frozen=True)
class Masked(Sampled):
    """``masks`` is the joint distribution of whether x is shown and whether y is."""

    base: Task
    masks: Table

    def _draw(self, n: int, random: Random) -> Variables:
        x, y, z = self.base._draw(n, random)
        if not (x.any(1) & y.any(1)).all():
            raise InputError(
                "mask needs a task whose x and y are never all zero: such rows would pass for masked ones."
            )
        shows_x, shows_y, _ = self.masks._draw(n, random)
        return x.where(shows_x == 1, 0.0), y.where(shows_y == 1, 0.0), z

    def _chi2(self) -> float:
        shares = self.masks.table
        weight = shares[1, 1] ** 2 / (np.sum(shares[1]) * np.sum(shares[:, 1]))
        return self.masks._chi2() + weight * self.base._chi2()

    def _mi(self) -> float:
        return self.masks._mi() + self.masks.table[1, 1] * self.base._mi()


# A continuous z

# (values, z) -> values. At each z it must be injective.
Action = Callable[[Tensor, Tensor], Tensor]

_MAX_Z_COLUMNS = 1000


def confound(task: Any, columns: int = 1, seed: int = 0) -> Task:
    """A task with a continuous z that moves and stretches both x and y. Given z, its mi and chi2 are the old ones.

    z is standard normal. A variable v becomes t + 2 sin(2t + a) + exp(0.7 cos(1.5t + b)) v, where t is z along a
    random direction, and the phases a and b differ a little between x and y. So they are dependent when z is
    ignored, even if the task's are not.

    Args:
        task: A built-in task, or your own object with ``sample`` and ``truth``. Any z of its own is kept in front.
        columns: Of the new z.
        seed: Fixes the direction and the phases.

    Returns:
        The new task, whose ``sample`` gives ``(x, y, z)``.

    Example:
        >>> import depbench
        >>> spurious = depbench.confound(depbench.task("gaussian", rho=0.0))
        >>> len(spurious.sample(10)), spurious.truth("mi")
        (3, 0.0)
    """
    check_count("columns", columns, most=_MAX_Z_COLUMNS)
    random = Random(seed)
    direction = torch.nn.functional.normalize(random.normal(columns, 1), dim=0)
    phases = 2 * math.pi * random.uniform(2)
    x_action = partial(_moved, direction=direction, phases=phases)
    y_action = partial(_moved, direction=direction, phases=phases + random.uniform(2))
    return Confounded(_as_task(task), columns, x_action, y_action)


@dataclass(frozen=True)
class Confounded(Sampled):
    """``base`` with a standard normal z of so many columns acting on x and on y."""

    base: Task
    columns: int
    x_action: Action
    y_action: Action

    def _draw(self, n: int, random: Random) -> Variables:
        x, y, old_z = self.base._draw(n, random)
        z = random.normal(n, self.columns)
        return self.x_action(x, z), self.y_action(y, z), torch.cat([old_z, z], 1)

    def _chi2(self) -> float:
        return self.base._chi2()

    def _mi(self) -> float:
        return self.base._mi()


def _moved(values: Tensor, z: Tensor, direction: Tensor, phases: Tensor) -> Tensor:
    along = z @ direction.to(z)
    centre = along + 2 * (2 * along + phases[0]).sin()
    spread = (0.7 * (1.5 * along + phases[1]).cos()).exp()
    return centre + spread * values


# A user's own task, as one that the parts can take


@dataclass(frozen=True)
class _Own(Sampled):
    own: Any

    def _draw(self, n: int, random: Random) -> Variables:
        drawn = self.own.sample(n, random.seed())
        rule = f"{type(self.own).__name__}.sample(n, seed) must return (x, y) or (x, y, z), each n rows of numbers"
        try:
            variables = [np.array(variable, dtype=np.float64, ndmin=1) for variable in drawn]
        except (TypeError, ValueError) as error:
            raise InputError(f"{rule}: {error}.") from error
        if len(variables) not in (2, 3) or any(len(variable) != n for variable in variables):
            raise InputError(f"{rule}.")
        x, y, *z = (as_variable(variable, random) for variable in variables)
        return x, y, z[0] if z else no_columns(n, random)

    def _chi2(self) -> float:
        return true_value(self.own, "chi2", {})

    def _mi(self) -> float:
        return true_value(self.own, "mi", {})


def _as_task(task: Any) -> Task:
    """A built-in task as it is, or any object with ``sample`` and ``truth`` as a task."""
    if isinstance(task, Task):
        return task
    has_methods = all(callable(getattr(task, method, None)) for method in ("sample", "truth"))
    if isinstance(task, type) or not has_methods:
        raise InputError(
            f"{task!r} is not a task. Pass what depbench.task(name) returns, or an object with the methods "
            "sample(n, seed) and truth(measure)."
        )
    return _Own(task)


def _widths(task: Task) -> tuple[int, int]:
    """The columns of x and of y."""
    x, y, _ = task._draw(2, Random(0))
    return x.shape[1], y.shape[1]
