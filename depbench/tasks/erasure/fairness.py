"""A classification task whose most accurate classifier is known at every parity gap."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from depbench.core.randomness import Random
from depbench.tasks.erasure.base import ErasureTask, Rows, random_axes

# The four cells, in the order (y, s) = (0, 0), (0, 1), (1, 0), (1, 1). Each is normal on two axes.
_SHARES = torch.tensor([0.25, 0.28, 0.35, 0.12], dtype=torch.float64)
_MEANS = torch.tensor([[-0.8, -0.7], [-1.2, 0.8], [1.2, -0.5], [0.6, 1.0]], dtype=torch.float64)
_SCALES = torch.tensor([[1.0, 0.9], [0.8, 1.1], [0.9, 1.0], [1.1, 0.8]], dtype=torch.float64)
_Y = torch.tensor([0, 0, 1, 1])
_S = torch.tensor([0, 1, 0, 1])

_REACH = 6.5  # The plane is integrated this far from the origin,
_NODES = 401  # on so many nodes an axis. The frontier is then right to 1e-4.
_MULTIPLIERS = np.linspace(0.0, 0.5, 101)  # The gap changes sign well before the last.


class Stakes(NamedTuple):
    """What answering 1 does at each x, as (n,) tensors.

    Attributes:
        label: P(y = 1 | x). The answer is wrong with the remaining probability.
        parity: P(s = 0 | x) / P(s = 0) − P(s = 1 | x) / P(s = 1). The parity gap is its mean product with the answer.
    """

    label: Tensor
    parity: Tensor

    def error_and_gap(self, answers: Tensor, shares: Tensor) -> tuple[float, float]:
        """Of boolean answers (n,) at points with these shares (n,). The gap is signed."""
        wrong = torch.where(answers, 1 - self.label, self.label)
        return float(shares @ wrong), float(shares @ (answers * self.parity))


class FairClassification(ErasureTask):
    """Predict y from x alone, with equal rates of positive answers in both groups of s.

    Error and gap are both linear in the answers. So the most accurate classifier at any gap answers 1 where
    2 P(y = 1 | x) − 1 > λ · parity(x), for some λ (Menon and Williamson, 2018).
    """

    def __init__(self, columns: int = 6) -> None:
        self.columns = columns
        self.levels = {"s": 2}
        self._axes = random_axes(columns)

    def optimum(self) -> float:
        return self.least_error(0.0)

    def least_error(self, gap: float) -> float:
        """The error of the best classifier whose parity gap is at most ``gap``."""
        gaps, errors = self.frontier
        return float(np.interp(gap, gaps, errors))

    @cached_property
    def frontier(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising gaps, from 0 to that of the best classifier of all, and the least error at each."""
        line = torch.linspace(-_REACH, _REACH, _NODES, dtype=torch.float64)
        joint = _joint_densities(torch.cartesian_prod(line, line))
        shares = joint.sum(1) / joint.sum()
        stakes = _stakes(joint)
        points = []
        for multiplier in _MULTIPLIERS[::-1]:
            answers = 2 * stakes.label - 1 > multiplier * stakes.parity
            points.append(stakes.error_and_gap(answers, shares))
        errors, gaps = np.transpose(points)
        kept = np.append(0.0, gaps[gaps > 0])
        return kept, np.interp(kept, gaps, errors)

    def stakes(self, x: Tensor) -> Stakes:
        plane = x.double() @ self._axes[:2].T
        return _stakes(_joint_densities(plane))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        shares = _SHARES
        if balanced:
            shares = _SHARES / (2 * _group_shares()[_S])
        cell = random.categorical(shares.expand(rows, -1))
        values = random.normal(rows, self.columns)
        values[:, :2] = _MEANS[cell] + _SCALES[cell] * values[:, :2]
        return Rows((values @ self._axes).float(), _S[cell], y=_Y[cell])


def _group_shares() -> Tensor:
    return _S.bincount(_SHARES)


def _joint_densities(plane: Tensor) -> Tensor:
    """p(x, y, s) on the two axes that matter: (n, 2) -> (n, 4)."""
    return _SHARES * Normal(_MEANS, _SCALES).log_prob(plane[:, None]).sum(2).exp()


def _stakes(joint: Tensor) -> Stakes:
    cells = joint / joint.sum(1, keepdim=True)
    signs = 1 - 2 * _S
    return Stakes(cells @ _Y.double(), cells @ (signs / _group_shares()[_S]))
