"""Every column of one basis against every column of another, as one matrix product."""

from functools import cached_property

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from depbench.estimators.auto.scoring.bases import Basis, used_functions
from depbench.estimators.auto.scoring.nulls import Null, by_view
from depbench.estimators.auto.scoring.units import cross
from depbench.estimators.auto.scoring.views import LEFT_RESOLUTIONS, RIGHT_RESOLUTIONS, SHARES, simes

# A p-value above this decides nothing, so no care is spent on it.
WORTH_CARE = 0.3
# A view's part in the strength must stand this many standard deviations above chance.
_STRENGTH_MARGIN = 2.0
_TINY_VARIANCE = 1e-20


class Pairs:
    """The tests of a × b pairs of columns.

    The score of two functions f and g is Σ f(x) g(y) over its standard deviation under the null.

    Attributes:
        rows: (a, b), how many rows each pair shares.
        quick: (a, b), p-values that ``careful`` can only raise.
    """

    def __init__(self, left: Basis, right: Basis, null: Null) -> None:
        self._left = left
        self._right = right
        self._null = null
        self._totals, self._rows = _centred_totals(left, right)
        self._scores = self._totals / null.variance(left, right).clamp(min=_TINY_VARIANCE).sqrt()
        self._by_view = self._view_pvalues()
        self._needs_care = null.needs_care(left, right)
        self.rows = self._rows.cpu().numpy().round().astype(int)
        self.quick = simes(self._by_view, SHARES)

    def careful(self, first: int, second: int) -> float:
        """The p-value of one pair."""
        if not self._needs_care[first, second]:
            return float(self.quick[first, second])
        pvalues = self._by_view[first, second].copy()
        known: dict[tuple[int, ...], float] = {}
        for view in np.flatnonzero(pvalues[:-1] < WORTH_CARE):
            left = _live(self._left, first, LEFT_RESOLUTIONS[view])
            right = _live(self._right, second, RIGHT_RESOLUTIONS[view])
            shape = (len(left), len(right))
            if shape not in known:
                known[shape] = self._careful_block(first, second, left, right)
            pvalues[view] = max(pvalues[view], known[shape])
        if pvalues[-1] < WORTH_CARE:
            pvalues[-1] = max(pvalues[-1], self._careful_peak(first, second))
        return float(simes(pvalues, SHARES))

    def pvalues(self, wanted: np.ndarray) -> np.ndarray:
        """The p-values (a, b), with care for the ``wanted`` pairs."""
        pvalues = self.quick.copy()
        for first, second in np.argwhere(wanted & self._needs_care & (pvalues < WORTH_CARE)):
            pvalues[first, second] = self.careful(first, second)
        return pvalues

    @cached_property
    def strengths(self) -> np.ndarray:
        """(a, b), from 0 to 1: √(c / (1 + c − c/k)), which is |ρ| for a Gaussian pair and for two flags.

        c is the chi-square information in the best view: its squared correlations, less what chance gives. It cannot
        exceed k, the number of functions of the simpler column.
        """
        rows = self._rows.clamp(min=1)
        squares = self._block_sums((self._totals / rows[:, :, None, None]).square())
        first, second = by_view(self._left.sizes, self._right.sizes)
        chance = first * second / self.rows.clip(min=1)[:, :, None]
        margin = _STRENGTH_MARGIN * chance * np.sqrt(2 / (first * second).clip(min=1))
        best = (squares - chance - margin).argmax(-1)[:, :, None]
        information = np.take_along_axis(squares - chance, best, -1)[:, :, 0].clip(min=0)
        most = np.minimum(first, second).max(-1).clip(min=1)
        return np.sqrt(information / (1 + information - information / most)).clip(max=1.0)

    def _view_pvalues(self) -> np.ndarray:
        squares = self._scores.square()
        blocks = self._null.pvalues(self._block_sums(squares), self._left, self._right)
        count = torch.outer(self._left.sizes[:, -1], self._right.sizes[:, -1]).clamp(min=1).cpu().numpy()
        peak = count * chdtrc(1, squares.amax((2, 3)).double().cpu().numpy())
        return np.concatenate([blocks, peak[:, :, None]], -1).clip(max=1.0)

    def _block_sums(self, squares: Tensor) -> np.ndarray:
        sums = used_functions(self._left.ends, squares) @ squares @ used_functions(self._right.ends, squares).T
        return sums[:, :, LEFT_RESOLUTIONS, RIGHT_RESOLUTIONS].double().cpu().numpy()

    def _careful_block(self, first: int, second: int, left: Tensor, right: Tensor) -> float:
        scores = self._scores[first, second][left][:, right]
        return self._null.careful_pvalue(
            scores, self._left.values[first][:, left], self._right.values[second][:, right]
        )

    def _careful_peak(self, first: int, second: int) -> float:
        scores = self._scores[first, second]
        place = scores.abs().argmax()[None]
        left = place // scores.shape[1]
        right = place % scores.shape[1]
        count = float(self._left.sizes[first, -1] * self._right.sizes[second, -1])
        return min(1.0, count * self._careful_block(first, second, left, right))


def _live(basis: Basis, column: int, resolution: int) -> Tensor:
    """The numbers of the functions that a resolution uses, without the dropped ones."""
    return basis.values[column, :, : basis.ends[resolution]].any(0).nonzero()[:, 0]


def _centred_totals(left: Basis, right: Basis) -> tuple[Tensor, Tensor]:
    """The sums of products (a, b, p, q), each centred on the rows that its pair shares, and their number (a, b)."""
    totals = cross(left.values, right.values)
    if left.present is None and right.present is None:
        return totals, totals.new_full(totals.shape[:2], left.rows)
    first = _presence(left)
    second = _presence(right)
    rows = cross(first, second)
    totals -= cross(left.values, second) * cross(first, right.values) / rows.clamp(min=1)
    return totals, rows[:, :, 0, 0]


def _presence(basis: Basis) -> Tensor:
    if basis.present is None:
        return torch.ones_like(basis.values[:, :, :1])
    return basis.present[:, :, None].to(basis.values.dtype)
