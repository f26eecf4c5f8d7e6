"""The conditioner: what is left of a column, and of any function of it, once z is removed.

It is fitted once, to the few columns of x and y that z predicts best, and then serves any column in two ways:

- ``errors`` gives (x − mean(z)) / spread(z). For each z that is a one-to-one map of x, so the dependence given z is
  unchanged, while z says little about the result. Estimates and tests both start from it.
- ``fitted`` projects functions on z, with many more terms than prediction would use. What a good predictor leaves of
  z is small, but x and y are left with the same, and n such products add up to a false discovery.

A discrete z needs only the means of its strata, which is exact. For a continuous z, no test can hold its level for
every way in which z may act (Shah and Peters 2020), so ``conditioning_doubts`` says when the fit cannot be trusted.

Example:
    >>> import torch, depbench
    >>> from depbench.core.samples import Variable
    >>> z, noise = depbench.Random(0).normal(2, 500)
    >>> x = (2 * z).sin() + 0.1 * noise
    >>> conditioner = Conditioner.fit(Variable.of_numbers(z[:, None]), [x[None]], depbench.Random(0))
    >>> errors = conditioner.errors(x[None])[0]
    >>> bool(torch.corrcoef(torch.stack([errors, noise]))[0, 1] > 0.95)
    True
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.conditioning.regression import (
    UNPENALISED,
    Patch,
    Smoother,
    patches,
    robust_scores,
    spline,
    spline_blocks,
    weighted_terms,
)
from depbench.estimators.conditioning.search import base_blocks, leading_coordinates, mean_smoother, ridge_blocks
from depbench.estimators.diagnostics.collinear import unmixed_variable
from depbench.estimators.diagnostics.condition import fixed_by_z
from depbench.estimators.preprocessing import normal_scores, uniform_scores, z_scores

# Normal scores replace a column if z leaves less than this times as much of them, held out.
_SCORES_MUST_LEAVE = 0.85
# Where z acted outside the regression's terms, each degree of freedom left 0.3 to 0.8 in the sum of products.
_BIAS_PER_FREEDOM = 0.33

# Whatever the data say, the projection takes out this many curves of each fitted mean, and of each fitted spread.
_MEAN_CURVES = 8
_SPREAD_CURVES = 3
_ROWS_PER_FORCED_CURVE = 16
# The bias, in standard deviations of a score, that the terms left out of the projection may be expected to add.
_TOLERATED_BIAS = 0.05
# z acts on a variable if its curves explain more than this share of a response.
_MIN_EXPLAINED = 0.05

# Of the score of the correlation between the residuals of rows that are near in z: the lesser of x's and y's.
Z_NOT_REMOVED = Doubt(
    "z-not-removed",
    "z acts on both variables in a way that the regression did not follow: rows that are near in z still resemble each "
    "other. What is left of z can look like dependence, so a small p-value may be spurious.",
    threshold=2.0,
)
# Of the bias that a score may have, in standard deviations: what the projection leaves, and the margin beside it.
Z_TOO_COMPLEX = Doubt(
    "z-too-complex",
    "z acts in more ways than {rows} rows can follow, so a small p-value may be spurious. Give more rows, or fewer "
    "columns of z.",
    threshold=0.9,
)
# Of z's continuous columns. The tests suite goes up to the threshold.
WIDE_Z = Doubt(
    "wide-z",
    "z has {columns} continuous columns, and acts on x and y. Beyond {threshold}, what the columns do together may "
    "escape the regression, so a small p-value may be spurious.",
    threshold=5,
)
FEW_ROWS_FOR_Z = Doubt(
    "few-rows-for-z",
    "{rows} rows are few to learn how a continuous z acts. Under {threshold}, a small p-value may come from a curve "
    "that was missed.",
    threshold=100,
)
# Of the share of the rows that are alone in their level of z.
LONE_ROWS = Doubt(
    "lone-rows",
    "{share:.0%} of the rows are alone in their level of z, and say nothing. Merge rare levels, or make z continuous.",
    threshold=0.5,
)
# Farther than any two rows of one stratum are.
_STRATA_APART = 1e4


@dataclass(frozen=True)
class PatchModel:
    """How z acts within one patch.

    Attributes:
        rows: The patch's rows.
        mean: Predicts a column.
        spread: Predicts the root of its absolute residual.
        projection: Takes z out of any function, with more terms than the mean has.
        bias: The sum of products that the terms left out of the projection are expected to add.
        responses: For each variable, the columns (rows, k) that the regressions were fitted to.
    """

    rows: Tensor
    mean: Smoother
    spread: Smoother
    projection: Smoother
    bias: float = 0.0
    responses: tuple[Tensor, ...] = ()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the mean's curves."""
        return float((self.mean.weights / (1 + self.mean.weights)).sum())

    @cached_property
    def explained(self) -> list[float]:
        """For each variable, the largest share of a response's variance that the mean's curves explain."""
        return [float(self.mean.curve(responses).square().mean(0).max()) for responses in self.responses]

    @property
    def acts_on_all(self) -> bool:
        return min(self.explained, default=0.0) > _MIN_EXPLAINED

    def on(self, present: Tensor) -> "PatchModel":
        """For the rows where ``present``, a mask of all rows, holds."""
        kept = present[self.rows]
        return PatchModel(
            self.rows[kept], self.mean.on(kept), self.spread.on(kept), self.projection.on(kept), self.bias
        )


