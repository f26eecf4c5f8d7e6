"""Richer conditionals, for where a mixture or a classifier of all columns at once sees too little.

Each is p(y | x) ∝ p(y) exp Σ weight × T(x, y), where a T models one block of the sides, found by a screen of their
columns, sources and products. Blocks side by side then multiply their ratios, and so their 1 + chi2.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.diagnostics.tails import joint_extremes, shared_corner
from depbench.estimators.models.opinion import QUICK_KINDS, lead_over, second_opinion
from depbench.estimators.models.ratios import lineup
from depbench.estimators.models.ratios.critics import Member
from depbench.estimators.models.ratios.estimates import chi2_estimate
from depbench.estimators.models.ratios.fitting import RatioFit
from depbench.estimators.models.ratios.survey import Survey
from depbench.estimators.models.validation import too_few_rows
from depbench.estimators.transforms import normal_scores

# With a smaller share of a clear lead, the pool confirms no more than the first model reads, and is not asked to.
_LEAST_LEAD = 0.25


class FirstModel(NamedTuple):
    """A fitted mixture or classifier. Neither of its results is computed until it is asked for.

    Attributes:
        compared_scores: Gives its log ratios of all pairs within each of its ``compared_blocks``.
    """

    estimate: Callable[[], Estimate]
    compared_scores: Callable[[], Iterable[Tensor]]


def better_of(first: FirstModel, data: Samples, random: Random) -> Estimate:
    """The pooled models' estimate, if they predict held-out rows clearly better or confirm more than ``first``."""
    opinion = second_opinion(data, (*QUICK_KINDS, _other_mixtures), random)
    if opinion is None:
        return first.estimate()
    if data.z.width == 0:
        lead = lead_over(opinion, first.compared_scores())
        if lead > 1:
            return _pooled_estimate(opinion, data, random)
        if lead < _LEAST_LEAD:
            return first.estimate()
    result = first.estimate()
    pooled = _pooled_estimate(opinion, data, copy.deepcopy(random))
    assert pooled.interval is not None
    return pooled if pooled.interval[0] > max(0.0, result.value) else result


def _other_mixtures(survey: Survey, random: Random) -> Iterator[Member | None]:
    """The first model of two continuous sides was a mixture of their plain columns already."""
    is_plain = survey.screen.views == survey.linear_views == survey.plain and survey.screened is None
    if survey.y.is_discrete or not is_plain or survey.compact != survey.plain:
        yield from lineup.mixtures(survey, random)


def _pooled_estimate(opinion: RatioFit, data: Samples, random: Random) -> Estimate:
    result = chi2_estimate(opinion, random)
    confirmed = result.details["confirmed"]
    details = {"model": result.details["model"], "lower_bound": confirmed}
    rank = max(1, len(opinion.correlations))
    result = replace(result, details=details).doubted(too_few_rows(data, rank))
    if data.x.is_discrete or data.y.is_discrete or data.z.width:
        return result
    x = normal_scores(data.x.columns(), random)
    y = normal_scores(data.y.columns(), random)
    return result.doubted(joint_extremes(x, y, random) or shared_corner(x, y))
