"""The building blocks of a regression on z: its terms, and a ridge regression that weighs them by evidence.

A response is modelled as y = a free mean in each stratum of z + Σ_b T_b β_b + noise, where each T_b is a block of
terms, such as one octave of a spline. The coefficients of a block share a prior variance, which is chosen by marginal
likelihood (MacKay 1992). An idle block gets a variance of 0 and drops out, so many blocks can be offered at once.

Many rows are split into patches of z, each with a regression of its own. That keeps the cost linear in the rows.

Example:
    >>> import torch
    >>> z = torch.linspace(-3, 3, 200, dtype=torch.float64)
    >>> strata = Strata.of(torch.zeros(200))
    >>> y = strata.centred(z.sin()[:, None])
    >>> blocks = weighted_terms(strata.centred_blocks(spline_blocks(z, 12)), y, strata.free_rows)
    >>> bool((Smoother.of_blocks(strata, blocks).fitted(y) - y).abs().max() < 0.01)
    True
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement

import numpy as np
import torch
from scipy.interpolate import BSpline
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from torch import Tensor

from depbench.core.discreteness import FEW_LEVELS
from depbench.core.samples import Variable, joint_codes, level_count
from depbench.estimators.preprocessing import z_scores

# The priors need be right only within a factor of two or so, which takes few steps.
_EVIDENCE_STEPS = 9
_FIRST_PRIOR = 0.1
# The weight of a direction that is taken out whole.
UNPENALISED = 1e9
# A residual that keeps less of its error than this is next to zero anyway, and is widened no further.
MIN_RESIDUAL_SHARE = 0.05
_ROUNDING = 1e-9
_TINY_NOISE = 1e-100

# Each patch has its own regression, so the cost is linear in the rows and the fit grows finer with them.
PATCH_ROWS = 4096

# Beyond this many deviations from its centre, a coordinate grows as a logarithm.
_LINEAR_REACH = 3.5
# A spline's functions go from smooth to rough. They are cut into blocks here, so that each octave has its own prior.
_OCTAVES = (3, 7, 15, 31)
# A first regression gets coarse splines, and fine ones only where its residuals ask.
COARSE_SPLINE = 12
FINE_SPLINE = 48
# Five coordinates have 35 cubic products, and more have too many for a few hundred rows.
MAX_CUBIC_COORDINATES = 5


@dataclass(frozen=True)
class Strata:
    """The rows' strata, as ``codes`` (rows,) from 0, and the ``sizes`` of those strata."""

    codes: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, labels: Tensor) -> "Strata":
        _, codes, sizes = labels.unique(return_inverse=True, return_counts=True)
        return cls(codes, sizes)

    @property
    def free_rows(self) -> int:
        return len(self.codes) - len(self.sizes)

    def means(self, values: Tensor, prior_rows: float = 0.0) -> Tensor:
        """Each row's stratum mean of (rows, k), as if every stratum had ``prior_rows`` more rows of zeros."""
        if len(self.sizes) == 1:
            return (values.sum(0) / (len(values) + prior_rows)).expand_as(values)
        sums = values.new_zeros(len(self.sizes), values.shape[1]).index_add_(0, self.codes, values)
        return (sums / (self.sizes[:, None] + prior_rows))[self.codes]

    def centred(self, values: Tensor) -> Tensor:
        return values - self.means(values)

    def centred_blocks(self, blocks: list[Tensor]) -> list[Tensor]:
        """Without those that the strata hold already."""
        centred = (self.centred(block) for block in blocks if block.shape[1])
        return [block for block in centred if block.abs().max() > _ROUNDING]


