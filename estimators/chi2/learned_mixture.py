"""Chi-square information of two continuous sides: CHI2 Eq. 8 on a learned mixture.

Debiased, the ratio is cut at a cap c. For the true r, chi2 is exactly the lower bound of min(r, c) plus
E_product[(r − c)₊²]. Held-out rows confirm the first part; only the second is extrapolated, on the model's word.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.mixture import GaussianMixture
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.bounds import ratio_cap
from depbench.estimators.chi2.doubts import mostly_extrapolated, unsteady
from depbench.estimators.chi2.integrals import Band, Integral, Integrator
from depbench.estimators.chi2.mixture_bound import bound_terms, log_ratios_of_pairs
from depbench.estimators.chi2.pooled import FirstModel
from depbench.estimators.diagnostics.tails import joint_extremes, shared_corner
from depbench.estimators.models.bins import checked_against_bins, is_scalar_pair
from depbench.estimators.models.location_scale import scores_given
from depbench.estimators.models.low_rank import canonical_pairs
from depbench.estimators.models.mixture_fit import MixtureRecipe, choose_mixture
from depbench.estimators.models.opinion import compared_blocks
from depbench.estimators.models.validation import Fold, held_out_interval, make_folds, too_few_rows
from depbench.estimators.transforms import normal_scores

# The integrator's own doubts count once the extrapolated part is this share of the value.
_INTEGRAL_MATTERS = 0.25
# So few components, when no richer mixture beats them, are a law. More of them only trace the bulk.
_LAW_COMPONENTS = 2


@dataclass(frozen=True)
class _CrossFit:
    """Normal scores of x, y and z side by side, and for each fold the mixture of its training rows."""

    scores: Tensor
    widths: tuple[int, int]
    folds: list[Fold]
    recipe: MixtureRecipe
    mixtures: list[GaussianMixture]

    @property
    def is_law(self) -> bool:
        return self.recipe.components <= _LAW_COMPONENTS

    def held_out_terms(self, cap: float, random: Random) -> Tensor:
        return self._terms([fold.test for fold in self.folds], cap, random)

    def in_sample_terms(self, cap: float, random: Random) -> Tensor:
        return self._terms([fold.seen for fold in self.folds], cap, random)

    def compared_scores(self) -> Iterator[Tensor]:
        for mixture, fold in zip(self.mixtures, self.folds, strict=True):
            for rows in compared_blocks(fold.test):
                yield log_ratios_of_pairs(mixture, self.scores[rows], self.widths[0])

    def conditionals(self) -> list[Conditionals]:
        if self.recipe.rank is None:
            return [mixture.conditionals(*self.widths) for mixture in self.mixtures]
        return [canonical_pairs(mixture, self.widths[0], self.recipe.rank) for mixture in self.mixtures]

    def _terms(self, parts: list[Tensor], cap: float, random: Random) -> Tensor:
        pairs = zip(self.mixtures, parts, strict=True)
        return torch.cat([bound_terms(mixture, self.scores[rows], self.widths, cap, random) for mixture, rows in pairs])


def mixture_model(data: Samples, integrate: Integrator, debias: bool, random: Random) -> FirstModel:
    fit = _cross_fit(data, random)
    return FirstModel(partial(_estimate, fit, data, integrate, debias, random), fit.compared_scores)


def _estimate(fit: _CrossFit, data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    band = _trusted_band(fit, len(data))
    outside = fit.held_out_terms(band.low, random)
    optimism = float(fit.in_sample_terms(band.low, random).mean() - outside.mean())
    confirmed = _confirmed(fit, outside, band, random)
    integral = _model_integral(fit, data, integrate, band if debias else None, random)

    details = {**integral.details, "components": fit.recipe.components, "lower_bound": confirmed}
    if fit.recipe.rank is not None:
        details["rank"] = fit.recipe.rank
    if debias:
        low, high = held_out_interval(outside, optimism, data, integral.margin, fit.recipe.rank)
        value = float(outside.mean()) + integral.value
        result = Estimate(value, "chi2", (low + integral.value, high + integral.value), details=details)
    else:
        fitting_bias = math.prod(fit.widths) / len(data)
        result = Integral(integral.value, integral.margin + fitting_bias, details).as_chi2()
    extrapolated = result.value - confirmed

    result = _against_bins(result, fit, data, debias, random)
    result = result.doubted(*_doubts_of_a_tracing(result, fit, random))
    result = result.doubted(mostly_extrapolated(result, confirmed, extrapolated))
    if not debias or extrapolated > _INTEGRAL_MATTERS * abs(result.value):
        result = result.doubted(*integral.doubts)
    return result.doubted(too_few_rows(data, fit.recipe.rank))


def _cross_fit(data: Samples, random: Random) -> _CrossFit:
    x = scores_given(data.x.columns(), data.z, random)
    y = scores_given(data.y.columns(), data.z, random)
    scores = torch.cat([x, y, normal_scores(data.z.columns(), random)], 1)
    widths = (data.x.width, data.y.width)
    folds = make_folds(len(data), random)
    recipe = choose_mixture(scores, folds, widths, random)
    return _CrossFit(scores, widths, folds, recipe, [recipe.fit(scores[fold.train], random) for fold in folds])


def _trusted_band(fit: _CrossFit, rows: int) -> Band:
    """The ratios that are taken on the model's word.

    A law can be trusted sooner, from n^¼, and far into the tails. In a mixture that only traces the bulk, a thin
    component would claim any ratio at all beyond the data.
    """
    if fit.is_law:
        return Band(ratio_cap(math.sqrt(rows)), math.inf)
    return Band(ratio_cap(rows), float(rows))


def _confirmed(fit: _CrossFit, outside: Tensor, band: Band, random: Random) -> float:
    """The held-out bound at the highest cap that the rows can check. ``outside`` holds its terms at the band's."""
    cap = ratio_cap(len(fit.scores))
    if cap == band.low:
        return float(outside.mean())
    return float(fit.held_out_terms(cap, random).mean())