@dataclass(frozen=True)
class Conditioner:
    """Regressions on z that were fitted once, and serve any column.

    Attributes:
        models: One for each patch.
        rows: All rows, whether a patch has them or not.
        is_exact: Whether z is only strata, so that nothing was approximated.
        z: As it was regressed on, with nearly collinear columns unmixed.
    """

    models: tuple[PatchModel, ...]
    rows: int
    is_exact: bool
    z: Variable

    @classmethod
    def fit(cls, z: Variable, variables: list[Tensor], random: Random) -> "Conditioner":
        """``variables`` holds the candidates for responses, each (columns, rows) without missing values."""
        z = unmixed_variable(z)
        parts = patches(z)
        rows = len(z.continuous)
        models = tuple(_patch_model(patch, variables, rows, random) for patch in parts)
        return cls(models, rows, all(patch.is_exact for patch in parts), z)

    def on(self, present: Tensor) -> "Conditioner":
        """For a column that is present on these rows only."""
        models = tuple(each.on(present) for each in self.models if present[each.rows].any())
        return Conditioner(models, self.rows, self.is_exact, self.z)

    @cached_property
    def leverage(self) -> Tensor:
        """Of the projection, (rows,)."""
        leverage = self.models[0].projection.weights.new_zeros(self.rows)
        for each in self.models:
            leverage[each.rows] = each.projection.leverage
        return leverage

    @property
    def curve_share(self) -> float:
        """The share of the free rows that the projection spends beyond the strata's means."""
        spent = sum(len(each.projection.weights) for each in self.models)
        return spent / max(1, sum(each.projection.strata.free_rows for each in self.models))

    @property
    def bias(self) -> float:
        """What the projection is expected to leave in a score, in standard deviations."""
        return sum(each.bias for each in self.models) / math.sqrt(self.rows)

    @property
    def margin(self) -> float:
        """A bias to allow for, in standard deviations of a score, as the regression may lack terms that z needs.

        The more a regression has to fit, the more it can miss, so this grows with its degrees of freedom.
        """
        margins = [each.freedom / math.sqrt(len(each.rows)) for each in self.models if each.acts_on_all]
        return _BIAS_PER_FREEDOM * sum(margins) / len(self.models)

    def errors(self, columns: Tensor, min_root_spread: float = 0.5, spread_prior_rows: float = 10.0) -> Tensor:
        """Numbers (columns, rows) less their fitted means, over their fitted spreads; NaN on rows in no patch."""
        errors = torch.full_like(columns, math.nan, dtype=torch.float64)
        for each in self.models:
            left = residuals(each.mean, best_scale(each.mean, columns[:, each.rows])[0])
            sizes = root_sizes(left) - 1
            # A stratum's spread is drawn towards the common one as by ``spread_prior_rows`` rows.
            roots = 1 + each.spread.strata.means(sizes, spread_prior_rows) + each.spread.curve(sizes)
            # The root of a spread is at least ``min_root_spread`` of its mean, so that no row is blown up.
            scaled = left / roots.clamp(min=min_root_spread).square()
            errors[:, each.rows] = (scaled / scaled.abs().sqrt().mean(0).square().clamp(min=1e-12)).T
        return errors

    def fitted(self, functions: Tensor) -> Tensor:
        """The projection on z of functions (columns, rows, functions)."""
        columns, _, count = functions.shape
        fitted = torch.zeros_like(functions)
        for each in self.models:
            flat = functions[:, each.rows].transpose(0, 1).flatten(1).double()
            fit = each.projection.fitted(flat).to(functions.dtype)
            fitted[:, each.rows] = fit.unflatten(1, (columns, count)).transpose(0, 1)
        return fitted