@dataclass(frozen=True)
class Smoother:
    """The hat matrix U diag(λ / (1 + λ)) Uᵀ, beside the strata's means.

    Attributes:
        axes: U, (rows, rank), orthonormal and centred in each stratum.
        weights: λ, (rank,), ascending: the prior variance of the signal along each axis, in units of the noise.
    """

    strata: Strata
    axes: Tensor
    weights: Tensor

    @classmethod
    def of(cls, strata: Strata, terms: Tensor, min_weight: float = 1e-2) -> "Smoother":
        """From centred terms (rows, k) whose coefficients are standard normal a priori."""
        weights, rotation = torch.linalg.eigh(terms.T @ terms)
        # A direction with less weight than ``min_weight`` is shrunk to nothing.
        kept = weights > min_weight
        return cls(strata, terms @ (rotation[:, kept] / weights[kept].sqrt()), weights[kept])

    @classmethod
    def quick(cls, strata: Strata, terms: Tensor) -> "Smoother":
        """The same hat matrix by a Cholesky factor. It gives fits and leverages, but its axes are not orthonormal."""
        precision = terms.T @ terms
        precision.diagonal().mul_(1 + _ROUNDING).add_(1)
        factor = torch.linalg.cholesky(precision, upper=True)
        axes = torch.linalg.solve_triangular(factor, terms, upper=True, left=False)
        return cls(strata, axes, axes.new_full(axes.shape[1:], UNPENALISED))

    @classmethod
    def of_blocks(cls, strata: Strata, blocks: list[Tensor]) -> "Smoother":
        """The same from blocks of terms, of which there may be none."""
        nothing = torch.zeros(len(strata.codes), 1, dtype=torch.float64, device=strata.codes.device)
        return cls.of(strata, torch.cat([nothing, *blocks], 1))

    @property
    def terms(self) -> Tensor:
        return self.axes * self.weights.sqrt()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of its curves."""
        return float((self.weights / (1 + self.weights)).sum())

    def on(self, rows: Tensor) -> "Smoother":
        """The same model for some of the rows."""
        strata = Strata.of(self.strata.codes[rows])
        return Smoother.of(strata, strata.centred(self.terms[rows]))

    def curve(self, values: Tensor) -> Tensor:
        """The fit of (rows, k) without the strata's means."""
        shrinkage = self.weights / (1 + self.weights)
        return self.axes @ (shrinkage[:, None] * (self.axes.T @ values))

    def fitted(self, values: Tensor) -> Tensor:
        return self.strata.means(values) + self.curve(values)

    @cached_property
    def leverage(self) -> Tensor:
        """The diagonal of the hat matrix, (rows,)."""
        shrinkage = self.weights / (1 + self.weights)
        return 1 / self.strata.sizes[self.strata.codes].double() + self.axes.square() @ shrinkage

    @property
    def residual_share(self) -> Tensor:
        """The share of each row's error variance that stays in its residual, (rows,)."""
        return (1 - self.leverage).clamp(min=MIN_RESIDUAL_SHARE)


def weighted_terms(blocks: list[Tensor], targets: Tensor, free_rows: int, cost: float = 1.0) -> list[Tensor]:
    """The blocks that help to predict the targets, each scaled by the prior deviation of its coefficients.

    Each block has one prior variance, in units of a target's noise and shared by the targets. MacKay's (1992)
    fixed-point steps raise the marginal likelihood: variance = Σ coefficient² / the block's degrees of freedom.

    Of blocks that hold only noise, about a third would stay. So each pays ``cost`` more degrees of freedom, as under a
    prior that favours small variances. At a cost of 1, a single term needs a t-value of 2.4.

    Args:
        blocks: Centred terms, each (rows, any).
        targets: (rows, k), centred.
        free_rows: The rows, less the means that were taken out.
    """
    design = torch.cat(blocks, 1)
    sums = (design.T @ design, design.T @ targets, targets.square().sum(0))
    gram, moments, totals = (part.cpu().numpy() for part in sums)
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    priors = _priors(gram, moments, totals, owner, free_rows, cost / targets.shape[1])
    return [block * prior**0.5 for block, prior in zip(blocks, priors.tolist(), strict=True) if prior > 0]


