"""Heavy tails that both sides share: uncorrelated, with finite mi and infinite chi2."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from depbench.core.options import check_between, check_count
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task

# A uniform draw is kept this far from 0 and 1, where the chi-square quantile is infinite or 0.
_EDGE = 1e-16


def _law(dim: int, freedom: float) -> Law:
    """Some columns of a Student-t with identity dispersion, given any others: again a Student-t."""

    def parts(given: Tensor) -> tuple[float, Tensor]:
        return freedom + given.shape[1], freedom + given.square().sum(1)

    def density(value: Tensor, given: Tensor) -> Tensor:
        degrees, spread = parts(given)
        constant = math.lgamma((degrees + dim) / 2) - math.lgamma(degrees / 2)
        tail = (degrees + dim) / 2 * torch.log1p(value.square().sum(1) / spread)
        return constant - dim / 2 * (math.pi * spread).log() - tail

    def draw(given: Tensor, random: Random) -> Tensor:
        degrees, spread = parts(given)
        uniform = random.uniform(len(given)).double().cpu().numpy()
        chi_square = special.chdtri(degrees, np.clip(uniform, _EDGE, 1 - _EDGE))
        scales = (spread / random.place(torch.from_numpy(chi_square))).sqrt()
        return random.normal(len(given), dim) * scales[:, None]

    return Law(density, draw, dim=dim)


@dataclass(frozen=True)
class Student(Task):
    """A joint Student-t with identity dispersion and ``dim`` columns a side. One random scale is all they share."""

    dim: int = 1
    freedom: float = 3.0

    def __post_init__(self) -> None:
        check_count("dim", self.dim)
        check_between("freedom", self.freedom)

    def conditionals(self) -> Conditionals:
        law = _law(self.dim, self.freedom)
        return Conditionals(law, law, law, law)

    def _chi2(self) -> float:
        # Far out, p(x, y)² / (p(x) p(y)) falls as radius^(−2 dim), so its integral diverges at any freedom.
        return math.inf

    def _mi(self) -> float:
        def term(columns: int) -> float:
            half = (self.freedom + columns) / 2
            return math.lgamma(half) - half * special.digamma(half)

        return term(0) + term(2 * self.dim) - 2 * term(self.dim)