def _model_integral(
    fit: _CrossFit, data: Samples, integrate: Integrator, band: Band | None, random: Random
) -> Integral:
    """The median over the folds' models, which one thin component cannot move, with their jackknife spread."""
    if band is not None and too_few_rows(data, fit.recipe.rank):  # The tails of such a model are noise.
        return Integral(0.0, 0.0)
    seed = random.seed()  # One for all folds, so that their spread shows the models' error, not the integrator's.
    integrals = [integrate(model, Random(seed, random.device, random.dtype), band) for model in fit.conditionals()]
    median = sorted(integrals, key=lambda integral: integral.value)[len(integrals) // 2]

    spread = float(np.std([integral.value for integral in integrals]))
    freedom = len(integrals) - 1
    between_folds = stats.t.ppf(0.975, freedom) * math.sqrt(freedom) * spread
    return replace(median, margin=math.hypot(median.margin, between_folds))


def _against_bins(result: Estimate, fit: _CrossFit, data: Samples, debias: bool, random: Random) -> Estimate:
    if not is_scalar_pair(data):
        return result
    checked = checked_against_bins(result, data, random, adopt=debias)
    # A law that the bins do not contradict keeps its own, narrower interval.
    return result if fit.is_law and checked.reliable else checked


def _doubts_of_a_tracing(result: Estimate, fit: _CrossFit, random: Random) -> list[Doubt | None]:
    """A mixture that only traces the bulk knows nothing of the tails, and can differ much between folds."""
    if fit.is_law:
        return []
    x, y, _ = fit.scores.tensor_split([fit.widths[0], sum(fit.widths)], 1)
    return [joint_extremes(x, y, random) or shared_corner(x, y), unsteady(result)]