def _priors(
    gram: np.ndarray,
    moments: np.ndarray,
    totals: np.ndarray,
    owner: np.ndarray,
    free_rows: int,
    cost: float,
    min_freedom: float = 0.1,
    max_prior: float = 1e6,
) -> np.ndarray:
    """Each block's prior variance, from the sums of products of terms and targets. ``owner`` is each term's block."""
    # The cost would starve a block that starts too small to fit anything. So each term starts at least as large as the
    # standard error of its coefficient.
    squared_errors = np.bincount(owner) / np.bincount(owner, gram.diagonal()).clip(min=_ROUNDING)
    priors = squared_errors.clip(_FIRST_PRIOR, max_prior)
    for _ in range(_EVIDENCE_STEPS):
        scale = np.sqrt(priors[owner])[:, None]
        precision = gram * scale * scale.T
        # The relative part keeps the equations solvable where terms are collinear and there is no noise.
        np.fill_diagonal(precision, (1 + _ROUNDING) * precision.diagonal() + 1)
        root = dtrtri(cholesky(precision.T, lower=True, check_finite=False), lower=True)[0]
        whitened = root @ (scale * moments)
        noise = np.maximum(totals - np.square(whitened).sum(0), totals / max_prior**2) / free_rows
        # Signal over noise, for one term.
        signal = (np.square(root.T @ whitened) / noise.clip(min=_TINY_NOISE)).mean(1)
        freedom = np.bincount(owner, 1 - np.einsum("ij,ij->j", root, root), len(priors))
        growth = np.bincount(owner, signal, len(priors)) / (freedom.clip(min=0) + cost)
        # A block of terms that takes fewer degrees of freedom than ``min_freedom`` is out of the model.
        is_fading = (freedom < min_freedom) & (growth <= 1)
        priors = np.where(is_fading, 0, (priors * growth).clip(max=max_prior))
        is_live = priors[owner] > 0
        if not is_live.any():
            break
        if not is_live.all():
            gram, moments, owner = gram[is_live][:, is_live], moments[is_live], owner[is_live]
    return priors


@dataclass(frozen=True)
class Patch:
    """Some rows of z.

    Attributes:
        rows: Their numbers.
        numbers: (rows, a), the columns that have an order, continuous ones first.
        continuous: How many of those are continuous.
        labels: (rows, b), the codes of the discrete columns.
        coordinates: (rows, c), the numbers as robust scores, and then indicators of text.
        is_exact: Whether the strata are all there is to z.
    """

    rows: Tensor
    strata: Strata
    numbers: Tensor
    continuous: int
    labels: Tensor
    coordinates: Tensor
    is_exact: bool


def patches(z: Variable) -> list[Patch]:
    rows = torch.arange(len(z.continuous), device=z.continuous.device)
    exact = _exact_strata(z)
    if exact is not None:
        nothing = z.continuous[:, :0].double()
        return [Patch(rows, exact, nothing, 0, z.discrete, nothing, is_exact=True)]
    strata = _affordable_strata(z.discrete)
    return [_patch(z.take(part), part, strata[part]) for part in _split(rows, strata, _ordered_columns(z), depth=0)]


def _exact_strata(z: Variable, rows_per_exact_stratum: int = 2) -> Strata | None:
    """Every distinct row of z, if they repeat enough. Ratings count here even where they were read as numbers."""
    if any(len(column.unique()) > FEW_LEVELS for column in z.continuous.T):
        return None
    strata = Strata.of(joint_codes(z.columns()))
    is_one_label = z.is_discrete and z.width <= 1
    # Strata are exact, but each costs a row. Beside a continuous z they must leave most of the rows to its curves.
    if is_one_label or rows_per_exact_stratum * len(strata.sizes) <= len(strata.codes):
        return strata
    return None


