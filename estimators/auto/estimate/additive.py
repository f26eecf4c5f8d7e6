"""The additive model: a regression of one column of y on the columns of x, for tables.

A response of any kind (an amount, a count, a rating, a flag, a censored value) is a rising function of a latent normal,

    y lies in cell c  when  t_c < mean(x) + spread(x) × noise ≤ t_{c+1},

which is the ordered probit model. Given enough rows and cells, the shape of the noise is fitted too.

The mean and the log of the spread are sums of *terms*: a column, its curves, the levels of a category, or a product of
two of those. The coefficients of each term have a normal prior, whose variance is chosen by the marginal likelihood
(MacKay 1992). So a useless term costs almost nothing, and rare levels are pooled. That is what makes a few hundred
rows enough.

Two kinds of response take several such regressions: unordered classes one for each class, and an amount with a point
mass one for the mass and one for the rest. Boosted trees can then be fitted to what the regression leaves.

The model gives p(cell | x), so T = log p(cell of y | x) / p(cell of y).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtri
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor
from torch.nn.functional import one_hot
from torch.special import ndtr

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.estimate.views import MAX_Z_SCORE, columns_view
from depbench.estimators.preprocessing import normal_scores, z_scores

# The frequencies of a column's cosines, in bands that each have a prior of their own.
_BANDS = ((1, 4), (4, 9), (9, 21))
# Curves and products are many, so they need more evidence than columns do: a prior of variance^(−this / 2).
_SPARSITY = 0.6
# Stands for the ends of the latent scale.
_FAR = 1e3


class Cells(NamedTuple):
    """Each row's cell (n,), in the order of the response, and each cell's share of the rows."""

    codes: Tensor
    shares: Tensor

    @classmethod
    def of(cls, column: Tensor, cells_per_unit: int = 14) -> "Cells":
        """A column of many values is cut evenly in its normal scores, which keeps the tails apart."""
        codes = column.unique(return_inverse=True)[1]
        if codes.max() > 100:
            codes = (cells_per_unit * normal_scores(column[:, None])[:, 0]).round().unique(return_inverse=True)[1]
        return cls(codes, (codes.bincount() / len(codes)).float())


@dataclass(frozen=True, eq=False)
class _Term:
    """Columns (n, k) whose coefficients share a prior variance. The higher ``sparsity``, the sooner that is 0."""

    columns: Tensor
    sparsity: float = _SPARSITY


def _owners(terms: Sequence[_Term]) -> Tensor:
    """For each column of these terms side by side, the place of its term."""
    return torch.repeat_interleave(torch.tensor([term.columns.shape[1] for term in terms]))


class Design(NamedTuple):
    """What a regression can be made of.

    Attributes:
        first: The terms that it starts with: each category, all columns under one prior, and each of a few alone.
        terms: Those, and the others that it may add: single columns and their curves.
        pool: (n, k), the columns of ``terms`` side by side.
        factors: (n, k), the columns whose products it may add.
        columns: (n, width), for the trees.
    """

    first: list[_Term]
    terms: list[_Term]
    pool: Tensor
    factors: Tensor
    columns: Tensor

    @classmethod
    def of(cls, variable: Variable, min_factor_share: float = 0.03, max_alone: int = 40) -> "Design":
        view = columns_view(variable)
        indicators = [one_hot(column).float() for column in view.codes.T]
        indicators = [each - each.mean(0) for each in indicators]
        scores = z_scores(view.numbers)
        # An effect may be linear in a skewed column's own units, and not in its ranks.
        plain = z_scores(z_scores(variable.continuous).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)).float()
        is_skewed = (plain * scores[:, : plain.shape[1]]).mean(0) < 0.99
        singles = [column[:, None] for column in torch.cat([scores.T, plain.T[is_skewed]]).contiguous()]
        # The more columns there are, the more evidence one needs to stand out from the rest.
        alone = [_Term(column, sparsity=variable.width / 50) for column in singles]
        first = [_Term(columns, sparsity=0.0) for columns in indicators]
        if scores.shape[1] > 2:
            first.append(_Term(scores, sparsity=0.0))
        terms = first + alone + [_Term(band) for column in scores.T for band in _curves(column)]
        if len(alone) <= max_alone:
            first += alone
        pool = torch.cat([term.columns for term in terms], 1)

        common = [each[:, each.var(0) > min_factor_share] for each in indicators]
        signs = torch.tanh(2 * scores)
        factors = z_scores(torch.cat([scores, signs, scores.abs(), *common], 1))
        return cls(first, terms, pool, factors, view.columns)


def _curves(scores: Tensor) -> list[Tensor]:
    """Bands of cosines of a column's ranks, less their linear part. The lowest has the square, for the tails."""
    levels = len(scores.unique())
    bands = []
    for low, high in _BANDS:
        if low + 2 <= levels:
            waves = torch.cos(math.pi * ndtr(scores)[:, None] * torch.arange(low, high))
            waves = torch.column_stack([waves, scores.square() / 2]) if low == 1 else waves
            waves = waves - waves.mean(0)
            bands.append(waves - scores[:, None] * (scores @ waves / len(scores)))
    return bands


