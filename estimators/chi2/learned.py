"""Chi-square information from samples: learn the conditionals on some rows, and score them on the others."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from depbench.core.mixture import GaussianMixture, log_sum_exp
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.bounds import chi2_terms, ratio_cap
from depbench.estimators.chi2.integrals import Band, Integral, Integrator
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.diagnostics.tails import joint_extremes, shared_heavy_tails
from depbench.estimators.models.bins import checked_against_bins
from depbench.estimators.models.classifier import (
    ClassRatios,
    cross_fit_classes,
    rare_classes,
    with_discrete_y,
)
from depbench.estimators.models.location_scale import scores_given
from depbench.estimators.models.low_rank import canonical_pairs
from depbench.estimators.models.mixture_fit import choose_mixture
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import held_out_interval, make_folds, too_few_rows
from depbench.estimators.transforms import normal_scores

_PAIR_BLOCK = 256
_PARTNER_DRAWS = 16


def learned_chi2(data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    """One stratum: a table, a classifier or a mixture, by which sides are discrete."""
    if fits_a_table(data):
        return table_estimate(data.x.codes(), data.y.codes(), "chi2", debias)
    if data.x.is_discrete or data.y.is_discrete:
        result = _by_classifier(with_discrete_y(data), debias, random)
    else:
        result = _by_mixture(data, integrate, debias, random)
    return result.doubted(
        too_few_rows(data, result.details.get("rank")), saturation(data, random), shared_heavy_tails(data, random)
    )


def _by_classifier(data: Samples, debias: bool, random: Random) -> Estimate:
    """CHI2 Eqs. 16 and 17."""

    def terms(ratios: ClassRatios, debias: bool) -> Tensor:
        ratio = ratios.log_ratio.exp()
        if data.z.width:  # p(y | z) is learned too, and can be tiny by mistake.
            ratio = ratio.clamp(max=max(ratio_cap(len(data)), len(data) / int(ratios.labels.bincount().min())))
        own, squares = ratio.gather(0, ratios.labels[None])[0], ratio.square()
        result = chi2_terms(own, (squares * ratios.base).sum(0) if debias else None)
        if not data.z.width:  # The class shares were counted on these rows, which takes variance away.
            by_class = squares.mean(1)[ratios.labels]
            result = result - (by_class - by_class.mean())
        return result

    outside, inside = cross_fit_classes(data, random)
    bound, plug_in = terms(outside, True), float(terms(outside, False).mean())
    interval = held_out_interval(bound, float(terms(inside, True).mean() - bound.mean()), data)
    details = {"plug_in": plug_in, "lower_bound": float(bound.mean())}
    value = details["lower_bound"] if debias else plug_in
    interval = (min(interval[0], value), max(interval[1], value))
    return Estimate(value, "chi2", interval, details=details).doubted(rare_classes(data))


def _by_mixture(data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    """CHI2 Eq. 8 on a learned mixture.

    Debiased, the ratio is cut at a cap c. For the true r, chi2 is exactly the lower bound of min(r, c) plus
    E_product[(r − c)₊²]. Held-out rows give the first part; only the second is taken on the model's word.
    """
    columns = [scores_given(side.columns(), data.z, random) for side in (data.x, data.y)]
    scores = torch.cat([*columns, normal_scores(data.z.columns(), random)], 1)
    widths = (data.x.width, data.y.width)
    folds = make_folds(len(data), random)
    recipe = choose_mixture(scores, folds, widths, random)
    mixtures = [recipe.fit(scores[fold.train], random) for fold in folds]

    def bound_terms(parts: list[Tensor], cap: float) -> Tensor:
        pairs = zip(mixtures, parts, strict=True)
        return torch.cat([_bound_terms(mixture, scores[rows], widths, cap, random) for mixture, rows in pairs])

    # One or two components that no richer mixture beats are a law: it can be trusted sooner, and far into the
    # tails. More of them only trace the bulk, and a thin one would claim any ratio at all beyond the data.
    is_law, checkable = recipe.components <= 2, ratio_cap(len(data))
    band = (max(4.0, math.sqrt(checkable)), math.inf) if is_law else (checkable, float(len(data)))
    tests = [fold.test for fold in folds]
    outside, inside = bound_terms(tests, band[0]), bound_terms([fold.seen for fold in folds], band[0])
    bound = float((outside if band[0] == checkable else bound_terms(tests, checkable)).mean())
    rank = recipe.rank
    if debias and too_few_rows(data, rank):  # The tails of such a model are noise.
        integral = Integral(0.0, 0.0)
    else:
        models = [
            mixture.conditionals(*widths) if rank is None else canonical_pairs(mixture, widths[0], rank)
            for mixture in mixtures
        ]
        integral = _median_integral(models, integrate, band if debias else None, random)
    details = {**integral.details, "components": recipe.components, "lower_bound": bound}
    details |= {} if rank is None else {"rank": rank}
    if debias:
        low, high = held_out_interval(outside, float(inside.mean() - outside.mean()), data, integral.margin, rank)
        value = float(outside.mean()) + integral.value
        result = Estimate(value, "chi2", (low + integral.value, high + integral.value), details=details)
    else:
        result = Integral(integral.value, integral.margin + math.prod(widths) / len(data), details).as_chi2()
    beyond = result.value - bound
    if widths == (1, 1) and data.z.width == 0:
        checked = checked_against_bins(result, data, random, adopt=debias)
        # A law that the bins do not contradict keeps its own, narrower interval.
        result = result if is_law and checked.reliable else checked
    if not is_law:
        result = result.doubted(joint_extremes(columns[0], columns[1], random), _too_wide(result))
    if beyond > max(0.05, 0.5 * result.value):
        result = result.doubted(
            f"The estimate is saturated: held-out rows confirm {bound:.3g}, and the other {beyond:.3g} "
            "is extrapolated from the model's tails."
        )
    return result.doubted(*integral.doubts) if beyond > 0.25 * abs(result.value) or not debias else result


def _too_wide(result: Estimate) -> str | None:
    assert result.interval is not None
    if (result.interval[1] - result.interval[0]) / 2 > max(0.05, 0.5 * abs(result.value)):
        return "The learned model is unsteady: its interval reaches over half of the value to either side."
    return None


def _median_integral(models: list[Conditionals], integrate: Integrator, band: Band | None, random: Random) -> Integral:
    """The median over the folds' models, which one thin component cannot move, with their jackknife spread."""
    seed = random.seed()  # One for all folds, so that their spread shows the models' error, not the integrator's.
    integrals = [integrate(model, Random(seed, random.device, random.dtype), band) for model in models]
    middle = sorted(integrals, key=lambda integral: integral.value)[len(models) // 2]
    spread = float(np.std([integral.value for integral in integrals]))
    freedom = len(models) - 1
    return replace(middle, margin=math.hypot(middle.margin, stats.t.ppf(0.975, freedom) * math.sqrt(freedom) * spread))


def _bound_terms(mixture: GaussianMixture, rows: Tensor, widths: tuple[int, int], cap: float, random: Random) -> Tensor:
    """Each row's term of the lower bound, with the ratio cut at ``cap``."""
    if rows.shape[1] > sum(widths):
        model = mixture.conditionals(*widths)
        return torch.cat([_terms_given_z(model, block, cap, random) for block in rows.split(4096)])
    x_law, y_law = mixture.marginal(range(widths[0])), mixture.marginal(range(widths[0], sum(widths)))
    whiteners, means, peaks = (part.to(rows) for part in (mixture.whiteners, mixture.means, mixture.log_peaks))
    terms = []
    for block in rows.tensor_split(math.ceil(len(rows) / _PAIR_BLOCK)):
        # The whitened pair (x_i, y_j) is u_i + v_j, so all pairs cost one product for each component.
        centred = (block - means[:, None]).tensor_split([widths[0]], 2)
        u, v = (part @ rotation for part, rotation in zip(centred, whiteners.tensor_split([widths[0]], 1), strict=True))
        log_joint = (peaks[:, None] - 0.5 * u.square().sum(2))[:, :, None] - 0.5 * v.square().sum(2)[:, None]
        x, y = block.tensor_split([widths[0]], 1)
        log_ratio = log_sum_exp(log_joint.baddbmm_(u, v.mT, alpha=-1)) - x_law.log_prob(x)[:, None] - y_law.log_prob(y)
        ratio = log_ratio.clamp(-30, math.log(cap)).exp()
        squares = ratio.square().fill_diagonal_(0) / (len(block) - 1)
        terms.append(chi2_terms(ratio.diagonal(), squares.sum(0) + squares.sum(1) - squares.sum() / len(block)))
    return torch.cat(terms)


def _terms_given_z(model: Conditionals, rows: Tensor, cap: float, random: Random) -> Tensor:
    """No two rows share a continuous z, so the model draws each row's independent partners.

    Real x with drawn y, plus drawn x with real y, less both drawn, cancels the first-order error of the draws.
    Drawing from p(y | x, z) and dividing by r keeps every term below the cap.
    """
    x_dim, y_dim = model.x_given_y.dim, model.y_given_x.dim
    x, y, z = rows.repeat(_PARTNER_DRAWS, 1).tensor_split([x_dim, x_dim + y_dim], 1)

    def squares(model: Conditionals, x: Tensor) -> Tensor:
        log_ratio = model.log_ratio(x, model.y_given_x.sample(torch.cat([x, z], 1), random), z)
        return (2 * log_ratio.clamp(max=math.log(cap)) - log_ratio).exp().view(_PARTNER_DRAWS, -1).mean(0)

    own = model.log_ratio(*rows.tensor_split([x_dim, x_dim + y_dim], 1)).clamp(max=math.log(cap)).exp()
    both_drawn = squares(model, model.x_marginal.sample(z, random))
    return chi2_terms(own, squares(model, x) + squares(model.swapped(), y) - both_drawn)
