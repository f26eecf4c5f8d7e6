"""The conditioner: what is left of a column, and of any function of it, once z is removed.

It is fitted once, to the few columns of each variable that z predicts best, and then serves any column in two ways:

- ``errors`` gives (x − mean(z)) / spread(z). For each z that is a one-to-one map of x, so the dependence given z is
  unchanged, while z says little about the result. Estimates and tests both start from it.
- ``fitted`` projects functions on z, with more terms than prediction would use. ``projection`` says why.

A discrete z needs only the means of its strata, which is exact. For a continuous z, ``checks`` says when the fit cannot
be trusted.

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
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.conditioning.projection import PatchProjection, Projection, undersmoothed
from depbench.estimators.conditioning.regression import (
    Patch,
    Smoother,
    patches,
    robust_scores,
    spline_blocks,
    weighted_terms,
)
from depbench.estimators.conditioning.search import (
    MAX_LEADING,
    Design,
    leading_coordinates,
    mean_smoother,
    ridge_blocks,
    selection_cost,
)
from depbench.estimators.diagnostics.collinear import unmixed_variable
from depbench.estimators.preprocessing import normal_scores, uniform_scores, z_scores
from depbench.estimators.testing.cache import Cache

# Normal scores replace a column if z leaves less than this times as much of them, held out.
_SCORES_MUST_LEAVE = 0.85
# The curves of each fitted mean, and of each fitted spread, that a distribution's shape may follow.
_MEAN_CURVES = 8
_SPREAD_CURVES = 3
# The prior variance of such curves, as a share of that of the fit itself.
_CURVE_PRIOR = 0.03
# The prior variance of a slope that is too weak for the regression to find, in units of its standard error squared.
_SLOPE_PRIOR = 0.5
# A spread that follows noise costs power, so its terms pay this many times what the mean's do.
_SPREAD_COST = 2.0


@dataclass(frozen=True)
class PatchModel:
    """How z acts within one patch.

    Attributes:
        mean: Predicts a column.
        spread: Predicts the root of its absolute residual.
        projection: Takes z out of any function, with more terms than the mean has.
        responses: The columns (rows, k) that the regressions were fitted to. There are none if z is only strata.
    """

    mean: Smoother
    spread: Smoother
    projection: PatchProjection
    responses: Tensor

    @property
    def rows(self) -> Tensor:
        return self.projection.rows

    def on(self, present: Tensor) -> "PatchModel":
        """For the rows where ``present``, a mask of all rows, holds."""
        kept = present[self.rows]
        return PatchModel(self.mean.on(kept), self.spread.on(kept), self.projection.on(present), self.responses[kept])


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
    def fit(cls, z: Variable, variables: list[Tensor], random: Random, cache: Cache | None = None) -> "Conditioner":
        """``variables`` holds the candidates for responses, each (columns, rows) without missing values.

        Fits with one ``cache`` share what depends on z alone.
        """
        z, parts, design = (cache or Cache()).call(prepared, z)
        rows = len(z.continuous)
        models = []
        for patch in steps(parts):
            candidates = [variable[:, patch.rows] for variable in variables]
            own = design or _design(patch, candidates)
            models.append(_exact_model(patch) if own is None else _patch_model(own, candidates, rows, random))
        return cls(tuple(models), rows, all(patch.is_exact for patch in parts), z)

    def on(self, present: Tensor) -> "Conditioner":
        """For a column that is present on these rows only."""
        models = tuple(each.on(present) for each in self.models if present[each.rows].any())
        return Conditioner(models, self.rows, self.is_exact, self.z)

    @cached_property
    def projection(self) -> Projection:
        return Projection(tuple(each.projection for each in self.models), self.rows)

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
        return self.projection.fitted(functions)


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


def prepared(z: Variable) -> tuple[Variable, list[Patch], Design | None]:
    """z unmixed, its patches, and the design that all responses share, if there is one narrow patch."""
    z = unmixed_variable(z)
    parts = patches(z)
    is_shared = len(parts) == 1 and parts[0].coordinates.shape[1] <= MAX_LEADING
    return z, parts, _design(parts[0], []) if is_shared else None


def _design(patch: Patch, candidates: list[Tensor]) -> Design | None:
    """None if the strata's means are all that can be fitted."""
    if patch.is_exact or patch.strata.free_rows == 0:
        return None
    if patch.coordinates.shape[1] <= MAX_LEADING:
        return Design.of(patch, patch.coordinates)
    return Design.of(patch, leading_coordinates(patch, uniform_scores(torch.cat(candidates).T) - 0.5))


def _patch_model(
    design: Design,
    candidates: list[Tensor],
    all_rows: int,
    random: Random,
    responses_per_variable: int = 3,
    max_other_columns: int = 256,
) -> PatchModel:
    responses = []
    others = []
    for variable in candidates:
        scaled, left = best_scale(design.rough, variable)
        is_constant = scaled.abs().amax(0) == 0
        # The regressions are fitted to ``responses_per_variable`` columns of each variable: those that z predicts best.
        order = left.masked_fill(is_constant, math.inf).argsort()
        responses.append(scaled[:, order[:responses_per_variable]])
        others.append(scaled[:, order[responses_per_variable:max_other_columns]])
    return _fitted_model(design, torch.cat(responses, 1), torch.cat(others, 1), all_rows, random)