class _Sum:
    """A sum of terms, fitted by Newton steps on the training ``rows``. Each step also updates the terms' priors."""

    def __init__(self, design: Design, terms: Sequence[_Term], rows: Tensor) -> None:
        self.design = design
        self.rows = rows
        self.factors = design.factors
        self.intercept = _Term(torch.ones(len(design.columns), 1, dtype=torch.float32), sparsity=0.0)
        self.variances = dict.fromkeys([self.intercept, *terms], 0.1)
        self.values = torch.zeros(len(rows), dtype=torch.float64)
        self.freedom = 0.0
        self.terms: list[_Term] = []

    def step(self, slopes: Tensor, weights: Tensor, min_freedom: float = 0.02) -> None:
        """From each row's first derivative of the log-likelihood, and its second, negated."""
        if self.terms != list(self.variances):
            self.terms = list(self.variances)
            self.inputs = torch.cat([term.columns for term in self.terms], 1)[self.rows].double()
            self.owners = _owners(self.terms)
        precisions = 1 / self.values.new_tensor(list(self.variances.values()))[self.owners]
        curvature = self.inputs.T @ (self.inputs * weights[:, None]) + precisions.diag()
        self.covariance = torch.cholesky_inverse(torch.linalg.cholesky(curvature))
        self.coefficients = self.covariance @ ((weights * self.values + slopes) @ self.inputs)
        self.values = self.inputs @ self.coefficients

        freedoms = self.owners.bincount(1 - precisions * self.covariance.diagonal()).tolist()
        sizes = self.owners.bincount(self.coefficients.square()).tolist()
        self.freedom = sum(freedoms)
        self.variances = {
            term: max(1e-12, size / (freedom + term.sparsity))
            for term, freedom, size in zip(self.terms, freedoms, sizes, strict=True)
            if freedom > min_freedom
        } | {self.intercept: 10.0}

    def grow(self, slopes: Tensor, weights: Tensor, by_chance: float = 0.6, max_count: int = 12) -> None:
        """Add the terms that pass a score test, at the level at which so many would pass ``by_chance``."""
        columns = self.design.pool[self.rows]
        information = (weights.float() @ columns.square()).clamp(min=1e-6)
        squares = (slopes.float() @ columns).square() / information
        owners = _owners(self.design.terms)
        statistics = owners.bincount(squares)
        variances = statistics / owners.bincount(information)
        limits = chdtri(owners.bincount().numpy(), by_chance / max(30, len(statistics)))
        excess = statistics.numpy() - limits
        best = np.argsort(-excess)[:max_count]
        for place in best[excess[best] > 0]:
            self.variances.setdefault(self.design.terms[place], float(variances[place]))

    def multiply(self, slopes: Tensor, weights: Tensor, level: float = 0.1, max_count: int = 4) -> None:
        """Add the products of two factors that pass a score test, corrected for their number. They become factors."""
        if self.factors.shape[1] < 2:
            return
        factors = self.factors[self.rows]
        squares = factors.square()
        information = (squares.T @ (squares * weights.float()[:, None])).clamp(min=1e-6)
        statistics = ((factors.T @ (factors * slopes.float()[:, None])).square() / information).triu(1).flatten()
        best, places = statistics.topk(min(max_count, len(statistics)))
        places = places[best > chdtri(1, 2 * level / len(statistics))]
        products = self.factors[:, places // factors.shape[1]] * self.factors[:, places % factors.shape[1]]
        for product, variance in zip(products.T, statistics[places] / information.flatten()[places], strict=True):
            self.variances[_Term(product[:, None])] = float(variance)
        if len(places):
            self.factors = torch.cat([self.factors, z_scores(products)], 1)

    def predict(self) -> tuple[Tensor, Tensor]:
        """The posterior mean and variance on all rows."""
        inputs = torch.cat([term.columns for term in self.terms], 1)
        variances = (inputs @ self.covariance.float()).mul_(inputs).sum(1)
        return inputs @ self.coefficients.float(), variances.clamp(min=0)


class _Noise(NamedTuple):
    """A mixture of normals with mean 0 and variance 1. Each field is (components, 1)."""

    shares: Tensor
    centres: Tensor
    scales: Tensor

    @classmethod
    def start(cls, cells: int, rows: int, min_cells: int = 12, min_rows: int = 500) -> "_Noise":
        """Few cells or rows show no shape. For more, two narrow parts and a wide one can turn flat, skewed or heavy."""
        shows_shape = cells >= min_cells and rows >= min_rows
        parts = [(0.44, -0.45, 0.75), (0.44, 0.45, 0.75), (0.12, 0, 1.65)] if shows_shape else [(1, 0, 1)]
        return cls(*torch.tensor(parts, dtype=torch.float64).T[..., None])

    def below(self, values: Tensor) -> Tensor:
        """The distribution function, in the values' shape and precision."""
        parts = torch.cat(self, 1).tolist()
        return torch.stack([ndtr((values - centre) / scale).mul_(share) for share, centre, scale in parts]).sum(0)

    def updated(self, chances: Tensor, first: Tensor, second: Tensor, prior_rows: float = 10.0) -> "_Noise":
        """A step of EM, from each row's chance (components, rows) of each component, and its moments there."""
        counts = chances.sum(1, keepdim=True) + prior_rows
        shifts = (chances * first).sum(1, keepdim=True) / counts
        stretches = 1 + (chances * second).sum(1, keepdim=True) / counts - shifts.square()
        shares = counts / counts.sum()
        centres = self.centres + self.scales * shifts
        centres = centres - (shares * centres).sum()
        scales = self.scales * stretches.clamp(min=0.1).sqrt()
        deviation = (shares * (centres.square() + scales.square())).sum().sqrt()
        return _Noise(shares, centres / deviation, scales / deviation)


class _Derivatives(NamedTuple):
    """Of each row's log-likelihood: in its mean, the second one negated, and in the log of its spread.

    ``noise`` and ``outliers`` are those of the model after a step of EM.
    """

    slopes: Tensor
    weights: Tensor
    of_spread: Tensor
    noise: _Noise
    outliers: float


@dataclass(frozen=True)
class Probit:
    """An ordered probit regression: ``means`` and ``spreads`` of all rows, and the thresholds t as ``edges``.

    In a share ``outliers`` of the rows the response ignores x, and is drawn from the cells' ``shares``.
    """

    means: Tensor
    spreads: Tensor
    edges: Tensor
    shares: Tensor
    noise: _Noise
    outliers: float

    @classmethod
    def fit(cls, design: Design, cells: Cells, train: Tensor, steps: int = 14) -> "Probit":
        """Alternate between the mean, the spread and the thresholds. New terms are offered every third step."""
        codes = cells.codes[train]
        mean = _Sum(design, design.first, train)
        log_spread = _Sum(design, [], train)
        noise = _Noise.start(len(cells.shares), len(train))
        model = cls(mean.values, log_spread.values.exp(), cells.shares, cells.shares, noise, 0.01).with_edges()
        for step in range(steps):
            found = model.derivatives(codes)
            is_growing = step % 3 == 2 and step < steps - 4
            if step == 0:
                mean.grow(found.slopes, found.weights)
            if is_growing:
                mean.grow(found.slopes, found.weights)
                mean.multiply(found.slopes, found.weights)
            mean.step(found.slopes, found.weights)

            found = replace(model, means=mean.values, noise=found.noise).derivatives(codes)
            # Training rows lie closer to the mean than new ones will, by its degrees of freedom.
            slopes = found.of_spread + mean.freedom * found.weights / found.weights.sum()
            weights = slopes.square().mean().clamp(min=0.1).expand_as(slopes)
            if is_growing and step > 2 and len(cells.shares) > 2:
                log_spread.grow(slopes, weights, by_chance=0.08)
            log_spread.step(slopes, weights)
            spreads = log_spread.values.clamp(-4, 2).exp()
            model = cls(mean.values, spreads, model.edges, cells.shares, found.noise, found.outliers).with_edges()

        means, variances = mean.predict()
        spreads = log_spread.predict()[0].clamp(-4, 2).exp()
        return replace(model, means=means, spreads=(spreads.square() + variances).sqrt())

    def with_edges(self, max_rows: int = 1000, points: int = 32) -> "Probit":
        """With the thresholds under which each cell has its share of the rows."""
        means = self.means[:max_rows]
        spreads = self.spreads[:max_rows]
        grid = torch.linspace((means - 4 * spreads).min(), (means + 4 * spreads).max(), points, dtype=torch.float64)
        below = self.noise.below((grid[:, None] - means).float() / spreads.float()).double().mean(1)
        wanted = self.shares.double().cumsum(0)[:-1]
        # In normal quantiles the curve is nearly straight, so few points will do.
        edges = np.interp(_quantiles(wanted), _quantiles(below), grid)
        return replace(self, edges=torch.tensor([-_FAR, *edges, _FAR], dtype=torch.float64))

    def derivatives(self, codes: Tensor, min_outliers: float = 1e-3) -> _Derivatives:
        """For the cells (rows,) of the rows that the means and spreads belong to."""
        noise = self.noise
        ends = (self.edges[torch.stack([codes, codes + 1])] - self.means) / self.spreads
        ends = ((ends[:, None] - noise.centres) / noise.scales).clamp(-7, 7)
        densities = torch.exp(-0.5 * ends.square()) / math.sqrt(2 * math.pi)
        masses = ndtr(ends).diff(dim=0)[0].clamp(min=1e-14)
        # Within the cell, the mean of a component's standard normal, and its mean square less 1.
        first = -densities.diff(dim=0)[0] / masses
        second = -(ends * densities).diff(dim=0)[0] / masses
        chances = (1 - self.outliers) * noise.shares * masses
        chances /= chances.sum(0) + self.outliers * self.shares[codes]

        slopes = (chances * first / noise.scales).sum(0) / self.spreads
        weights = (chances * (first.square() - second) / noise.scales.square()).sum(0).clamp(min=1e-4)
        weights = weights / self.spreads.square()
        if len(noise.shares) > 1:  # Not knowing its component, a row tells less. The slopes' variance says how much.
            weights = weights * (slopes.square().sum() / weights.sum()).clamp(0.6, 1)
        of_spread = (chances * (second + first * noise.centres / noise.scales)).sum(0)
        outliers = min(0.5, max(min_outliers, 1 - float(chances.sum(0).mean())))
        return _Derivatives(slopes, weights, of_spread, noise.updated(chances, first, second), outliers)

    def probabilities(self, rows: Tensor) -> Tensor:
        """Of each cell, (..., cells), for row numbers of any shape."""
        below = self.noise.below((self.edges.float() - self.means[rows, None]) / self.spreads[rows, None])
        return torch.lerp(below.diff(dim=-1).clamp_(min=0), self.shares, self.outliers)

    def boosted(self, design: Design, cells: Cells, train: Tensor, random: Random) -> "Probit":
        """With boosted trees added to the mean. They are fitted to one Newton step, and narrow the spread."""
        found = replace(self, means=self.means[train], spreads=self.spreads[train]).derivatives(cells.codes[train])
        trees = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=100,
            max_leaf_nodes=8,
            max_bins=64,
            early_stopping=True,
            validation_fraction=0.15,
            n_iter_no_change=6,
            random_state=random.seed(),
        )
        columns = torch.column_stack([design.columns, self.means]).numpy()
        trees.fit(columns[train], (found.slopes / found.weights).numpy(), found.weights.numpy())
        # The validation score is minus half of the weighted mean square.
        gain = 2 * (trees.validation_score_[-1] - trees.validation_score_[0]) * float(found.weights.mean())
        means = self.means + torch.from_numpy(trees.predict(columns)).float()
        return replace(self, means=means, spreads=self.spreads * math.sqrt(1 - min(max(gain, 0), 0.9)))


