"""Every column of one basis against every column of another, as one matrix product."""

from functools import cached_property

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from depbench.estimators.auto.scoring.bases import Basis, used_functions
from depbench.estimators.auto.scoring.nulls import Null, by_view
from depbench.estimators.auto.scoring.units import cross
from depbench.estimators.auto.scoring.views import LEFT_RESOLUTIONS, PEAK_WIDTH, RIGHT_RESOLUTIONS, SHARES, simes

# A p-value above this decides nothing, so no care is spent on it.
WORTH_CARE = 0.12
# The strength is read from the view that stands highest above chance plus this many standard deviations.
_STRENGTH_MARGIN = 4.0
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
        self._view_squares = self._block_sums(self._scores.square())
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
            left = _live(self._left, first, 0, self._left.ends[LEFT_RESOLUTIONS[view]])
            right = _live(self._right, second, 0, self._right.ends[RIGHT_RESOLUTIONS[view]])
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
        first, second = by_view(self._left.sizes, self._right.sizes)
        chance = first * second
        beyond_chance = self._view_squares - chance
        best = (beyond_chance - _STRENGTH_MARGIN * np.sqrt(2 * chance)).argmax(-1)[:, :, None]
        correlations = self._block_sums((self._totals / self._rows.clamp(min=1)[:, :, None, None]).square())
        by_views = correlations * beyond_chance.clip(min=0) / self._view_squares.clip(min=1)
        information = np.take_along_axis(by_views, best, -1)[:, :, 0]
        most = np.minimum(first, second).max(-1).clip(min=1)
        return np.sqrt(information / (1 + information - information / most)).clip(max=1.0)

    def _view_pvalues(self) -> np.ndarray:
        squares = self._scores.square()
        blocks = self._null.pvalues(self._view_squares, self._left, self._right)
        first, second = (side.sizes[:, -1].clamp(min=1).cpu().numpy() for side in (self._left, self._right))
        freedom = np.outer(first.clip(max=PEAK_WIDTH), second.clip(max=PEAK_WIDTH))
        peak = chdtrc(freedom, _window_sums(squares).amax((2, 3)).double().cpu().numpy())
        return np.concatenate([blocks, (self._windows * peak)[:, :, None]], -1).clip(max=1.0)

    @cached_property
    def _windows(self) -> np.ndarray:
        """(a, b), among how many places the peak is sought."""
        first, second = ((side.sizes[:, -1] - PEAK_WIDTH + 1).clamp(min=1) for side in (self._left, self._right))
        return torch.outer(first, second).cpu().numpy()

    def _block_sums(self, squares: Tensor) -> np.ndarray:
        sums = used_functions(self._left.ends, squares) @ squares @ used_functions(self._right.ends, squares).T
        return sums[:, :, LEFT_RESOLUTIONS, RIGHT_RESOLUTIONS].double().cpu().numpy()

    def _careful_block(self, first: int, second: int, left: Tensor, right: Tensor) -> float:
        scores = self._scores[first, second][left][:, right]
        if scores.numel() == 0:
            return 1.0
        return self._null.careful_pvalue(
            scores, self._left.values[first][:, left], self._right.values[second][:, right]
        )

    def _careful_peak(self, first: int, second: int) -> float:
        sums = _window_sums(self._scores[first, second].square())
        left_start, right_start = divmod(int(sums.argmax()), sums.shape[1])
        left = _live(self._left, first, left_start, left_start + PEAK_WIDTH)
        right = _live(self._right, second, right_start, right_start + PEAK_WIDTH)
        return min(1.0, self._windows[first, second] * self._careful_block(first, second, left, right))


def _window_sums(squares: Tensor) -> Tensor:
    """Of (..., p, q), over every square of neighbours that is as wide as a peak."""
    for axis in (-2, -1):
        width = min(PEAK_WIDTH, squares.shape[axis])
        places = squares.shape[axis] - width + 1
        squares = torch.stack([squares.narrow(axis, start, places) for start in range(width)]).sum(0)
    return squares


def _live(basis: Basis, column: int, start: int, stop: int) -> Tensor:
    """The numbers of a column's functions from ``start`` to ``stop``, without the dropped ones."""
    return start + basis.is_live[column, start:stop].nonzero()[:, 0]


def _centred_totals(left: Basis, right: Basis) -> tuple[Tensor, Tensor]:
    """The sums of products (a, b, p, q), each centred on the rows that its pair shares, and their number (a, b)."""
    totals = cross(left.values, right.values)
    if left.present is None and right.present is None:
        return totals, totals.new_full(totals.shape[:2], left.rows)
    first = _presence(left)
    second = _presence(right)
    rows = cross(first, second)
    if left.present is not None and right.present is not None:  # Otherwise one side is centred on those rows already.
        totals -= cross(left.values, second) * cross(first, right.values) / rows.clamp(min=1)
    return totals, rows[:, :, 0, 0]


def _presence(basis: Basis) -> Tensor:
    if basis.present is None:
        return torch.ones_like(basis.values[:, :, :1])
    return basis.present[:, :, None].to(basis.values.dtype)