def best_scale(
    smoother: Smoother, columns: Tensor, heavy_kurtosis: float = 9.0, scores_may_leave_if_heavy: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Each of (columns, rows) as it is or as normal scores, whichever z predicts better.

    Noise that was added keeps its size in the column's own units. Noise that went through exp or a cube does so in
    the scores. Gives the chosen columns, standardised, as (rows, columns), and the share that z leaves of each.
    """
    plain = z_scores(columns.T.double())
    scores = z_scores(normal_scores(columns.T))
    widening = 1 / smoother.residual_share[:, None]
    plain_errors = (plain - smoother.fitted(plain)) * widening
    score_errors = (scores - smoother.fitted(scores)) * widening
    # Least squares suffers from heavy tails, so there the scores need only be as good.
    is_heavy = plain_errors.pow(4).mean(0) > heavy_kurtosis * plain_errors.square().mean(0).square()
    allowed = torch.where(is_heavy, scores_may_leave_if_heavy, _SCORES_MUST_LEAVE)
    use_scores = _typical_share(score_errors, scores) < allowed * _typical_share(plain_errors, plain)
    return torch.where(use_scores, scores, plain), torch.where(use_scores, score_errors, plain_errors).square().mean(0)


def _typical_share(errors: Tensor, columns: Tensor) -> Tensor:
    """The errors over the columns in size, by mean roots, so that a poor fit of a few rows hardly counts."""
    deviations = columns - columns.median(0).values
    return (errors.abs().sqrt().mean(0) / deviations.abs().sqrt().mean(0)).square()


def _patch_model(
    patch: Patch, variables: list[Tensor], all_rows: int, random: Random, responses_per_variable: int = 3
) -> PatchModel:
    if patch.is_exact or patch.strata.free_rows == 0:
        return _exact_model(patch)
    candidates = [variable[:, patch.rows] for variable in variables]
    leading = leading_coordinates(patch, uniform_scores(torch.cat(candidates).T) - 0.5)
    base = base_blocks(patch, leading)
    if not base:
        return _exact_model(patch)
    rough = Smoother.of(patch.strata, torch.cat(base, 1))
    responses = []
    for variable in candidates:
        scaled, left = best_scale(rough, variable)
        is_constant = scaled.abs().amax(0) == 0
        # The regressions are fitted to ``responses_per_variable`` columns of each variable: those that z predicts best.
        responses.append(scaled[:, left.masked_fill(is_constant, math.inf).argsort()[:responses_per_variable]])
    return _fitted_model(patch, leading, base, responses, all_rows, random)


def _exact_model(patch: Patch) -> PatchModel:
    """The strata's means alone."""
    smoother = Smoother.of_blocks(patch.strata, [])
    return PatchModel(patch.rows, smoother, smoother, smoother)


def _fitted_model(
    patch: Patch, leading: Tensor, base: list[Tensor], variables: list[Tensor], all_rows: int, random: Random
) -> PatchModel:
    """Fit the regressions to a few columns that stand for both variables.

    Args:
        variables: For each variable, those responses (rows, k), standardised.
        all_rows: The rows of all patches together, whose biases add up.
    """
    strata = patch.strata
    responses = torch.cat(variables, 1)
    targets = strata.centred(responses)
    mean = mean_smoother(patch, leading, base, targets, random)

    means = mean.fitted(responses)
    links = strata.centred_blocks(_link_blocks(means))
    sizes = strata.centred(z_scores(root_sizes(residuals(mean, responses))))
    offered = base + links + ridge_blocks(patch, leading, sizes, random)
    spread = Smoother.of_blocks(strata, weighted_terms(offered, sizes, strata.free_rows))

    forced = _forced_terms(patch, means, spread.fitted(sizes))
    # The priors are means over the responses, and one pair of responses may hold all of that.
    weight = math.sqrt(max(1.0, responses.shape[1] / 2))
    everything = Smoother.of_blocks(
        strata, [weight * mean.terms, weight * spread.terms, *strata.centred_blocks(forced)]
    )
    projection, bias = _undersmoothed(everything, all_rows)
    return PatchModel(patch.rows, mean, spread, projection, bias, tuple(variables))


def residuals(smoother: Smoother, columns: Tensor) -> Tensor:
    """Of (rows, k), widened to the size of their errors."""
    return (columns - smoother.fitted(columns)) * smoother.residual_share.rsqrt()[:, None]


def root_sizes(errors: Tensor, largest_root_size: float = 3.0) -> Tensor:
    """√|error| over its mean, which is nearly symmetric."""
    roots = errors.abs().sqrt()
    # An error counts towards a spread as at most about nine typical ones.
    return (roots / roots.mean(0).clamp(min=1e-12)).clamp(max=largest_root_size)


def _link_blocks(means: Tensor) -> list[Tensor]:
    """Curves of the fitted means: the spread of a count or a flag is a function of its mean."""
    return [block for column in robust_scores(means).T for block in spline_blocks(column, _MEAN_CURVES)]


def _forced_terms(patch: Patch, means: Tensor, spreads: Tensor) -> list[Tensor]:
    """Terms that go whatever their evidence: the shape of a distribution mostly follows its mean and spread."""
    affordable = patch.strata.free_rows // (_ROWS_PER_FORCED_CURVE * means.shape[1])
    forced = [patch.coordinates[:, : patch.strata.free_rows // _ROWS_PER_FORCED_CURVE + 1]]
    for fits, curves in ((means, _MEAN_CURVES), (spreads, _SPREAD_CURVES)):
        count = min(curves, affordable)
        forced += [spline(column, count)[:, :count] for column in robust_scores(fits).T]
    return forced


def _undersmoothed(smoother: Smoother, all_rows: int, min_free_share: float = 0.4) -> tuple[Smoother, float]:
    """The projection on as many of a smoother's axes as keep the bias tolerable, and the bias that remains.

    If x and y were the same draw from the prior, the axes left out would add the sum of their weights to a sum of
    products, whose standard deviation is √rows.
    """
    tolerated = _TOLERATED_BIAS * len(smoother.axes) / math.sqrt(all_rows)
    # The projection leaves at least ``min_free_share`` of the free rows.
    affordable = int((1 - min_free_share) * smoother.strata.free_rows)
    harmless = int((smoother.weights.cumsum(0) <= tolerated).sum())
    left_out = max(harmless, len(smoother.weights) - affordable)
    axes = smoother.axes[:, left_out:]
    projection = Smoother(smoother.strata, axes, axes.new_full(axes.shape[1:], UNPENALISED))
    return projection, float(smoother.weights[:left_out].sum())


def conditioning_doubts(conditioner: Conditioner) -> tuple[Doubt, ...]:
    """Why z may not have been removed. A false discovery needs both variables to be left with some of it."""
    z = conditioner.z
    lone = float((conditioner.leverage > 1 - 1e-6).double().mean())
    doubts = [LONE_ROWS.if_above(lone, share=lone)]
    fitted = [model for model in conditioner.models if model.responses]
    if fitted:
        doubts += [
            Z_NOT_REMOVED.if_above(_resemblance(fitted, z)),
            Z_TOO_COMPLEX.if_above(conditioner.bias + conditioner.margin, rows=conditioner.rows),
            FEW_ROWS_FOR_Z.if_below(conditioner.rows, rows=conditioner.rows),
        ]
        if fitted[0].acts_on_all:
            doubts.append(WIDE_Z.if_above(z.continuous.shape[1], columns=z.continuous.shape[1]))
    return tuple(doubt for doubt in doubts if doubt)


def fixed_variable(conditioner: Conditioner, data: Samples, random: Random, nearly_fixed: float = 0.9) -> Doubt | None:
    """Whether z leaves nothing of a variable. That takes a search, which is spared unless z explains most of one."""
    explained = [share for model in conditioner.models for share in model.explained]
    # If the regression explains less than ``nearly_fixed`` of a variable, that is no function of z.
    if max(explained, default=0.0) < nearly_fixed:
        return None
    return fixed_by_z(data, random)


def _resemblance(models: list[PatchModel], z: Variable, checked_patches: int = 8) -> float:
    """The lesser of the two variables' scores, each pooled over some of the patches."""
    checked = models[:: math.ceil(len(models) / checked_patches)]
    scores = torch.stack([_patch_scores(model, z) for model in checked])
    return float(scores.sum(0).min()) / math.sqrt(len(checked))


def _patch_scores(model: PatchModel, z: Variable) -> Tensor:
    """For each variable, the largest score among its responses of Σ residual × a neighbour's residual."""
    projection = model.projection
    rows, neighbours = _near_pairs(robust_scores(z.columns()[model.rows].double()), projection.strata.codes)
    # The projection itself makes neighbours unlike, by the hat matrix's entry for the pair.
    shared = (projection.axes[rows] * projection.axes[neighbours]).sum(1)
    shared += 1 / projection.strata.sizes[projection.strata.codes[rows]]
    left = projection.residual_share.sqrt()
    expected = -shared / (left[rows] * left[neighbours])
    scores = []
    for responses in model.responses:
        residuals = z_scores((responses - projection.fitted(responses)) / left[:, None])
        first = residuals[rows]
        second = residuals[neighbours]
        excess = first * second - expected[:, None] * (first.square() + second.square()) / 2
        scores.append((excess.sum(0) / torch.linalg.vector_norm(excess, dim=0).clamp(min=1)).max())
    return torch.stack(scores)


def _near_pairs(
    coordinates: Tensor, strata: Tensor, checked_rows: int = 1024, neighbours: int = 2
) -> tuple[Tensor, Tensor]:
    """Distinct pairs of rows in one stratum, each a row and one of its nearest neighbours."""
    count = len(coordinates)
    points = torch.cat([coordinates, _STRATA_APART * strata[:, None]], 1).cpu().numpy()
    # The check of neighbours takes about a tenth of a test's time on ``checked_rows`` rows of each patch.
    rows = np.arange(0, count, math.ceil(count / checked_rows))
    distances, nearest = KDTree(points).query(points[rows], k=neighbours + 1)
    is_pair = (distances < _STRATA_APART) & (nearest != rows[:, None])
    pairs = np.sort([np.broadcast_to(rows[:, None], nearest.shape)[is_pair], nearest[is_pair]], axis=0)
    keys = torch.from_numpy(np.unique(pairs[0] * count + pairs[1])).to(strata.device)
    return keys // count, keys % count
