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
from depbench.tasks.lattice import Lattice, gaussian_gram, midpoints

# Gauss-Legendre nodes over each of x and the noise. The kernels are smooth in both, so few are needed.
_QUADRATURE_NODES = 48


def _uniform(limits: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Law:
    def density(value: Tensor, given: Tensor) -> Tensor:
        low, high = limits(given)
        is_inside = (low <= value) & (value <= high) & (low < high)
        return torch.where(is_inside, -(high - low).log(), -math.inf)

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

        def y_limits(x: Tensor) -> tuple[Tensor, Tensor]:
            return x - reach, x + reach

        def unit_limits(given: Tensor) -> tuple[Tensor, Tensor]:
            return given.new_zeros(len(given), 1), given.new_ones(len(given), 1)

        def y_density(y: Tensor, _: Tensor) -> Tensor:
            low, high = x_limits(y)
            return ((high - low) / (2 * reach)).log()

        def y_draw(given: Tensor, random: Random) -> Tensor:
            return random.uniform(len(given)) + reach * (2 * random.uniform(len(given)) - 1)

        return Conditionals(
            x_given_y=_uniform(x_limits),
            y_given_x=_uniform(y_limits),
            x_marginal=_uniform(unit_limits),
            y_marginal=Law(y_density, y_draw),
        )

    def _chi2(self) -> float:
        return 1 / (2 * self.epsilon)

    def _mi(self) -> float:
        if self.epsilon <= 0.5:  # The noise is narrower than x.
            return self.epsilon - math.log(2 * self.epsilon)
        return 1 / (4 * self.epsilon)

    def _lattice(self) -> Lattice:
        x = midpoints(0, 1)
        y = midpoints(-self.epsilon, 1 + self.epsilon)
        # A cell on the edge of the band counts by the share of it that lies inside.
        depth_in_cells = (self.epsilon - np.abs(y - x[:, None])) / (y[1] - y[0])
        return Lattice.of(x, y, np.clip(depth_in_cells + 0.5, 0, 1))

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        # Nodes over x and the noise make a weighted sample, whose V-statistic is the truth.
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
        x = np.repeat((nodes + 1) / 2, len(nodes))
        y = x + self.epsilon * np.tile(nodes, len(nodes))
        mass = np.outer(weights, weights).ravel() / 4
        x_gram = _centred_gram(x, mass, bandwidth)
        y_gram = _centred_gram(y, mass, bandwidth)
        value = mass @ (x_gram * y_gram) @ mass
        if normalize:
            value /= math.sqrt((mass @ x_gram**2 @ mass) * (mass @ y_gram**2 @ mass))
        return value


def _centred_gram(values: np.ndarray, mass: np.ndarray, bandwidth: float) -> np.ndarray:
    gram = gaussian_gram(values[:, None], bandwidth)
    means = gram @ mass
    return gram - means - means[:, None] + means @ mass
