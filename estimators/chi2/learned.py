"""Chi-square information from samples: learn the conditionals on some rows, and score them on the others."""

import copy
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.chi2.bounds import chi2_terms, ratio_cap
from depbench.estimators.chi2.integrals import Integrator
from depbench.estimators.chi2.learned_mixture import mixture_model
from depbench.estimators.chi2.pooled import FirstModel, better_of
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.diagnostics.tails import shared_heavy_tails
from depbench.estimators.models.classifier import ClassRatios, cross_fit_classes, rare_classes, with_discrete_y
from depbench.estimators.models.independence import or_independence
from depbench.estimators.models.opinion import compared_blocks
from depbench.estimators.models.tables import fits_a_table, table_estimate
from depbench.estimators.models.validation import held_out_interval, too_few_rows


def learned_chi2(data: Samples, integrate: Integrator, debias: bool, consult: bool, random: Random) -> Estimate:
    """One stratum: a table, a classifier or a mixture, by which sides are discrete. If ``consult``, a pool may win."""
    if fits_a_table(data):
        return table_estimate(data.x.codes(), data.y.codes(), "chi2", debias)
    if data.x.is_discrete or data.y.is_discrete:
        first = _classifier_model(with_discrete_y(data), debias, random)
    else:
        first = mixture_model(data, integrate, debias, random)
    result = better_of(first, data, random) if consult else first.estimate()
    return or_independence(result).doubted(saturation(data, random), shared_heavy_tails(data, random))


def _classifier_model(data: Samples, debias: bool, random: Random) -> FirstModel:
    outside, inside = cross_fit_classes(data, random)
    estimate = partial(_classifier_chi2, outside, inside, data, debias)
    return FirstModel(estimate, partial(_compared_scores, outside, copy.deepcopy(random)))


def _classifier_chi2(outside: ClassRatios, inside: ClassRatios, data: Samples, debias: bool) -> Estimate:
    """CHI2 Eqs. 16 and 17."""
    bound_terms = _class_terms(outside, data, debias=True)
    optimism = float(_class_terms(inside, data, debias=True).mean() - bound_terms.mean())
    low, high = held_out_interval(bound_terms, optimism, data)

    plug_in = float(_class_terms(outside, data, debias=False).mean())
    lower_bound = float(bound_terms.mean())
    value = lower_bound if debias else plug_in
    details = {"plug_in": plug_in, "lower_bound": lower_bound}
    result = Estimate(value, "chi2", (min(low, value), max(high, value)), details=details)
    return result.doubted(rare_classes(data)).doubted(too_few_rows(data))


def _compared_scores(ratios: ClassRatios, random: Random) -> Iterator[Tensor]:
    for rows in compared_blocks(random.permutation(len(ratios.labels))):
        yield ratios.log_ratio[:, rows][ratios.labels[rows]].T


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