def _exact_model(patch: Patch) -> PatchModel:
    """The strata's means alone."""
    smoother = Smoother.of_blocks(patch.strata, [])
    return PatchModel(smoother, smoother, PatchProjection(patch.rows, smoother, smoother.axes), smoother.axes)


def _fitted_model(design: Design, responses: Tensor, others: Tensor, all_rows: int, random: Random) -> PatchModel:
    """Fit the regressions to a few columns that stand for all.

    Args:
        responses: Those columns (rows, k), standardised.
        others: Further columns. No terms are sought for them, but the projection holds the base terms that they need.
        all_rows: The rows of all patches together, whose biases add up.
    """
    patch, base = design.patch, design.base
    strata = patch.strata
    mean = mean_smoother(design, strata.centred(responses), random)

    links = _curves_of_fits(mean, responses, _MEAN_CURVES)
    sizes = strata.centred(z_scores(root_sizes(residuals(mean, responses))))
    offered = base + [block for blocks, _ in links for block in blocks] + ridge_blocks(design, sizes, random)
    cost = _SPREAD_COST * selection_cost(patch)
    spread = Smoother.of_blocks(strata, weighted_terms(offered, sizes, strata.free_rows, cost))

    # The priors are means over the responses, and one pair of responses may hold all of that.
    weight = math.sqrt(max(1.0, responses.shape[1] / 2))
    terms = [weight * mean.terms, weight * spread.terms]
    terms += _unseen_terms(patch, links + _curves_of_fits(spread, sizes, _SPREAD_CURVES))
    if others.shape[1]:
        terms += weighted_terms(base, strata.centred(others), strata.free_rows)
    curvature = _curvature(patch, mean, responses)
    projection = undersmoothed(patch.rows, Smoother.of_blocks(strata, terms), curvature, all_rows)
    return PatchModel(mean, spread, projection, responses)


def residuals(smoother: Smoother, columns: Tensor) -> Tensor:
    """Of (rows, k), widened to the size of their errors."""
    return (columns - smoother.fitted(columns)) * smoother.residual_share.rsqrt()[:, None]


def root_sizes(errors: Tensor, largest_root_size: float = 3.0) -> Tensor:
    """√|error| over its mean, which is nearly symmetric."""
    roots = errors.abs().sqrt()
    # An error counts towards a spread as at most about nine typical ones.
    return (roots / roots.mean(0).clamp(min=1e-12)).clamp(max=largest_root_size)


class _Curves(NamedTuple):
    """Centred curves of one fitted column, and the variance of that fit in units of its noise."""

    blocks: list[Tensor]
    signal: float


def _curves_of_fits(smoother: Smoother, columns: Tensor, count: int, min_noise: float = 1e-4) -> list[_Curves]:
    """The spread of a count or a flag is a function of its mean, and a shape mostly follows the mean and the spread."""
    if len(smoother.weights) == 0 and len(smoother.strata.sizes) == 1:
        return []
    fits = smoother.fitted(columns)
    signals = fits.var(0) / (columns - fits).var(0).clamp(min=min_noise)
    curves = [smoother.strata.centred_blocks(spline_blocks(fit, count)) for fit in robust_scores(fits).T]
    return [_Curves(*pair) for pair in zip(curves, signals.tolist(), strict=True)]


def _unseen_terms(patch: Patch, curves: list[_Curves]) -> list[Tensor]:
    """Terms that the projection allows for without evidence: slopes too weak to show, and the curves of the fits."""
    slopes = patch.strata.centred(z_scores(patch.coordinates)) * math.sqrt(_SLOPE_PRIOR / len(patch.rows))
    return [slopes, *(block * math.sqrt(_CURVE_PRIOR * signal) for blocks, signal in curves for block in blocks)]


def _curvature(patch: Patch, mean: Smoother, responses: Tensor, min_noise: float = 1e-12) -> Tensor:
    """The fit of the responses beyond a plane, with each axis scaled to the degree of freedom that it takes.

    Along an axis of weight λ, a response has the variance 1 + λ in units of its noise, and its fit takes λ / (1 + λ).
    Where curves had to pay more to be chosen, more were missed for each: a sum of squares grows as the root of that.
    """
    errors = (responses - mean.fitted(responses)).square().sum(0)
    noise = (errors / max(1.0, patch.strata.free_rows - mean.freedom)).clamp(min=min_noise)
    scales = mean.weights.sqrt() / (1 + mean.weights)
    whitened = mean.axes @ (scales[:, None] * (mean.axes.T @ responses)) / noise.sqrt()
    plane = Smoother.quick(patch.strata, patch.strata.centred(patch.coordinates))
    return selection_cost(patch) ** 0.25 * (whitened - plane.curve(whitened))