def _affordable_strata(labels: Tensor, rows_per_stratum: int = 8) -> Tensor:
    """The column with most labels, crossed with the others while the strata stay large enough."""
    if labels.shape[1] == 0:
        return joint_codes(labels)
    first, *others = sorted(labels.T, key=level_count, reverse=True)
    strata = first
    for column in others:
        finer = joint_codes(torch.stack([strata, column], 1))
        if rows_per_stratum * level_count(finer) <= len(finer):
            strata = finer
    return strata


def _ordered_columns(z: Variable) -> Tensor:
    is_text = z.is_text
    return torch.cat([z.continuous, z.discrete_values[:, ~is_text]], 1).double()


def _split(rows: Tensor, strata: Tensor, numbers: Tensor, depth: int) -> Iterator[Tensor]:
    """Halve the rows until they fit a patch: between strata, or else along each number in turn."""
    if len(rows) <= PATCH_ROWS:
        yield rows
        return
    codes = strata[rows]
    ordered = rows[codes.argsort(stable=True)]
    boundaries = strata[ordered].diff().nonzero()[:, 0] + 1
    balanced = boundaries[(boundaries > len(rows) / 4) & (boundaries < 3 * len(rows) / 4)]
    cut = len(rows) // 2
    if len(balanced):
        cut = int(balanced[(balanced - cut).abs().argmin()])
    elif numbers.shape[1]:
        ordered = rows[numbers[rows, depth % numbers.shape[1]].argsort(stable=True)]
        depth += 1
    yield from _split(ordered[:cut], strata, numbers, depth)
    yield from _split(ordered[cut:], strata, numbers, depth)


def _patch(z: Variable, rows: Tensor, strata: Tensor, max_coordinate_labels: int = 6) -> Patch:
    numbers = _ordered_columns(z)
    coordinates = [robust_scores(numbers) if numbers.shape[1] else numbers]
    for column in z.discrete[:, z.is_text].T:
        levels = len(column.unique())
        # Text with up to ``max_coordinate_labels`` labels also serves as coordinates, one for each label.
        if levels <= max_coordinate_labels:
            coordinates.append(2 * indicators(column, levels - 1) - 1)
    continuous = z.continuous.shape[1]
    return Patch(rows, Strata.of(strata), numbers, continuous, z.discrete, torch.cat(coordinates, 1), z.width == 0)


def robust_scores(columns: Tensor, normal_span: float = 2.563) -> Tensor:
    """Robust z-scores of (rows, k) with their tails drawn in, so that their products stay of a size."""
    low, middle, high = columns.quantile(columns.new_tensor([0.1, 0.5, 0.9]), dim=0)
    # The distance between the 10% and 90% quantiles of a standard normal.
    deviation = (high - low) / normal_span
    scores = torch.where(deviation > 0, (columns - middle) / deviation, z_scores(columns))
    inside = scores.clamp(-_LINEAR_REACH, _LINEAR_REACH)
    return inside + scores.sign() * (scores - inside).abs().log1p()


