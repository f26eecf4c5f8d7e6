"""Chi-square information from samples: learn the conditionals on some rows, and score them on the others."""

from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.bounds import chi2_terms, ratio_cap
from depbench.estimators.chi2.integrals import Integrator
from depbench.estimators.chi2.learned_mixture import mixture_chi2
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.diagnostics.tails import shared_heavy_tails
from depbench.estimators.models.classifier import ClassRatios, cross_fit_classes, rare_classes, with_discrete_y
from depbench.estimators.models.independence import or_independence
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import held_out_interval, too_few_rows


def learned_chi2(data: Samples, integrate: Integrator, debias: bool, random: Random) -> Estimate:
    """One stratum: a table, a classifier or a mixture, by which sides are discrete."""
    if fits_a_table(data):
        return table_estimate(data.x.codes(), data.y.codes(), "chi2", debias)
    if data.x.is_discrete or data.y.is_discrete:
        result = _classifier_chi2(with_discrete_y(data), debias, random)
    else:
        result = mixture_chi2(data, integrate, debias, random)
    return or_independence(result).doubted(
        too_few_rows(data, result.details.get("rank")), saturation(data, random), shared_heavy_tails(data, random)
    )


def _classifier_chi2(data: Samples, debias: bool, random: Random) -> Estimate:
    """CHI2 Eqs. 16 and 17."""
    outside, inside = cross_fit_classes(data, random)
    bound_terms = _class_terms(outside, data, debias=True)
    optimism = float(_class_terms(inside, data, debias=True).mean() - bound_terms.mean())
    low, high = held_out_interval(bound_terms, optimism, data)

    plug_in = float(_class_terms(outside, data, debias=False).mean())
    lower_bound = float(bound_terms.mean())
    value = lower_bound if debias else plug_in
    details = {"plug_in": plug_in, "lower_bound": lower_bound}
    return Estimate(value, "chi2", (min(low, value), max(high, value)), details=details).doubted(rare_classes(data))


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
