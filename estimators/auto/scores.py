"""From two bases to a p-value: scores, the views that sum their squares, and the null distribution of a view.

The score of two functions f and g is Σ f(x) g(y) over its standard deviation under independence. A view sums the
squared scores of a span of x's functions against a span of y's. With i and j functions, that is about chi-square with
i · j degrees of freedom. Each view has a fixed share of the level, as a prior on what dependence looks like: most is
monotone, some bends once, and a little is fine. Simes' rule makes one p-value of them. It is exact for independent
p-values, so the views overlap little, and the one with most of the level holds a score of its own.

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
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from scipy.special import betainc, chdtrc
from torch import Tensor

from depbench.core.samples import level_count
from depbench.estimators.auto.bases import RESOLUTIONS, SPANS, TURNING_SPANS, Basis, used_functions
from depbench.estimators.conditioning.projection import Projection

# The share of the level for the two first functions. It keeps about 94% of the power of a test of their score alone.
FIRST_SHARE = 0.65
# The weights by which the other views divide the rest. One variable's span against the other's first function finds a
# mean that is a curve, or a spread that grows. Each is tested both ways round.
_CURVE_VIEWS = {(1, 2): 50, (1, 4): 20, (1, 8): 12, (4, 16): 12, (8, 32): 9, (16, 64): 5}
# Each turning span against the other's first function, both ways round. Without z their share goes to the first view.
_TURNING_WEIGHT = 24
# The same span of both, as for a shared scale or a ring.
_SQUARE_VIEWS = {(1, 2): 35, (1, 4): 30, (1, 8): 22, (1, 16): 7}
# The strongest square of neighbouring scores, for a pattern that repeats in both variables. A wave of any phase lies
# mostly in three neighbouring cosines.
PEAK_WIDTH = 3
_PEAK_WEIGHT = 40

_AGAINST_FIRST = {SPANS.index(span): weight for span, weight in _CURVE_VIEWS.items()} | {
    len(SPANS) + place: _TURNING_WEIGHT for place in range(len(TURNING_SPANS))
}
# By the numbers of the two spans.
_WEIGHT_BY_VIEW = (
    {(span, 0): weight for span, weight in _AGAINST_FIRST.items()}
    | {(0, span): weight for span, weight in _AGAINST_FIRST.items()}
    | {(SPANS.index(span), SPANS.index(span)): weight for span, weight in _SQUARE_VIEWS.items()}
)
LEFT_SPANS = [0, *(left for left, _ in _WEIGHT_BY_VIEW)]
RIGHT_SPANS = [0, *(right for _, right in _WEIGHT_BY_VIEW)]
# Of the views after the first, and last of the peak.
WEIGHTS = np.array([*_WEIGHT_BY_VIEW.values(), _PEAK_WEIGHT])

# Sums of independent units are independent too, so more units than this are bundled.
_BUNDLES = 256

# Above this skewness of a score, its far tail is several times the normal one.
_MAX_SKEWNESS = 0.15

# A p-value above this decides nothing, so it is not refined.
MAX_REFINED_PVALUE = 0.12
# The strength is estimated from the block that stands highest above chance plus this many standard deviations.
_STRENGTH_MARGIN = 4.0
# By resolution, its blocks: any number of functions against the other's first, and squares of up to 16.
_IS_STRENGTH_BLOCK = np.array(
    [[min(left, right) == 1 or left == right <= 16 for right in RESOLUTIONS] for left in RESOLUTIONS]
)
_TINY_VARIANCE = 1e-20

_TINY = 1e-12


def simes(pvalues: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One p-value from several along the last axis: min over k of p_(k) / (the share of the k smallest).

    This weighted form of Simes (1986) is exact for independent p-values and conservative for positively dependent
    ones. Views that coincide, as all do for two flags, pool their shares and so cost nothing.
    """
    return _simes_terms(pvalues, shares)[1].min(-1).clip(max=1.0)