def spline(values: Tensor, count: int, spline_degree: int = 3) -> Tensor:
    """Up to ``count`` cubic splines of (rows,), the k-th with about k sign changes: (rows, functions).

    The knots lie halfway between equal spacing and equal counts, so that they serve the tails and the bulk.
    """
    points = values.cpu().numpy()
    ordered = np.sort(points)
    if ordered[0] == ordered[-1]:
        return values.new_zeros(len(values), 1)
    reach = ordered.clip(*ordered[len(ordered) // 2] + np.array([-2, 2]) * _LINEAR_REACH)
    places = np.linspace(0, 1, len(ordered)) + (reach - reach[0]) / (reach[-1] - reach[0])
    inner = np.unique(np.interp(np.linspace(0, 2, max(2, count - 1)), places, ordered))
    knots = np.pad(inner, spline_degree, mode="edge")
    size = len(knots) - spline_degree - 1
    cosines = np.cos(np.outer(np.arange(size) + 0.5, np.arange(1, size)) * (math.pi / size))
    return torch.from_numpy(BSpline.construct_fast(knots, cosines, spline_degree)(points)).to(values)


def spline_blocks(values: Tensor, count: int) -> list[Tensor]:
    """A spline by octaves. Its k-th function is scaled by 1/k², as the roughness penalty of a cubic spline does."""
    return octaves(affordable_spline(values, count))


def affordable_spline(values: Tensor, count: int, rows_per_function: int = 8) -> Tensor:
    return spline(values, min(count, len(values) // rows_per_function + 2))


def octaves(functions: Tensor) -> list[Tensor]:
    order = torch.arange(1, functions.shape[1] + 1, device=functions.device)
    blocks = (functions * 2 / order.square()).tensor_split(_OCTAVES, 1)
    return [block for block in blocks if block.shape[1]]


def monomials(coordinates: Tensor, degree: int) -> Tensor:
    """Every product of ``degree`` coordinates."""
    factors = list(combinations_with_replacement(range(coordinates.shape[1]), degree))
    return coordinates[:, torch.tensor(factors, device=coordinates.device)].prod(2)


def products(first: Tensor, second: Tensor) -> Tensor:
    """Every term of (rows, p) times every term of (rows, q)."""
    return (first[:, :, None] * second[:, None, :]).flatten(1)


def interaction_blocks(coordinates: Tensor, bumps_per_coordinate: int = 12, max_bumps: int = 60) -> list[Tensor]:
    """What several coordinates do together: their products, and Gaussian bumps around some of the rows."""
    width = coordinates.shape[1]
    if width < 2:
        return []
    pairs = torch.tensor(list(combinations(range(width), 2)), device=coordinates.device)
    blocks = [coordinates[:, pairs].prod(2) / len(pairs) ** 0.5]
    if width <= MAX_CUBIC_COORDINATES:
        cubics = monomials(coordinates, 3)
        blocks.append(cubics / (4 * cubics.shape[1] ** 0.5))
    return [*blocks, bumps(coordinates, min(max_bumps, bumps_per_coordinate * width), width)]


def bumps(coordinates: Tensor, count: int, squared_reach: float, rows_per_bump: int = 4) -> Tensor:
    """Up to ``count`` Gaussian bumps, each around one of the rows."""
    centres = coordinates[_spread_out(coordinates, min(count, len(coordinates) // rows_per_bump))]
    return (-torch.cdist(coordinates, centres).square() / squared_reach).exp() / 4


def _spread_out(coordinates: Tensor, count: int) -> Tensor:
    """Rows at equal steps along the sum of the coordinates, so that the order of the rows does not matter."""
    steps = (torch.arange(count, device=coordinates.device) + 0.5) * (len(coordinates) / max(1, count))
    return coordinates.sum(1).argsort()[steps.long()]


def indicators(codes: Tensor, most: int) -> Tensor:
    """Of the ``most`` commonest labels in (rows,), as float64."""
    labels, counts = codes.unique(return_counts=True)
    commonest = labels[counts.argsort(descending=True, stable=True)[:most]]
    return (codes[:, None] == commonest).double()


def by_label_blocks(
    labels: Tensor, coordinates: Tensor, label_budget: int = 200, curves_by_label: int = 7
) -> list[Tensor]:
    """For each column of labels (rows, k), slopes and then curves in the coordinates that differ by label."""
    width = coordinates.shape[1]
    if width == 0 or labels.shape[1] == 0:
        return []
    # Slopes and curves that differ by label share ``label_budget`` terms.
    budget = label_budget // labels.shape[1]
    curves = [spline(column, curves_by_label) for column in coordinates.T]
    blocks = []
    for column in labels.T:
        members = indicators(column, budget // width)
        if members.shape[1] < 2:
            continue
        blocks.append(products(members, coordinates))
        if members.shape[1] * width * curves_by_label <= budget:
            blocks += [products(members, curve) / 4 for curve in curves]
    return blocks
