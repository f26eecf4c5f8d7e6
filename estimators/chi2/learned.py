"""Chi-square information from samples: learn the conditionals on some rows, and score them on the others.

The model follows from the kinds of variable: a table for two categorical ones, a classifier for one, and a Gaussian
mixture for none. The paper then takes the model's word, and that plug-in errs to first order in the model's density
ratio r. By default this module scores r on held-out rows instead, by the lower bound

    2 E_joint[r] − E_product[r²] − 1,

which falls short by exactly E_product[(r − true r)²].

A sample cannot check very large ratios, so a mixture's r is cut at a cap c. For the true r, chi2 is exactly the bound
of min(r, c) plus E_product[(r − c)₊²]. Held-out rows confirm the first part. Only the second is integrated under the
model, and that is where ``chi2-mc`` and ``chi2-quad`` differ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from depbench.core.conditionals import Conditionals, GaussianMixture
from depbench.core.doubts import Doubt
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.integrals import Band, Integral, Integrator
from depbench.estimators.diagnostics.saturation import (
    mostly_extrapolated,
    saturation,
    shared_extremes,
    shared_heavy_tails,
)
from depbench.estimators.groups import average_over_draws
from depbench.estimators.models.classifier import ClassRatios, cross_fit_classes, rare_classes, with_discrete_y
from depbench.estimators.models.gaussian import LowRankGaussian
from depbench.estimators.models.mixtures import (
    MixtureRatio,
    affordable_sizes,
    fit_gaussian,
    fit_mixture,
    search_mixtures,
)
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import (
    Fold,
    Folds,
    Trial,
    chi2_terms,
    held_out_interval,
    make_folds,
    or_independence,
    ratio_cap,
    select,
    too_few_rows,
)
from depbench.estimators.preprocessing import normal_scores
from depbench.estimators.residuals import without_z

# The threshold is a share of the value, if that is not negligible in itself.
UNSTEADY_MODEL = Doubt(
    "unsteady-model",
    "The learned model is unsteady: its interval reaches over half of the value to either side.",
    threshold=0.5,
)
_NEGLIGIBLE = 0.05
# The integrator's own doubts count once the extrapolated part is this share of the value.
_INTEGRAL_MATTERS = 0.25

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24)
_SHRINKAGES = (0.1, 0.5, 0.9, 0.99)
# With fewer rows a column, one Gaussian is tried with shrinkage. That biases the answer, so with more it is not.
_ROWS_PER_COLUMN = 10
# Beyond so many columns, EM finds little.
_MAX_MIXTURE_COLUMNS = 24

# A row's independent partners are the other rows of a block of at most so many or, given z, so many draws.
_PAIR_BLOCK = 256
_PARTNER_DRAWS = 16
# Rows whose drawn partners are held in memory at once.
_CHUNK_ROWS = 4096


def learned_chi2(data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    """The estimate within one level of a categorical z. ``details["model"]`` names the model that gave it."""
    if fits_a_table(data):
        return average_over_draws(data, lambda rows: _table_chi2(rows, debias), random)
    if data.x.is_discrete or data.y.is_discrete:
        return or_independence(_classifier_chi2(with_discrete_y(data), debias, random))
    result = or_independence(_mixture_chi2(data, integrate, debias, random))
    return result.doubted(saturation(data, random), shared_heavy_tails(data, random))


def _table_chi2(data: Samples, debias: bool) -> Estimate:
    return table_estimate(data.x.codes(), data.y.codes(), "chi2", debias)


def _classifier_chi2(data: Samples, debias: bool, random: Random) -> Estimate:
    """CHI2 Eqs. 16 and 17, for a categorical y."""
    held_out, in_sample = cross_fit_classes(data, random)
    terms = _class_terms(held_out, data, debias=True)
    lower_bound = float(terms.mean())
    optimism = float(_class_terms(in_sample, data, debias=True).mean()) - lower_bound
    low, high = held_out_interval(terms, optimism, data)

    plug_in = float(_class_terms(held_out, data, debias=False).mean())
    value = lower_bound if debias else plug_in
    details = {"model": "logistic regression", "plug_in": plug_in, "lower_bound": lower_bound}
    result = Estimate(value, "chi2", (min(low, value), max(high, value)), details=details)
    return result.doubted(too_few_rows(data), rare_classes(data))


def _class_terms(ratios: ClassRatios, data: Samples, debias: bool) -> Tensor:
    """Each row's term of the lower bound, or of the plug-in."""
    ratio = ratios.log_ratio.exp()
    if data.z.width:  # p(y | z) is learned too, and can be tiny by mistake.
        rarest_class = int(ratios.labels.bincount().min())
        ratio = ratio.clamp(max=max(ratio_cap(len(data)), len(data) / rarest_class))
    own = ratio.gather(0, ratios.labels[None])[0]
    squares = ratio.square()
    terms = chi2_terms(own, (squares * ratios.base).sum(0) if debias else None)
    if data.z.width:
        return terms
    # The class shares were counted on these rows, which takes variance away.
    by_class = squares.mean(1)[ratios.labels]
    return terms - (by_class - by_class.mean())


