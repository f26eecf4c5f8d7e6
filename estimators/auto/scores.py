"""From two bases to a p-value: scores, the views that sum their squares, and the null distribution of a view.

The score of two functions f and g is Σ f(x) g(y) over its standard deviation under independence. A view (i, j) sums the
squared scores of x's first i functions against y's first j, which is about chi-square with i · j degrees of freedom.
Each view has a fixed share of the level, as a prior on what dependence looks like: most is monotone or bends once, and
a little is fine. Simes' rule makes one p-value of them.

There are two null distributions. If the rows are exchangeable, a view's moments under permutation are known. Given z,
groups or time, only the mean of a product is known to be 0, and its variance is estimated from independent units.

All pairs of columns are scored in one matrix product, with quick p-values. Only the small ones are then refined.

Example:
    >>> import torch
    >>> from depbench.estimators.auto.bases import number_basis
    >>> x = torch.linspace(-1, 1, 100)[None]
    >>> Pairs(number_basis(x, 8), number_basis(x**2, 8), Exchangeable()).refined(0, 0) < 1e-20
    True
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from scipy.special import betainc, chdtrc
from torch import Tensor

from depbench.core.samples import level_count
from depbench.estimators.auto.bases import RESOLUTIONS, Basis, used_functions

_SQUARE_VIEWS = {1: 0.32, 2: 0.14, 4: 0.06, 8: 0.03, 16: 0.01}
# One variable's functions against the other's score, for a mean that is a curve. Each is tested both ways round.
_CURVE_VIEWS = {2: 0.09, 4: 0.035, 8: 0.025, 16: 0.02, 32: 0.015, 64: 0.01}
# The strongest square of neighbouring scores, for a pattern that repeats in both variables. A wave of any phase lies
# mostly in three neighbouring cosines.
PEAK_WIDTH = 3
_PEAK_SHARE = 0.05

_SHARE_BY_VIEW = (
    {(size, size): share for size, share in _SQUARE_VIEWS.items()}
    | {(size, 1): share for size, share in _CURVE_VIEWS.items()}
    | {(1, size): share for size, share in _CURVE_VIEWS.items()}
)
LEFT_RESOLUTIONS = [RESOLUTIONS.index(left) for left, _ in _SHARE_BY_VIEW]
RIGHT_RESOLUTIONS = [RESOLUTIONS.index(right) for _, right in _SHARE_BY_VIEW]
# The blocks' shares, and last the peak's.
SHARES = np.array([*_SHARE_BY_VIEW.values(), _PEAK_SHARE])

# Sums of independent units are independent too, so more units than this are bundled.
_BUNDLES = 256

# Above this skewness of a score, its far tail is several times the normal one.
_MAX_SKEWNESS = 0.15

# A p-value above this decides nothing, so it is not refined.
MAX_REFINED_PVALUE = 0.12
# The strength is estimated from the view that stands highest above chance plus this many standard deviations.
_STRENGTH_MARGIN = 4.0
_TINY_VARIANCE = 1e-20

_TINY = 1e-12


def simes(pvalues: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One p-value from several along the last axis: min over k of p_(k) / (the share of the k smallest).

    This weighted form of Simes (1986) is exact for independent p-values and conservative for positively dependent
    ones. Views that coincide, as all do for two flags, pool their shares and so cost nothing.
    """
    order = pvalues.argsort(-1)
    pooled = (shares / shares.sum())[order].cumsum(-1)
    return (np.take_along_axis(pvalues, order, -1) / pooled).min(-1).clip(max=1.0)


def cross(left: Tensor, right: Tensor) -> Tensor:
    """Σ over rows of every product: (a, rows, p) and (b, rows, q) give (a, b, p, q)."""
    if len(right) == 1:  # A broadcast product copies neither factor.
        return (left.mT @ right)[:, None]
    return torch.einsum("anp,bnq->abpq", left, right)


@dataclass(frozen=True)
class Rows:
    """Independent rows."""

    def variance(self, left: Tensor, right: Tensor) -> Tensor | None:
        """The variance of ``cross(left, right)`` by these units; None where the rows' own variance is that."""
        return None

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        """Each bundle's part of the products of (rows, p) and (rows, q): (bundles, p, q)."""
        bundles = min(len(left), _BUNDLES)
        padding = (0, 0, 0, -len(left) % bundles)
        first = torch.nn.functional.pad(left, padding).unflatten(0, (-1, bundles))
        second = torch.nn.functional.pad(right, padding).unflatten(0, (-1, bundles))
        return torch.einsum("nup,nuq->upq", first, second)