def _simes_terms(pvalues: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the p-values, and in that order each over the share of those up to it."""
    order = pvalues.argsort(-1)
    pooled = (shares / shares.sum())[order].cumsum(-1)
    return order, np.take_along_axis(pvalues, order, -1) / pooled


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
    def variance(self, left: Basis, right: Basis, totals: Tensor) -> Tensor:
        """Of each of the sums of products ``totals`` (a, b, p, q), in a shape that broadcasts to theirs."""

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        """Quick p-values of the views' sums of squared scores (a, b, views). They may be too small."""

    def needs_refining(self, left: Basis, right: Basis) -> np.ndarray:
        """Which pairs (a, b) need ``refined_pvalue`` before a small p-value is believed."""

    def refined_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        """The p-value of one view's scores (p, q), from its functions (rows, p) and (rows, q)."""


def by_view(left: Tensor, right: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Figures of shape (columns, spans), laid out to broadcast to (a, b, views)."""
    return left.cpu().numpy()[:, None, LEFT_SPANS], right.cpu().numpy()[None, :, RIGHT_SPANS]


@dataclass(frozen=True)
class Exchangeable:
    """Every pairing of the rows is as likely as the one seen. The moments of a permutation test are then known."""

    def variance(self, left: Basis, right: Basis, totals: Tensor) -> Tensor:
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

    The bias that the projections may leave counts as variance of the scores that it moves: first function with first,
    and second with second.

    Attributes:
        left: Took z out of the left basis.
        right: Took z out of the right one.
        units: What is independent.
    """

    left: Projection
    right: Projection
    units: Rows = field(default_factory=Rows)

    @cached_property
    def _inflation(self) -> Tensor:
        return self.left.inflation(self.right).float()[:, None]

    def variance(self, left: Basis, right: Basis, totals: Tensor) -> Tensor:
        first = left.values.square()
        second = right.values.square()
        by_rows = cross(first, second * self._inflation) - totals.square() / left.rows
        by_model = cross(self.left.fitted(first), self.right.fitted(second) * self._inflation)
        variance = torch.maximum(by_rows, by_model)
        by_units = self.units.variance(left.values, right.values)
        if by_units is not None:
            variance = torch.maximum(variance, by_units)
        variance[:, :, :2, :2].diagonal(dim1=2, dim2=3).mul_(1 + self.left.margin(self.right) ** 2)
        return variance

    def pvalues(self, squares: np.ndarray, left: Basis, right: Basis) -> np.ndarray:
        first, second = by_view(left.sizes, right.sizes)
        return chdtrc((first * second).clip(min=1), squares)

    def needs_refining(self, left: Basis, right: Basis) -> np.ndarray:
        return (torch.outer(left.is_live.sum(1), right.is_live.sum(1)) > 1).cpu().numpy()

    def refined_pvalue(self, scores: Tensor, left: Tensor, right: Tensor) -> float:
        if scores.numel() == 1:
            return 0.0  # One score is correlated with no other, so its quick p-value stands.
        return correlated_tail(float(scores.square().sum()), self.units.sums(left, right).flatten(1))


class Pairs:
    """The tests of a × b pairs of columns.

    Attributes:
        first_share: The share of the level that the first view has.
        quick: (a, b), p-values that ``refined`` can only raise.
    """

    def __init__(self, left: Basis, right: Basis, null: Null, first_share: float = FIRST_SHARE) -> None:
        self._left = left
        self._right = right
        self._null = null
        self.first_share = first_share
        self._shares = np.array([first_share, *(1 - first_share) * WEIGHTS / WEIGHTS.sum()])
        self._totals, self._rows = _centred_totals(left, right)
        self._variance = null.variance(left, right, self._totals).clamp(min=_TINY_VARIANCE)
        self._scores = self._totals / self._variance.sqrt()
        self._by_view = self._view_pvalues()
        self._needs_refining = null.needs_refining(left, right)
        self.quick = simes(self._by_view, self._shares)

    def refined(self, first: int, second: int) -> float:
        """The p-value of one pair. It stops as soon as the views that decide it are refined: the others only rise."""
        if not self._needs_refining[first, second]:
            return float(self.quick[first, second])
        pvalues = self._by_view[first, second].copy()
        is_open = pvalues < MAX_REFINED_PVALUE
        while True:
            order, terms = _simes_terms(pvalues, self._shares)
            deciding = order[: terms.argmin() + 1]
            pending = deciding[is_open[deciding]]
            if len(pending) == 0:
                return min(1.0, float(terms.min()))
            view = pending[0]
            alike = self._alike_views(first, second, view)
            pvalues[alike] = max(pvalues[view], self._refined_view(first, second, view))
            is_open[alike] = False

    def pvalues(self, wanted: np.ndarray) -> np.ndarray:
        """The p-values (a, b), refined for the ``wanted`` pairs."""
        pvalues = self.quick.copy()
        for first, second in np.argwhere(wanted & self._needs_refining & (pvalues < MAX_REFINED_PVALUE)):
            pvalues[first, second] = self.refined(first, second)
        return pvalues

    @cached_property
    def strengths(self) -> np.ndarray:
        """(a, b), from 0 to 1: √(c / (1 + c − c/k)), which is |ρ| for a Gaussian pair and for two flags.

        c is the chi-square information in the best block of leading functions: its squared correlations, less what
        chance gives. It cannot exceed k, the number of functions of the simpler column.
        """
        left, right = (used_functions(basis.ends, self._scores) for basis in (self._left, self._right))

        def block_sums(squares: Tensor) -> np.ndarray:
            return (left @ squares @ right.T).double().cpu().numpy()[:, :, _IS_STRENGTH_BLOCK]

        is_live = self._left.is_live[:, None, :, None] & self._right.is_live[None, :, None, :]
        chance = block_sums(is_live.to(left.dtype))
        squares = block_sums(self._scores.square())
        beyond_chance = squares - chance
        best = (beyond_chance - _STRENGTH_MARGIN * np.sqrt(2 * chance)).argmax(-1)[:, :, None]
        correlations = block_sums((self._totals / self._rows.clamp(min=1)[:, :, None, None]).square())
        by_blocks = correlations * beyond_chance.clip(min=0) / squares.clip(min=1)
        information = np.take_along_axis(by_blocks, best, -1)[:, :, 0]
        first = (self._left.is_live.to(left.dtype) @ left.T).cpu().numpy()[:, None, :, None]
        second = (self._right.is_live.to(left.dtype) @ right.T).cpu().numpy()[None, :, None, :]
        most = np.minimum(first, second)[:, :, _IS_STRENGTH_BLOCK].max(-1).clip(min=1).astype(float)
        return np.sqrt(information / (1 + information - information / most)).clip(max=1.0)

    def first_view(self, rows_per_rare_row: float = 4.0) -> tuple[np.ndarray, np.ndarray]:
        """Its degrees of freedom (a, b), and its effective rows: so many independent ones would be as precise.

        Rare values lower that count. A flag is worth at most ``rows_per_rare_row`` rows for each row that has it set.
        """
        freedom = torch.outer(self._left.sizes[:, 0], self._right.sizes[:, 0]).cpu().numpy()
        variance = self._view_sums(self._variance.expand_as(self._scores))[:, :, 0]
        rows = self._rows.square().cpu().numpy() * freedom / variance.clip(min=_TINY)
        worth = []
        for basis in (self._left, self._right):
            kurtosis = 1 + basis.norm_variance[:, 0] / basis.sizes[:, 0].clamp(min=1).square()
            worth.append((rows_per_rare_row / kurtosis).clamp(max=1).cpu().numpy())
        return freedom, rows * np.outer(*worth)

    @cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The live functions of each column, (a,) and (b,)."""
        return self._left.is_live.sum(1).cpu().numpy(), self._right.is_live.sum(1).cpu().numpy()

    def _view_pvalues(self) -> np.ndarray:
        squares = self._scores.square()
        blocks = self._null.pvalues(self._view_sums(squares), self._left, self._right)
        freedom = np.outer(*(count.clip(1, PEAK_WIDTH) for count in self._counts))
        peak = chdtrc(freedom, _window_sums(squares).amax((2, 3)).double().cpu().numpy())
        return np.concatenate([blocks, (self._windows * peak)[:, :, None]], -1).clip(max=1.0)

    @cached_property
    def _windows(self) -> np.ndarray:
        """(a, b), among how many places the peak is sought."""
        return np.outer(*((count - PEAK_WIDTH + 1).clip(min=1) for count in self._counts))

    def _view_sums(self, values: Tensor) -> np.ndarray:
        """Of (a, b, p, q), over each view but the peak."""
        sums = self._left.spans[:, None] @ values @ self._right.spans.mT
        return sums.double().cpu().numpy()[:, :, LEFT_SPANS, RIGHT_SPANS]

    def _alike_views(self, first: int, second: int, view: int) -> np.ndarray:
        """The views that hold the same functions as this one, since a span stands in for an empty one."""
        if view == len(LEFT_SPANS):
            return np.array([view])
        left = self._left.spans[first, LEFT_SPANS]
        right = self._right.spans[second, RIGHT_SPANS]
        return np.flatnonzero(((left == left[view]).all(1) & (right == right[view]).all(1)).cpu().numpy())

    def _refined_view(self, first: int, second: int, view: int) -> float:
        if view == len(LEFT_SPANS):
            return self._refined_peak(first, second)
        left = self._left.spans[first, LEFT_SPANS[view]].nonzero()[:, 0]
        right = self._right.spans[second, RIGHT_SPANS[view]].nonzero()[:, 0]
        return self._refined_block(first, second, left, right)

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