class _Columns(NamedTuple):
    """x, y and z of the same rows, each with standard normal columns."""

    x: Tensor
    y: Tensor
    z: Tensor

    def joined(self, rows: Tensor) -> Tensor:
        return torch.cat([part[rows] for part in self], 1)


@dataclass(frozen=True)
class _FittedMixture:
    """One fold's ``mixture``, and all rows in the ``columns`` that it models."""

    mixture: GaussianMixture
    columns: _Columns

    def conditionals(self) -> Conditionals:
        return self.mixture.conditionals(self.columns.x.shape[1], self.columns.y.shape[1])

    def bound_terms(self, rows: Tensor, cap: float, random: Random) -> Tensor:
        """These rows' terms of the lower bound, with r cut at ``cap``."""
        if self.columns.z.shape[1]:
            model = self.conditionals()
            chunks = self.columns.joined(rows).split(_CHUNK_ROWS)
            return torch.cat([_terms_given_z(model, chunk, cap, random) for chunk in chunks])
        log_ratio = MixtureRatio(self.mixture, self.columns.x[rows], self.columns.y[rows])
        blocks = torch.arange(len(rows), device=rows.device).tensor_split(math.ceil(len(rows) / _PAIR_BLOCK))
        return torch.cat([_terms_of_pairs(log_ratio.of_block(block).exp().clamp(max=cap)) for block in blocks])


@dataclass(frozen=True)
class _Candidate:
    """A mixture of so many components; or one Gaussian, which may be shrunk or of low rank."""

    components: int = 1
    shrinkage: float = 0.0
    rank: int | None = None

    @property
    def name(self) -> str:
        if self.components > 1:
            return f"mixture of {self.components} Gaussians"
        if self.rank is not None:
            return f"Gaussian of rank {self.rank}"
        return "shrunk Gaussian" if self.shrinkage else "Gaussian"

    @property
    def is_parametric(self) -> bool:
        """So few components, if no richer mixture beats them, describe the tails too. More only trace the bulk."""
        return self.components <= 2

    def fit(self, columns: _Columns, fold: Fold, random: Random) -> _FittedMixture:
        if self.rank is not None:
            gaussian = LowRankGaussian.fit(columns.x, columns.y, fold.train, self.rank)
            return _FittedMixture(gaussian.distribution(), _Columns(gaussian.x, gaussian.y, columns.z))
        if self.components > 1:
            return _FittedMixture(fit_mixture(columns.joined(fold.train), self.components, random), columns)
        return _FittedMixture(fit_gaussian(columns.joined(fold.train), self.shrinkage), columns)


