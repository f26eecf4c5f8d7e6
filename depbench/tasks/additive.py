"""Uniform noise added to a uniform variable: a density with sharp edges."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from depbench.core.options import check_between
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task
from depbench.tasks.lattice import Lattice, midpoints


def _uniform(limits: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Law:
    def density(value: Tensor, given: Tensor) -> Tensor:
        low, high = limits(given)
        return torch.where((low <= value) & (value <= high) & (low < high), -(high - low).log(), -math.inf)

    def draw(given: Tensor, random: Random) -> Tensor:
        low, high = limits(given)
        return low + (high - low) * random.uniform(len(given), 1)

    return Law(density, draw)


@dataclass(frozen=True)
class Additive(Task):
    """x ~ U(0, 1) and y = x + U(−epsilon, epsilon)."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_between("epsilon", self.epsilon)

    def conditionals(self) -> Conditionals:
        reach = self.epsilon

        def x_limits(y: Tensor) -> tuple[Tensor, Tensor]:
            return (y - reach).clamp(0, 1), (y + reach).clamp(0, 1)

        def y_density(y: Tensor, _: Tensor) -> Tensor:
            low, high = x_limits(y)
            return ((high - low) / (2 * reach)).log()

        def y_draw(given: Tensor, random: Random) -> Tensor:
            return random.uniform(len(given)) + reach * (2 * random.uniform(len(given)) - 1)

        return Conditionals(
            x_given_y=_uniform(x_limits),
            y_given_x=_uniform(lambda x: (x - reach, x + reach)),
            x_marginal=_uniform(lambda given: (given.new_zeros(len(given), 1), given.new_ones(len(given), 1))),
            y_marginal=Law(y_density, y_draw),
        )

    def _chi2(self) -> float:
        return 1 / (2 * self.epsilon)

    def _mi(self) -> float:
        return self.epsilon - math.log(2 * self.epsilon) if self.epsilon <= 0.5 else 1 / (4 * self.epsilon)

    def _lattice(self) -> Lattice:
        x, y = midpoints(0, 1), midpoints(-self.epsilon, 1 + self.epsilon)
        # A cell on the edge of the band counts by the share of it that lies inside.
        return Lattice.of(x, y, np.clip((self.epsilon - np.abs(y - x[:, None])) / (y[1] - y[0]) + 0.5, 0, 1))

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        # Gauss-Legendre nodes over x and the noise make a weighted sample, whose V-statistic is the truth.
        nodes, weights = np.polynomial.legendre.leggauss(48)
        x = np.repeat((nodes + 1) / 2, len(nodes))
        y, mass = x + self.epsilon * np.tile(nodes, len(nodes)), np.outer(weights, weights).ravel() / 4

        def centred(values: np.ndarray) -> np.ndarray:
            gram = np.exp(-((values[:, None] - values) ** 2) / (2 * bandwidth**2))
            means = gram @ mass
            return gram - means - means[:, None] + means @ mass

        first, second = centred(x), centred(y)
        scale = math.sqrt((mass @ first**2 @ mass) * (mass @ second**2 @ mass)) if normalize else 1.0
        return mass @ (first * second) @ mass / scale
