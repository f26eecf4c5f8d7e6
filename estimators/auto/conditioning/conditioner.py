"""All the patches of z together: what is left of a column, and of its functions, once z is taken out."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.auto.conditioning import model, selection
from depbench.estimators.auto.conditioning.model import PatchModel
from depbench.estimators.auto.conditioning.patches import Patch, patches
from depbench.estimators.auto.conditioning.smoothers import Smoother
from depbench.estimators.auto.conditioning.terms import standardised
from depbench.estimators.diagnostics.collinear import unmixed_variable
from depbench.estimators.ranks import mid_ranks

# The regressions are fitted to this many columns of each side: those that z predicts best.
_GUIDES_PER_SIDE = 3
# Normal scores replace a column if z leaves less than this times as much of them, held out.
_SCORES_MUST_LEAVE = 0.85
# Least squares suffers from heavy tails, so there the scores need only be as good.
_HEAVY_KURTOSIS = 9.0
_SCORES_MAY_LEAVE_IF_HEAVY = 1.0
# The root of a spread is at least this share of its mean, so that no row is blown up.
_LEAST_ROOT_SPREAD = 0.5
# A stratum's spread is drawn towards the common one as by this many rows.
_SPREAD_PRIOR_ROWS = 10.0
# Where z acted outside the regression's terms, each degree of freedom left 0.3 to 0.8 in the sum of products.
_BIAS_PER_FREEDOM = 0.33


@dataclass(frozen=True)
class Conditioner:
    """Regressions on z that were fitted once, and serve any column.

    Attributes:
        models: One for each patch.
        rows: All rows, whether a patch has them or not.
        is_exact: Whether z is only strata, so that nothing was approximated.
    """

    models: tuple[PatchModel, ...]
    rows: int
    is_exact: bool

    @classmethod
    def fit(cls, z: Variable, sides: list[Tensor], random: Random) -> "Conditioner":
        """``sides`` holds the candidates for guides, each (columns, rows) without missing values."""
        parts = patches(unmixed_variable(z))
        rows = len(z.continuous)
        models = tuple(_patch_model(patch, sides, rows, random) for patch in parts)
        return cls(models, rows, all(patch.is_exact for patch in parts))

    def on(self, present: Tensor) -> "Conditioner":
        """For a column that is present on these rows only."""
        models = tuple(each.on(present) for each in self.models if present[each.rows].any())
        return Conditioner(models, self.rows, self.is_exact)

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
        margins = [each.freedom / math.sqrt(len(each.rows)) for each in self.models if each.acts_on_every_side]
        return _BIAS_PER_FREEDOM * sum(margins) / len(self.models)

    def errors(self, columns: Tensor) -> Tensor:
        """Numbers (columns, rows) less their fitted means, over their fitted spreads; NaN on rows in no patch."""
        errors = torch.full_like(columns, math.nan, dtype=torch.float64)
        for each in self.models:
            residuals = model.residuals(each.mean, best_scale(each.mean, columns[:, each.rows])[0])
            sizes = model.root_sizes(residuals) - 1
            roots = 1 + each.spread.strata.means(sizes, _SPREAD_PRIOR_ROWS) + each.spread.curve(sizes)
            scaled = residuals / roots.clamp(min=_LEAST_ROOT_SPREAD).square()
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


def best_scale(smoother: Smoother, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each of (columns, rows) as it is or as normal scores, whichever z predicts better.

    Noise that was added keeps its size in the column's own units. Noise that went through exp or a cube does so in
    the scores. Gives the chosen columns, standardised, as (rows, columns), and the share that z leaves of each.
    """
    plain = standardised(columns.T.double())
    scores = standardised(torch.special.ndtri(mid_ranks(columns)).T)
    widening = 1 / smoother.residual_share[:, None]
    plain_errors = (plain - smoother.fitted(plain)) * widening
    score_errors = (scores - smoother.fitted(scores)) * widening
    is_heavy = plain_errors.pow(4).mean(0) > _HEAVY_KURTOSIS * plain_errors.square().mean(0).square()
    allowed = torch.where(is_heavy, _SCORES_MAY_LEAVE_IF_HEAVY, _SCORES_MUST_LEAVE)
    use_scores = _typical_share(score_errors, scores) < allowed * _typical_share(plain_errors, plain)
    return torch.where(use_scores, scores, plain), torch.where(use_scores, score_errors, plain_errors).square().mean(0)


def _typical_share(errors: Tensor, columns: Tensor) -> Tensor:
    """The errors over the columns in size, by mean roots, so that a poor fit of a few rows hardly counts."""
    deviations = columns - columns.median(0).values
    return (errors.abs().sqrt().mean(0) / deviations.abs().sqrt().mean(0)).square()


def _patch_model(patch: Patch, sides: list[Tensor], all_rows: int, random: Random) -> PatchModel:
    if patch.is_exact or patch.strata.free_rows == 0:
        return model.exact_model(patch)
    candidates = [side[:, patch.rows] for side in sides]
    leading = selection.leading_coordinates(patch, mid_ranks(torch.cat(candidates)).T - 0.5)
    base = selection.base_blocks(patch, leading)
    if not base:
        return model.exact_model(patch)
    rough = Smoother.of(patch.strata, torch.cat(base, 1))
    guides = []
    for side in candidates:
        scaled, left = best_scale(rough, side)
        is_constant = scaled.abs().amax(0) == 0
        guides.append(scaled[:, left.masked_fill(is_constant, math.inf).argsort()[:_GUIDES_PER_SIDE]])
    return model.fitted_model(patch, leading, base, guides, all_rows, random)