def _choose_mixture(columns: _Columns, folds: Sequence[Fold], random: Random) -> _Candidate:
    """By held-out likelihood: one Gaussian, then the same shrunk or of lower rank, then mixtures of growing size."""

    def tried(candidate: _Candidate) -> Trial[_Candidate]:
        scores = [candidate.fit(columns, fold, random).mixture.log_prob(columns.joined(fold.test)) for fold in folds]
        return Trial(candidate, torch.cat(scores))

    rows = len(columns.x)
    width = sum(part.shape[1] for part in columns)
    best = tried(_Candidate())
    if rows < _ROWS_PER_COLUMN * width:
        best = select([best, *(tried(_Candidate(shrinkage=shrinkage)) for shrinkage in _SHRINKAGES)])
    elif columns.z.shape[1] == 0 and min(columns.x.shape[1], columns.y.shape[1]) > 1:
        best = select([best, _best_lower_rank(columns, folds, best.scores)])
    if width > _MAX_MIXTURE_COLUMNS:
        return best.model
    sizes = affordable_sizes(_SIZES, rows, width, rows_per_parameter=8)
    return search_mixtures(lambda size: tried(_Candidate(size)), sizes, patience=3, baseline=best).model


def _best_lower_rank(columns: _Columns, folds: Sequence[Fold], full_rank_scores: Tensor) -> Trial[_Candidate]:
    """The best rank up to half of the full one. A lower rank keeps the margins, and drops some terms of log r."""
    full_rank = min(columns.x.shape[1], columns.y.shape[1])
    terms = [LowRankGaussian.fit(columns.x, columns.y, fold.train, full_rank).log_ratios(fold.test) for fold in folds]
    by_rank = torch.cat(terms).cumsum(1)
    rank = 1 + int(by_rank[:, : full_rank // 2].mean(0).argmax())
    return Trial(_Candidate(rank=rank), full_rank_scores + by_rank[:, rank - 1] - by_rank[:, -1])


@dataclass(frozen=True)
class _CrossFit:
    """The chosen model, fitted without each fold in turn."""

    candidate: _Candidate
    columns: _Columns
    folds: Folds
    fits: list[_FittedMixture]

    @classmethod
    def of(cls, data: Samples, random: Random) -> "_CrossFit":
        columns = _Columns(*(normal_scores(part.columns(), random) for part in (data.x, data.y, data.z)))
        folds = make_folds(len(data), random, groups=data.groups)
        candidate = _choose_mixture(columns, folds.for_selection(), random)
        return cls(
            candidate, columns, folds, [candidate.fit(columns, fold, random) for fold in steps(folds, "fitting")]
        )

    def held_out_terms(self, cap: float, random: Random) -> Tensor:
        """In the order of the rows."""
        terms = self.columns.x.new_empty(len(self.columns.x))
        for fit, fold in zip(self.fits, self.folds, strict=True):
            terms[fold.test] = fit.bound_terms(fold.test, cap, random)
        return terms

    def in_sample_bound(self, cap: float, random: Random) -> float:
        terms = [fit.bound_terms(fold.seen, cap, random) for fit, fold in zip(self.fits, self.folds, strict=True)]
        return float(torch.cat(terms).mean())

    def trusted_band(self) -> Band:
        """The ratios that are taken on the model's word.

        A parametric model can be trusted sooner, from n^¼, and far into the tails. In a mixture that only traces the
        bulk, a thin component would claim any ratio at all beyond the data.
        """
        rows = len(self.columns.x)
        if self.candidate.is_parametric:
            return Band(ratio_cap(math.sqrt(rows)), math.inf)
        return Band(ratio_cap(rows), float(rows))

    def integral(self, integrate: Integrator, band: Band | None, random: Random) -> Integral:
        """The median over the folds' models, which one thin component cannot move, with their jackknife spread."""
        seed = random.seed()  # One for all folds, so that their spread shows the models' error, not the integrator's.
        models = [fit.conditionals() for fit in self.fits]
        integrals = [
            integrate(model, Random(seed, random.device, random.dtype), band) for model in steps(models, "integrating")
        ]
        median = sorted(integrals, key=lambda integral: integral.value)[len(integrals) // 2]

        spread = float(np.std([integral.value for integral in integrals]))
        freedom = len(integrals) - 1
        between_folds = stats.t.ppf(0.975, freedom) * math.sqrt(freedom) * spread
        return replace(median, margin=math.hypot(median.margin, between_folds))


def _mixture_chi2(data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    """CHI2 Eq. 8 on a learned mixture, for two continuous variables."""
    data = without_z(data, random)
    fit = _CrossFit.of(data, random)
    rank = fit.candidate.rank
    few_rows = too_few_rows(data, rank)
    band = fit.trusted_band()
    terms = fit.held_out_terms(band.low, random)

    if debias:
        # The tails of a model with too few rows are noise.
        integral = Integral(0.0, 0.0) if few_rows else fit.integral(integrate, band, random)
        optimism = fit.in_sample_bound(band.low, random) - float(terms.mean())
        low, high = held_out_interval(terms, optimism, data, integral.margin, rank)
        result = Estimate(float(terms.mean()) + integral.value, "chi2", (low + integral.value, high + integral.value))
    else:
        integral = fit.integral(integrate, None, random)
        fitting_bias = data.x.width * data.y.width / len(data)
        result = Integral(integral.value, integral.margin + fitting_bias).as_chi2()

    # What the rows confirm is the held-out bound at the highest cap that they can check.
    if band.low < ratio_cap(len(data)):
        terms = fit.held_out_terms(ratio_cap(len(data)), random)
    confirmed = float(terms.mean())
    details = {"model": fit.candidate.name, "components": fit.candidate.components, "lower_bound": confirmed}
    if rank is not None:
        details["rank"] = rank
    result = replace(result, details={**integral.details, **details})

    if not fit.candidate.is_parametric:
        result = result.doubted(shared_extremes(data, random), _unsteady(result))
    result = result.doubted(mostly_extrapolated(result.value, confirmed))
    if not debias or result.value - confirmed > _INTEGRAL_MATTERS * abs(result.value):
        result = result.doubted(*integral.doubts)
    return result.doubted(few_rows)


def _unsteady(result: Estimate) -> Doubt | None:
    assert result.interval is not None
    low, high = result.interval
    return UNSTEADY_MODEL.when((high - low) / 2 > max(_NEGLIGIBLE, UNSTEADY_MODEL.limit * abs(result.value)))


def _terms_of_pairs(ratio: Tensor) -> Tensor:
    """From r(x_i, y_j). A row enters the mean of r² through its x and through its y, so its term has both."""
    squares = ratio.square().fill_diagonal_(0) / max(1, len(ratio) - 1)
    return chi2_terms(ratio.diagonal(), squares.sum(0) + squares.sum(1) - squares.sum() / len(ratio))


def _terms_given_z(model: Conditionals, rows: Tensor, cap: float, random: Random) -> Tensor:
    """No two rows share a continuous z, so the model draws each row's independent partners.

    Real x with drawn y, plus drawn x with real y, less both drawn, cancels the first-order error of the draws.
    """
    splits = [model.x_given_y.dim, model.x_given_y.dim + model.y_given_x.dim]
    own = model.log_ratio(*rows.tensor_split(splits, 1)).clamp(max=math.log(cap)).exp()
    x, y, z = rows.repeat(_PARTNER_DRAWS, 1).tensor_split(splits, 1)
    both_drawn = _mean_square(model, model.x_marginal.sample(z, random), z, cap, random)
    real_x = _mean_square(model, x, z, cap, random)
    real_y = _mean_square(model.swapped(), y, z, cap, random)
    return chi2_terms(own, real_x + real_y - both_drawn)


def _mean_square(model: Conditionals, x: Tensor, z: Tensor, cap: float, random: Random) -> Tensor:
    """E_{y | z} min(r, cap)². Drawing from p(y | x, z) and dividing by r keeps every term below the cap."""
    y = model.y_given_x.sample(torch.cat([x, z], 1), random)
    log_ratio = model.log_ratio(x, y, z)
    terms = (2 * log_ratio.clamp(max=math.log(cap)) - log_ratio).exp()
    return terms.view(_PARTNER_DRAWS, -1).mean(0)
