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
from depbench.tasks.base import Law, Task, categorical
from depbench.tasks.lattice import Lattice, midpoints


class Table(Task):
    """Any joint table of weights, with the axes (x, y) or (x, y, z)."""

    def __init__(self, weights: ArrayLike = ((4, 1), (1, 4))) -> None:
        table = np.array(weights, dtype=np.float64)
        if table.ndim not in (2, 3) or not (np.isfinite(table).all() and table.min() >= 0 and table.sum() > 0):
            raise InputError("weights must be a table with two or three axes of finite, non-negative numbers.")
        self.table = table / table.sum()

    def conditionals(self) -> Conditionals:
        def law(table: np.ndarray) -> Law:
            """The first axis given the others."""
            totals = table.sum(0)
            shares = torch.as_tensor(np.moveaxis(table / np.where(totals > 0, totals, 1), 0, -1))
            return categorical(len(table), lambda given: shares.to(given)[tuple(given.long().T)].expand(len(given), -1))

        table = self.table
        given_z = law(table.sum((0, 1))) if table.ndim == 3 else None
        return Conditionals(law(table), law(table.swapaxes(0, 1)), law(table.sum(1)), law(table.sum(0)), given_z)

    def _ratios(self) -> np.ndarray:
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
        shares = torch.tensor([1 - self.share, self.share], dtype=torch.float64)
        return GaussianMixture(shares, shares.new_tensor([[0], [self.shift]]), shares.new_ones(2, 1, 1))

    def conditionals(self) -> Conditionals:
        law = self._law()

        def x_density(x: Tensor, y: Tensor) -> Tensor:
            return -0.5 * ((x - self.shift * y).square() + math.log(2 * math.pi))

        return Conditionals(
            x_given_y=Law(x_density, lambda y, random: self.shift * y + random.normal(len(y), 1)),
            y_given_x=categorical(2, lambda x: law.component_log_probs(x).softmax(0).T),
            x_marginal=law.conditional([0], []),
            y_marginal=categorical(2, lambda given: law.weights.to(given).expand(len(given), -1)),
        )

    def _lattice(self) -> Lattice:
        x = midpoints(min(0, self.shift) - 7, max(0, self.shift) + 7)
        return Lattice.of(x, np.arange(2), self._law().component_log_probs(torch.as_tensor(x)[:, None]).exp().numpy().T)

    def _cells(self) -> Table:
        nodes = torch.linspace(min(0, self.shift) - 10, max(0, self.shift) + 10, 4001, dtype=torch.float64)
        return Table(self._law().component_log_probs(nodes[:, None]).exp().numpy())

    def _chi2(self) -> float:
        return self._cells().truth("chi2")

    def _mi(self) -> float:
        return self._cells().truth("mi")
