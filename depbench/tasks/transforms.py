"""Tasks made from others. An injective map of either side keeps chi2 and mi, but not hsic or dcor.

The maps are those of BMI: Czyż et al. (2023), "Beyond Normal: On the Evaluation of Mutual Information Estimators".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.protocols import Conditional, Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task
from depbench.tasks.lattice import Lattice

Map = Callable[[Tensor], Tensor]

# Enough rows to show whether a side stays within the range that a map needs.
_TRIAL_ROWS = 256

# Each halves the bracket, so this many exhaust a float64's digits.
_BISECTIONS = 55


@dataclass(frozen=True)
class Mapped(Task):
    """``base`` seen through an injective map of each side."""

    base: Task
    x_map: Map
    y_map: Map

    def __post_init__(self) -> None:
        self._draw(_TRIAL_ROWS, Random(0))  # A map refuses a side that it does not suit: let it do so now.

    def conditionals(self) -> Conditionals:
        raise UnsupportedError("A transformed task offers samples only: pass the x and y of task.sample(n).")

    def _draw(self, n: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        x, y, z = self.base._draw(n, random)
        return self.x_map(x), self.y_map(y), z

    def _chi2(self) -> float:
        return self.base._chi2()

    def _mi(self) -> float:
        return self.base._mi()

    def _lattice(self) -> Lattice | None:
        nodes = self.base._lattice()
        if nodes is None:
            return None
        x = self.x_map(torch.as_tensor(nodes.x))
        y = self.y_map(torch.as_tensor(nodes.y))
        return replace(nodes, x=x.numpy(), y=y.numpy())


@dataclass(frozen=True)
class Independent(Task):
    """The two margins of ``base``, drawn apart. With a z, they are independent given z."""

    base: Task

    def conditionals(self) -> Conditionals:
        model = self.base.conditionals()
        x = model.x_marginal
        y = model.y_marginal
        return Conditionals(_ignoring(x, y.dim), _ignoring(y, x.dim), x, y, model.z_marginal)

    def _draw(self, n: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        if isinstance(self.base, Mapped):
            return replace(self.base, base=Independent(self.base.base))._draw(n, random)
        return super()._draw(n, random)

    def _chi2(self) -> float:
        return 0.0

    def _mi(self) -> float:
        return 0.0


def _ignoring(margin: Conditional, columns: int) -> Law:
    """A margin, as a conditional that ignores the first so many columns that it is given."""

    def density(value: Tensor, given: Tensor) -> Tensor:
        return margin.log_prob(value, given[:, columns:])

    def draw(given: Tensor, random: Random) -> Tensor:
        return margin.sample(given[:, columns:], random)

    return Law(density, draw, margin.levels, margin.dim)


def _half_cube(values: Tensor) -> Tensor:
    return values * values.abs().sqrt()


def _wiggly_x(x: Tensor) -> Tensor:
    return x + 0.4 * x.sin() + 0.2 * (1.7 * x + 1).sin() + 0.03 * (3.3 * x - 2.5).sin()


def _wiggly_y(y: Tensor) -> Tensor:
    return y - 0.4 * (0.4 * y).sin() + 0.17 * (1.3 * y + 3.5).sin() + 0.02 * (4.3 * y - 2.5).sin()


def _spiral(values: Tensor, axis: int) -> Tensor:
    """Rotate this axis towards the next by the angle ‖v‖²/d. It keeps ‖v‖, so it can be undone."""
    if values.shape[1] < axis + 2:
        raise InputError("spiral needs a task with at least 2 columns in x and 3 in y.")
    angle = values.square().mean(1)
    first = values[:, axis]
    second = values[:, axis + 1]
    turned = values.clone()
    turned[:, axis] = angle.cos() * first - angle.sin() * second
    turned[:, axis + 1] = angle.sin() * first + angle.cos() * second
    return turned


def _swiss_roll(values: Tensor) -> Tensor:
    if values.shape[1] != 1 or values.min() < 0 or values.max() > 1:
        raise InputError("swissroll_x needs a task whose x is one column from 0 to 1, as after normal_cdf.")
    turn = 1.5 * math.pi * (1 + 2 * values)
    return torch.cat([turn * turn.cos(), turn * turn.sin()], 1) / 21


def _two_modes(normal: Tensor, share: float, first: float, second: float) -> Tensor:
    """The quantile of share · N(first, 1) + (1 − share) · N(second, 1) at Φ(normal), by bisection."""
    sign = torch.where(normal > 0, -1.0, 1.0)  # The nearer tail keeps its digits.
    wanted_tail = torch.special.ndtr(sign * normal)
    low = normal + first
    high = normal + second
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        first_tail = torch.special.ndtr(sign * (middle - first))
        second_tail = torch.special.ndtr(sign * (middle - second))
        is_below = sign * (share * first_tail + (1 - share) * second_tail - wanted_tail) < 0
        low = middle.where(is_below, low)
        high = high.where(is_below, middle)
    return low


def bimodal(base: Task) -> Task:
    """Standard normal margins become 0.3 N(0, 1) + 0.7 N(5, 1) and 0.5 N(−1, 1) + 0.5 N(3, 1)."""
    x_map = partial(_two_modes, share=0.3, first=0.0, second=5.0)
    y_map = partial(_two_modes, share=0.5, first=-1.0, second=3.0)
    return Mapped(base, x_map, y_map)


# A transform's name, and a hyphen, prefix its base's name.
TRANSFORMS: dict[str, Callable[[Task], Task]] = {
    "normal_cdf": lambda base: Mapped(base, torch.special.ndtr, torch.special.ndtr),
    "half_cube": lambda base: Mapped(base, _half_cube, _half_cube),
    "asinh": lambda base: Mapped(base, torch.asinh, torch.asinh),
    "wiggly": lambda base: Mapped(base, _wiggly_x, _wiggly_y),
    "spiral": lambda base: Mapped(base, partial(_spiral, axis=0), partial(_spiral, axis=1)),
    "swissroll_x": lambda base: Mapped(base, _swiss_roll, torch.clone),
    "independent": Independent,
}