@dataclass(frozen=True)
class Groups(Rows):
    """Independent groups, given by ``codes`` (rows,). Rows within a group may depend on each other in any way.

    Attributes:
        inflation: Makes up for the variance that the regression on z took from the residuals.
    """

    codes: Tensor
    inflation: float = 1.0

    def variance(self, left: Tensor, right: Tensor) -> Tensor:
        total = left.new_zeros(len(left), len(right), left.shape[2], right.shape[2])
        for rows in self._bundles():
            total += cross(left[:, rows], right[:, rows]).square()
        return self.inflation * total

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.stack([left[rows].T @ right[rows] for rows in self._bundles()])

    def _bundles(self) -> tuple[Tensor, ...]:
        bundle = self.codes % min(level_count(self.codes), _BUNDLES)
        return bundle.argsort(stable=True).split(bundle.bincount().tolist())


@dataclass(frozen=True)
class Frequencies(Rows):
    """Rows in time order. The cosine transform keeps every sum of products, and its terms are nearly independent.

    Their squares sum to Bartlett's variance Σ γ_x(lag) γ_y(lag), with no bandwidth to choose. Where a few slow
    frequencies carry everything, as in two trends, the score cannot exceed the root of their number.

    Attributes:
        inflation: (rows,), makes up for the variance that the regression on z took from each frequency.
    """

    inflation: Tensor

    def variance(self, left: Tensor, right: Tensor) -> Tensor:
        return cross(cosine_transform(left).square() * self.inflation[:, None], cosine_transform(right).square())

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        return super().sums(cosine_transform(left), cosine_transform(right))


def cosine_transform(series: Tensor) -> Tensor:
    """The orthonormal DCT-II along the rows of (..., rows, functions)."""
    rows = series.shape[-2]
    spectrum = torch.fft.rfft(series, n=2 * rows, dim=-2)[..., :rows, :]
    angles = torch.arange(rows, dtype=series.dtype, device=series.device)[:, None] * (math.pi / (2 * rows))
    terms = (spectrum.real * angles.cos() + spectrum.imag * angles.sin()) * math.sqrt(2 / rows)
    terms[..., 0, :] /= math.sqrt(2)
    return terms


class Null(Protocol):
    def variance(self, left: Basis, right: Basis) -> Tensor:
        """Of each sum of products, in a shape that broadcasts to (a, b, p, q)."""

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        """Quick p-values of the views' sums of squared scores (a, b, views). They may be too small."""

    def needs_refining(self, left: Basis, right: Basis) -> np.ndarray:
        """Which pairs (a, b) need ``refined_pvalue`` before a small p-value is believed."""

    def refined_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        """The p-value of one view's scores (p, q), from its functions (rows, p) and (rows, q)."""


