"""Tasks made from others. An injective map of either variable keeps chi2 and mi, but not hsic or dcor.

The maps are those of BMI: Czyż et al. (2023), "Beyond Normal: On the Evaluation of Mutual Information Estimators".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from depbench.core.conditionals import Conditional, Conditionals
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task, categorical
from depbench.tasks.kernels import Lattice

Map = Callable[[Tensor], Tensor]

# Enough rows to show whether a variable stays within the range that a map needs.
_TRIAL_ROWS = 256

# Each halves the bracket, so this many exhaust a float64's digits.
_BISECTIONS = 55


@dataclass(frozen=True)
class Mapped(Task):
    """``base`` seen through an injective map of each variable."""

    base: Task
    x_map: Map
    y_map: Map

    def __post_init__(self) -> None:
        self._draw(_TRIAL_ROWS, Random(0))  # A map refuses a variable that it does not suit: let it do so now.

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


# Tasks as the levels of a discrete z


@dataclass(frozen=True)
class Strata(Task):
    """z picks one of ``parts``, by their ``shares``, and moves each continuous variable by ``shift`` · z.

    The truth is the mean of the parts' by share (CHI2 Eq. 4). A shift makes x and y dependent when z is ignored.
    """

    parts: Sequence[Task]
    shares: Sequence[float]
    shift: float = 0.0

    def conditionals(self) -> Conditionals:
        models = [part.conditionals() for part in self.parts]
        x_shift = self._shift_of(models[0].x_marginal)
        y_shift = self._shift_of(models[0].y_marginal)
        return Conditionals(
            x_given_y=_by_level([model.x_given_y for model in models], x_shift, y_shift),
            y_given_x=_by_level([model.y_given_x for model in models], y_shift, x_shift),
            x_marginal=_by_level([model.x_marginal for model in models], x_shift, 0.0),
            y_marginal=_by_level([model.y_marginal for model in models], y_shift, 0.0),
            z_marginal=categorical(len(models), lambda given: given.new_tensor(self.shares).expand(len(given), -1)),
        )

    def _shift_of(self, variable: Conditional) -> float:
        """Labels do not move."""
        return 0.0 if variable.levels else self.shift

    def _mean(self, values: Sequence[float]) -> float:
        return float(np.dot(self.shares, values))

    def _chi2(self) -> float:
        return self._mean([part._chi2() for part in self.parts])

    def _mi(self) -> float:
        return self._mean([part._mi() for part in self.parts])

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return self._mean([part.truth("hsic", bandwidth, normalize) for part in self.parts])

    def _dcor(self) -> float:
        return self._mean([part.truth("dcor") ** 2 for part in self.parts]) ** 0.5


def _by_level(laws: Sequence[Conditional], shift: float, given_shift: float) -> Law:
    """The last conditioning column picks the distribution."""

    def density(value: Tensor, given: Tensor) -> Tensor:
        result = value.new_empty(len(value))
        for level, law in enumerate(laws):
            rows = given[:, -1] == level
            if rows.any():
                result[rows] = law.log_prob(value[rows] - shift * level, given[rows, :-1] - given_shift * level)
        return result

    def draw(given: Tensor, random: Random) -> Tensor:
        result = given.new_empty(len(given), laws[0].dim)
        for level, law in enumerate(laws):
            rows = given[:, -1] == level
            if rows.any():
                result[rows] = law.sample(given[rows, :-1] - given_shift * level, random) + shift * level
        return result

    return Law(density, draw, laws[0].levels, laws[0].dim)
