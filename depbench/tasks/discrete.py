"""Tasks with a discrete side."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import xlogy
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.mixture import GaussianMixture
from depbench.core.options import check_between
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task, categorical
from depbench.tasks.lattice import NORMAL_REACH, Lattice, midpoints


def _first_given_rest(table: np.ndarray) -> Law:
    """The law of a table's first axis, given the others."""
    totals = table.sum(0)
    shares = torch.from_numpy(np.moveaxis(table / np.where(totals > 0, totals, 1), 0, -1))

    def probabilities(given: Tensor) -> Tensor:
        return shares.to(given)[tuple(given.long().T)].expand(len(given), -1)

    return categorical(len(table), probabilities)


class Table(Task):
    """Any joint table of weights, with the axes (x, y) or (x, y, z)."""

    def __init__(self, weights: ArrayLike = ((4, 1), (1, 4))) -> None:
        table = np.array(weights, dtype=np.float64)
        are_weights = np.isfinite(table).all() and (table >= 0).all() and table.sum() > 0
        if table.ndim not in (2, 3) or not are_weights:
            raise InputError("weights must be a table with two or three axes of finite, non-negative numbers.")
        self.table = table / table.sum()

    def conditionals(self) -> Conditionals:
        table = self.table
        return Conditionals(
            x_given_y=_first_given_rest(table),
            y_given_x=_first_given_rest(table.swapaxes(0, 1)),
            x_marginal=_first_given_rest(table.sum(1)),
            y_marginal=_first_given_rest(table.sum(0)),
            z_marginal=_first_given_rest(table.sum((0, 1))) if table.ndim == 3 else None,
        )

    def _ratios(self) -> np.ndarray:
        """p(x, y | z) / (p(x | z) p(y | z)) in each cell."""
        product = self.table.sum(1, keepdims=True) * self.table.sum(0, keepdims=True)
        return self.table * self.table.sum((0, 1)) / np.where(product > 0, product, 1)

    def _chi2(self) -> float:
        return (self.table * self._ratios()).sum() - 1

    def _mi(self) -> float:
        return xlogy(self.table, self._ratios()).sum()

    def _lattice(self) -> Lattice | None:
        if self.table.ndim == 3:
            return None
        return Lattice.of(np.arange(len(self.table)), np.arange(self.table.shape[1]), self.table)

    def _dcor(self) -> float:
        # Labels have no order, so all distinct ones lie equally far apart.
        mass = self._lattice_for("dcor").mass
        return Lattice(np.eye(len(mass)), np.eye(mass.shape[1]), mass).dcor()


@dataclass(frozen=True)
class Groups(Task):
    """y marks a group that holds ``share`` of the rows, and x ~ N(shift · y, 1)."""

    share: float = 0.2
    shift: float = 2.0

    def __post_init__(self) -> None:
        check_between("share", self.share, 0, 1)
        check_between("shift", self.shift, -math.inf)

    def _law(self) -> GaussianMixture:
        shares = torch.tensor([1 - self.share, self.share], dtype=torch.float64, device="cpu")
        return GaussianMixture(shares, shares.new_tensor([[0], [self.shift]]), shares.new_ones(2, 1, 1))

    def conditionals(self) -> Conditionals:
        law = self._law()

        def x_density(x: Tensor, y: Tensor) -> Tensor:
            return -0.5 * ((x - self.shift * y).square() + math.log(2 * math.pi))

        def x_draw(y: Tensor, random: Random) -> Tensor:
            return self.shift * y + random.normal(len(y), 1)

        return Conditionals(
            x_given_y=Law(x_density, x_draw),
            y_given_x=categorical(2, lambda x: law.component_log_probs(x).softmax(0).T),
            x_marginal=law.conditional([0], []),
            y_marginal=categorical(2, lambda given: law.weights.to(given).expand(len(given), -1)),
        )

    def _joint_density(self, x: Tensor) -> np.ndarray:
        """Of each group at these values of x (a,): (2, a)."""
        return self._law().component_log_probs(x[:, None]).exp().numpy()

    def _lattice(self) -> Lattice:
        x = midpoints(min(0, self.shift) - NORMAL_REACH, max(0, self.shift) + NORMAL_REACH)
        return Lattice.of(x, np.arange(2), self._joint_density(torch.as_tensor(x)).T)

    def _cells(self) -> Table:
        """The law as a table. It can be wider and finer than the lattice, since nothing is summed over pairs."""
        x = torch.linspace(min(0, self.shift) - 10, max(0, self.shift) + 10, 4001, dtype=torch.float64)
        return Table(self._joint_density(x))

    def _chi2(self) -> float:
        return self._cells().truth("chi2")

    def _mi(self) -> float:
        return self._cells().truth("mi")