def _quantiles(shares: Tensor) -> np.ndarray:
    return torch.special.ndtri(shares.clamp(1e-7, 1 - 1e-7)).numpy()


@dataclass(frozen=True)
class Conditional:
    """The critic of a model that gives ``probabilities`` (..., cells) for row numbers (...)."""

    probabilities: Callable[[Tensor], Tensor]
    cells: Cells

    def __call__(self, blocks: Tensor) -> Tensor:
        log_ratios = (self.probabilities(blocks) / self.cells.shares).log_()
        return log_ratios.gather(2, self.cells.codes[blocks][:, None].expand(-1, blocks.shape[1], -1))


def fit_classes(design: Design, cells: Cells, train: Tensor) -> Conditional:
    """For unordered cells: each against the rest."""
    models = [Probit.fit(design, Cells.of(cells.codes == code), train) for code in range(len(cells.shares))]

    def probabilities(rows: Tensor) -> Tensor:
        each = torch.stack([model.probabilities(rows)[..., 1] for model in models], -1)
        return each / each.sum(-1, keepdim=True)

    return Conditional(probabilities, cells)


def fit_hurdle(design: Design, cells: Cells, train: Tensor) -> Conditional:
    """For ordered cells with a point mass (Cragg 1971): whether a row is in it, and otherwise where."""
    mass = one_hot(cells.shares.argmax(), len(cells.shares)).float()
    is_in_mass = mass[cells.codes] > 0
    other_shares = cells.shares * (1 - mass)
    whether = Probit.fit(design, Cells.of(is_in_mass), train)
    where = Probit.fit(design, Cells(cells.codes, other_shares / other_shares.sum()), train[~is_in_mass[train]])

    def probabilities(rows: Tensor) -> Tensor:
        return torch.lerp(where.probabilities(rows), mass, whether.probabilities(rows)[..., 1:])

    return Conditional(probabilities, cells)
