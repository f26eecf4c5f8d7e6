"""A continuous s that moves the means and the scales of normal columns."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.tasks.erasure.base import ErasureTask, Rows, random_axes
from depbench.tasks.erasure.shapes import SCORE_SHARES, SCORES

Curve = Callable[[Tensor], Tensor]


class Quantity(ErasureTask):
    """s is standard normal, and along shared axes x_j = m_j(s) + σ_j(s) ε_j. The optimum is Σ_j Var m_j + Var σ_j.

    Args:
        means: m_j of the first axes. The others have 0.
        scales: σ_j of the last axes. The others have 1.
    """

    def __init__(self, columns: int, means: Sequence[Curve], scales: Sequence[Curve]) -> None:
        self.columns = columns
        self.levels = {"s": None}
        self._means = means
        self._scales = scales
        self._axes = random_axes(columns)

    def optimum(self) -> float:
        shares = torch.from_numpy(SCORE_SHARES)
        curves = torch.cat(self._moments(torch.from_numpy(SCORES)), dim=1)
        deviations = curves - shares @ curves
        return float(shares @ deviations.square().sum(1))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        s = random.normal(rows)
        return Rows(self.given(s, random), s.float())

    def given(self, s: Tensor, random: Random) -> Tensor:
        """One x for each value of s: (n,) -> (n, d)."""
        means, scales = self._moments(s)
        values = means + scales * random.normal(len(s), self.columns)
        return (values @ self._axes).float()

    def _moments(self, s: Tensor) -> tuple[Tensor, Tensor]:
        means = s.new_zeros(len(s), self.columns)
        for axis, curve in enumerate(self._means):
            means[:, axis] = curve(s)
        scales = torch.ones_like(means)
        for axis, curve in enumerate(self._scales, start=self.columns - len(self._scales)):
            scales[:, axis] = curve(s)
        return means, scales