def by_view(left: Tensor, right: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Figures of shape (columns, resolutions), laid out to broadcast to (a, b, views)."""
    return left[:, None, LEFT_RESOLUTIONS].cpu().numpy(), right[None, :, RIGHT_RESOLUTIONS].cpu().numpy()


@dataclass(frozen=True)
class Exchangeable:
    """Every pairing of the rows is as likely as the one seen. The moments of a permutation test are then known."""

    def variance(self, left: Basis, right: Basis) -> Tensor:
        return left.values.new_tensor(left.rows**2 / (left.rows - 1))

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        sizes = by_view(left.sizes, right.sizes)
        return permutation_tail(squares, sizes, by_view(left.norm_variance, right.norm_variance), left.rows)

    def needs_refining(self, left: Basis, right: Basis) -> np.ndarray:
        skewness = torch.outer(_skewness(left), _skewness(right)) / left.rows**0.5
        return (skewness > _MAX_SKEWNESS).cpu().numpy()

    def refined_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        return rare_event_tail(scores, left, right)


def _skewness(basis: Basis) -> Tensor:
    """Of each column's functions, roughly; for a flag, exactly."""
    return (basis.norm_variance / basis.sizes.clamp(min=1)).amax(1).sqrt()


@dataclass(frozen=True)
class Uncorrelated:
    """The products have mean zero, and their variance must be estimated from the data.

    Three estimates are made and the largest counts, since each fails where another holds: Σ r²s² is too small when
    rare values happen not to meet, Σ E[r²|z] E[s²|z] when the regression misses a change of spread, and both when
    rows depend on each other.

    Attributes:
        fitted: The regression on z of functions (columns, rows, functions).
        inflation: (rows,), 1 / (1 − leverage), since a residual is smaller than its error.
        units: What is independent.
        margin: The bias that an imperfect regression may leave, in standard deviations. It counts as variance of the
            scores that it moves: first function with first, and second with second.
    """

    fitted: Callable[[Tensor], Tensor]
    inflation: Tensor
    units: Rows = field(default_factory=Rows)
    margin: float = 0.0

    def variance(self, left: Basis, right: Basis) -> Tensor:
        inflation = self.inflation.to(left.values.dtype)[:, None]
        first = left.values.square()
        second = right.values.square() * inflation
        by_rows, by_model = cross(first, torch.cat([second, self.fitted(second)], 2)).chunk(2, -1)
        variance = torch.maximum(by_rows, by_model)
        by_units = self.units.variance(left.values, right.values)
        if by_units is not None:
            variance = torch.maximum(variance, by_units)
        variance[:, :, :2, :2].diagonal(dim1=2, dim2=3).mul_(1 + self.margin**2)
        return variance

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        first, second = by_view(left.sizes, right.sizes)
        return chdtrc((first * second).clip(min=1), squares)

    def needs_refining(self, left: Basis, right: Basis) -> np.ndarray:
        return (torch.outer(left.sizes[:, -1], right.sizes[:, -1]) > 1).cpu().numpy()

    def refined_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        if scores.numel() == 1:
            return 0.0  # One score is correlated with no other, so its quick p-value stands.
        return correlated_tail(float(scores.square().sum()), self.units.sums(left, right).flatten(1))


class Pairs:
    """The tests of a × b pairs of columns.

    The score of two functions f and g is Σ f(x) g(y) over its standard deviation under the null.

    Attributes:
        rows: (a, b), how many rows each pair shares.
        quick: (a, b), p-values that ``refined`` can only raise.
    """

    def __init__(self, left: Basis, right: Basis, null: Null) -> None:
        self._left = left
        self._right = right
        self._null = null
        self._totals, self._rows = _centred_totals(left, right)
        self._scores = self._totals / null.variance(left, right).clamp(min=_TINY_VARIANCE).sqrt()
        self._view_squares = self._block_sums(self._scores.square())
        self._by_view = self._view_pvalues()
        self._needs_refining = null.needs_refining(left, right)
        self.rows = self._rows.cpu().numpy().round().astype(int)
        self.quick = simes(self._by_view, SHARES)

    def refined(self, first: int, second: int) -> float:
        """The p-value of one pair."""
        if not self._needs_refining[first, second]:
            return float(self.quick[first, second])
        pvalues = self._by_view[first, second].copy()
        known: dict[tuple[int, ...], float] = {}
        for view in np.flatnonzero(pvalues[:-1] < MAX_REFINED_PVALUE):
            left = _live(self._left, first, 0, self._left.ends[LEFT_RESOLUTIONS[view]])
            right = _live(self._right, second, 0, self._right.ends[RIGHT_RESOLUTIONS[view]])
            shape = (len(left), len(right))
            if shape not in known:
                known[shape] = self._refined_block(first, second, left, right)
            pvalues[view] = max(pvalues[view], known[shape])
        if pvalues[-1] < MAX_REFINED_PVALUE:
            pvalues[-1] = max(pvalues[-1], self._refined_peak(first, second))
        return float(simes(pvalues, SHARES))

    def pvalues(self, wanted: np.ndarray) -> np.ndarray:
        """The p-values (a, b), refined for the ``wanted`` pairs."""
        pvalues = self.quick.copy()
        for first, second in np.argwhere(wanted & self._needs_refining & (pvalues < MAX_REFINED_PVALUE)):
            pvalues[first, second] = self.refined(first, second)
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
        first, second = (basis.sizes[:, -1].clamp(min=1).cpu().numpy() for basis in (self._left, self._right))
        freedom = np.outer(first.clip(max=PEAK_WIDTH), second.clip(max=PEAK_WIDTH))
        peak = chdtrc(freedom, _window_sums(squares).amax((2, 3)).double().cpu().numpy())
        return np.concatenate([blocks, (self._windows * peak)[:, :, None]], -1).clip(max=1.0)

    @cached_property
    def _windows(self) -> np.ndarray:
        """(a, b), among how many places the peak is sought."""
        first, second = ((basis.sizes[:, -1] - PEAK_WIDTH + 1).clamp(min=1) for basis in (self._left, self._right))
        return torch.outer(first, second).cpu().numpy()

    def _block_sums(self, squares: Tensor) -> np.ndarray:
        sums = used_functions(self._left.ends, squares) @ squares @ used_functions(self._right.ends, squares).T
        return sums[:, :, LEFT_RESOLUTIONS, RIGHT_RESOLUTIONS].double().cpu().numpy()

    def _refined_block(self, first: int, second: int, left: Tensor, right: Tensor) -> float:
        scores = self._scores[first, second][left][:, right]
        if scores.numel() == 0:
            return 1.0
        return self._null.refined_pvalue(
            scores, self._left.values[first][:, left], self._right.values[second][:, right]
        )

    def _refined_peak(self, first: int, second: int) -> float:
        sums = _window_sums(self._scores[first, second].square())
        left_start, right_start = divmod(int(sums.argmax()), sums.shape[1])
        left = _live(self._left, first, left_start, left_start + PEAK_WIDTH)
        right = _live(self._right, second, right_start, right_start + PEAK_WIDTH)
        return min(1.0, self._windows[first, second] * self._refined_block(first, second, left, right))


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
    # If only one has missing values, the other is centred on the shared rows already.
    if left.present is not None and right.present is not None:
        totals -= cross(left.values, second) * cross(first, right.values) / rows.clamp(min=1)
    return totals, rows[:, :, 0, 0]


def _presence(basis: Basis) -> Tensor:
    if basis.present is None:
        return torch.ones_like(basis.values[:, :, :1])
    return basis.present[:, :, None].to(basis.values.dtype)


def permutation_tail(
    squares: np.ndarray, sizes: tuple[np.ndarray, np.ndarray], norm_variance: tuple[np.ndarray, np.ndarray], rows: float
) -> np.ndarray:
    """P(Q ≥ squares) for Q = (rows − 1) Σ correlation², when one variable's rows are shuffled.

    It is a beta distribution with Q's exact mean and variance (Kazi-Aoual et al. 1995). For one function a variable,
    that is the t-test of a correlation.
    """
    rows = float(rows)  # Its fourth power can overflow an integer.
    left, right = (size.clip(min=1) for size in sizes)
    mean = left * right
    free = rows - 1
    variance = 2 * mean * (free - left) * (free - right) / ((rows + 1) * (rows - 2))
    excess = _excess_kurtosis(left, norm_variance[0], rows) * _excess_kurtosis(right, norm_variance[1], rows)
    variance = variance + excess * free / ((rows + 1) * rows * (rows - 2) * (rows - 3))
    largest = free * np.minimum(left, right)
    share = mean / largest
    concentration = (share * (1 - share) * largest**2 / variance.clip(min=_TINY) - 1).clip(min=_TINY)
    return betainc((1 - share) * concentration, share * concentration, (1 - squares / largest).clip(0, 1))


def _excess_kurtosis(size: np.ndarray, norm_variance: np.ndarray, rows: float) -> np.ndarray:
    return (rows + 1) * (norm_variance + size**2) - (rows - 1) * size * (size + 2)


def rare_event_tail(scores: Tensor, left: Tensor, right: Tensor) -> float:
    """P(Q ≥ Σ scores²) where rare values in both variables make Q jump whenever two of them meet.

    Along each pair of singular directions the score s is taken for a Poisson count with the skewness κ of that
    product, and s² gives way to its deviance 2((1 + κs) log(1 + κs) − κs) / κ². For a 2 × 2 table this turns
    Pearson's statistic into nearly the likelihood ratio.

    Args:
        scores: (p, q), of the functions ``left`` (rows, p) and ``right`` (rows, q).
    """
    left_axes, singular, right_axes = torch.linalg.svd(scores, full_matrices=False)
    first = left @ left_axes
    second = right @ right_axes.T
    rows = len(left)
    skewness = first.pow(3).mean(0) * second.pow(3).mean(0) / math.sqrt(rows)
    kurtosis = (first.pow(4).mean(0) - 3).clamp(min=0) * (second.pow(4).mean(0) - 3).clamp(min=0) / rows
    # A Poisson count has kurtosis κ². What skewness towards the other tail does not explain is jumps towards this one.
    unexplained = (kurtosis - skewness.clamp(max=0).square()).clamp(min=0)
    jump = torch.maximum(skewness, unexplained.sqrt()).double().clamp(min=1e-4)
    step = jump * singular
    deviance = 2 * ((1 + step) * step.log1p() - step) / jump.square()
    return float(chdtrc(scores.numel(), float(deviance.sum())))


def correlated_tail(squares: float, sums: Tensor) -> float:
    """P(Q ≥ squares) for a sum of squares of standard scores that are correlated.

    ``sums`` (units, scores) holds each independent unit's part of each score. Flipping the units' signs gives Q the
    variance 2 tr G² and the third cumulant 8 tr G³, for their Gram matrix G without its diagonal. A shifted
    chi-square is fitted to those (Buckley and Eagleson 1988).
    """
    units, count = sums.shape
    parts = torch.nn.functional.normalize(sums.double(), dim=0)
    own = parts.square().sum(1)
    if count < units:
        gram = parts.T @ parts
        own_squared = ((parts @ gram) * parts).sum(1)
    else:
        gram = parts @ parts.T
        own_squared = gram.square().sum(1)
    second = float(gram.square().sum() - own.square().sum())
    third = float(((gram @ gram) * gram).sum() - 3 * own @ own_squared + 2 * own.pow(3).sum())
    if min(second, third) < _TINY:
        return 1.0
    freedom = second**3 / third**2
    return float(chdtrc(freedom, max(0.0, freedom + (squares - count) * math.sqrt(freedom / second))))
