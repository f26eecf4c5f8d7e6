"""Groups whose columns are independent along axes that they all share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.tasks.erasure.base import ErasureTask, Rows, random_axes
from depbench.tasks.erasure.shapes import SCORE_SHARES, SCORES, shape_table


@dataclass(frozen=True)
class Group:
    """One label of s. Each sequence describes the first axes; the other axes are standard normal."""

    share: float
    means: Sequence[float] = ()
    scales: Sequence[float] = ()
    shapes: Sequence[str] = ()

    def quantiles(self, columns: int) -> np.ndarray:
        """Each axis's quantiles at ``SCORES``: (d, scores)."""
        table = np.tile(SCORES, (columns, 1))
        for axis, shape in enumerate(self.shapes):
            table[axis] = shape_table(shape)
        table[: len(self.scales)] *= np.reshape(self.scales, (-1, 1))
        table[: len(self.means)] += np.reshape(self.means, (-1, 1))
        return table


class Groups(ErasureTask):
    """Labelled groups. Transport between them moves each axis by itself, from quantile to quantile.

    With Q_gj the quantile function of group g on axis j, the optimum is Σ_j ∫ Var_g[Q_gj(u)] du.

    Args:
        groups: Their shares sum to 1.
        axes: Makes the rotation (d, d) whose rows are the axes.
    """

    def __init__(self, columns: int, groups: Sequence[Group], axes: Callable[[int], Tensor] = random_axes) -> None:
        self.columns = columns
        self.levels = {"s": len(groups)}
        self.shares = np.array([group.share for group in groups])
        self._quantiles = np.stack([group.quantiles(columns) for group in groups])
        self._axes = axes(columns)

    def optimum(self) -> float:
        barycentre = np.average(self._quantiles, axis=0, weights=self.shares)
        variance = np.average((self._quantiles - barycentre) ** 2, axis=0, weights=self.shares)
        return float(variance.sum(0) @ SCORE_SHARES)

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        shares = torch.from_numpy(self.shares)
        if balanced:
            shares = torch.full_like(shares, 1 / len(shares))
        s = random.categorical(shares.expand(rows, -1))
        return Rows(self.given(s, random), s)

    def given(self, s: Tensor, random: Random) -> Tensor:
        """One x for each label in s: (n,) -> (n, d). Normal scores are looked up in their groups' quantiles."""
        spacing = SCORES[1] - SCORES[0]
        places = (random.normal(len(s), self.columns).clamp(SCORES[0], SCORES[-2]) - SCORES[0]) / spacing
        below = places.long()
        tables = torch.from_numpy(self._quantiles)
        group = s[:, None]
        axis = torch.arange(self.columns)
        values = torch.lerp(tables[group, axis, below], tables[group, axis, below + 1], places - below)
        return (values @ self._axes).float()


class GivenLabel(ErasureTask):
    """Groups within each of equally likely labels z. s is removed given z, so the optimum is the mean of theirs."""

    def __init__(self, *by_label: Groups) -> None:
        self.columns = by_label[0].columns
        self.levels = {**by_label[0].levels, "z": len(by_label)}
        self.by_label = by_label

    def optimum(self) -> float:
        return float(np.mean([task.optimum() for task in self.by_label]))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        candidates = [task.draw(rows, random, balanced) for task in self.by_label]
        z = random.categorical(torch.full((rows, len(candidates)), 1 / len(candidates)))
        row = torch.arange(rows)
        x = torch.stack([candidate.x for candidate in candidates])[z, row]
        s = torch.stack([candidate.s for candidate in candidates])[z, row]
        return Rows(x, s, z)
