"""Dependence that gets finer, but no weaker, as the frequency grows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.options import check_between, check_count
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task
from depbench.tasks.lattice import NODES, Lattice, midpoints

# With fewer nodes to a period, the lattice would misstate hsic and dcor, so they count as unknown.
_NODES_A_PERIOD = 40


@dataclass(frozen=True)
class Sinusoid(Task):
    """A density proportional to 1 + amplitude · sin(frequency · x) sin(frequency · y) on [−π, π]²."""

    frequency: int = 1
    amplitude: float = 1.0

    def __post_init__(self) -> None:
        check_count("frequency", self.frequency)
        check_between("amplitude", self.amplitude, -math.inf)
        if abs(self.amplitude) > 1:
            raise InputError(f"amplitude must be from -1 to 1, not {self.amplitude!r}.")

    def conditionals(self) -> Conditionals:
        def tilt(value: Tensor, given: Tensor) -> Tensor:
            """The density over the uniform one. Given nothing, it is 1."""
            other = (self.frequency * given).sin().sum(1, keepdim=True)
            return 1 + self.amplitude * (self.frequency * value).sin() * other

        def density(value: Tensor, given: Tensor) -> Tensor:
            return (tilt(value, given) / (2 * math.pi)).log().where(value.abs() <= math.pi, -math.inf)

        def draw(given: Tensor, random: Random) -> Tensor:
            # The tilts at v and −v sum to 2, so a choice of sign does what rejection would.
            value = math.pi * (2 * random.uniform(len(given), 1) - 1)
            return value.where(2 * random.uniform(len(given), 1) < tilt(value, given), -value)

        law = Law(density, draw)
        return Conditionals(law, law, law, law)

    def _chi2(self) -> float:
        return self.amplitude**2 / 4

    def _mi(self) -> float:
        wave = np.sin(midpoints(-math.pi, math.pi))  # Each period holds the same, so the frequency drops out.
        ratio = 1 + self.amplitude * np.outer(wave, wave)
        return xlogy(ratio, ratio).mean()

    def _lattice(self) -> Lattice | None:
        if self.frequency * _NODES_A_PERIOD > NODES:
            return None
        nodes = midpoints(-math.pi, math.pi)
        wave = np.sin(self.frequency * nodes)
        return Lattice.of(nodes, nodes, 1 + self.amplitude * np.outer(wave, wave))
