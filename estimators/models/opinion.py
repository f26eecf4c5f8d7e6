"""A second opinion from other kinds of model, which see interactions, curves and blocks side by side.

They give a lower bound on held-out rows. So if they read clearly more than an estimator, it has missed something.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.models.location_scale import scores_given
from depbench.estimators.models.ratios import lineup
from depbench.estimators.models.ratios.critics import contrast, on_the_cpu
from depbench.estimators.models.ratios.estimates import mi_estimate
from depbench.estimators.models.ratios.fitting import RatioFit, fit_ratio

# Of the other models' bound, less its noise, over the value. They miss some too, so this is below the 4/3 at which
# the value would be a quarter off.
MISSED_DEPENDENCE = Doubt(
    "missed-dependence",
    "Another kind of model ({model}) shows at least {least:.3g} on held-out rows, so this estimate is too low.",
    threshold=1.15,
)
# In nats, for values near 0.
_SLACK = 0.02

# On fewer rows flexible models show little. More rows, or more cells, would cost more than the estimate itself.
_LEAST_ROWS = 500
_MOST_ROWS = 10_000
_MOST_CELLS = 2_000_000
# Two models are compared on blocks of so many rows, which every fold then holds.
_COMPARED_BLOCK = 100

QUICK_KINDS = (lineup.gaussians, lineup.grids, lineup.label_trees)


def lead_over(opinion: RatioFit, other_scores: Iterable[Tensor]) -> float:
    """How much better it predicts than a model with these log ratios, or than independence if that is better.

    The unit is what two models that are as good may differ by. The scores are of all pairs of rows within each of the
    other model's ``compared_blocks``, and there must be no z.
    """
    tests = opinion.folds.tests
    with on_the_cpu():
        own = _mean_contrast(opinion.whole.scores(torch.stack([compared_blocks(rows) for rows in tests])))
    by_chance = _SLACK / 2 + 1 / math.sqrt(tests.numel())
    return (own - max(0.0, _mean_contrast(other_scores))) / by_chance


def compared_blocks(rows: Tensor) -> Tensor:
    """Held-out rows as (blocks, size). The last block is filled up from the first, so that all have one ceiling."""
    count = math.ceil(min(len(rows), _MOST_ROWS) / _COMPARED_BLOCK)
    places = torch.arange(count * _COMPARED_BLOCK, device=rows.device) % len(rows)
    return rows[places].view(count, _COMPARED_BLOCK)


def _mean_contrast(blocks: Iterable[Tensor]) -> float:
    return fmean(contrast(scores) for scores in blocks)


def second_opinion(data: Samples, kinds: Sequence[lineup.Kind], random: Random) -> RatioFit | None:
    """None if the rows are too few, or if these models find nothing. It leaves ``random`` as it was."""
    rows = min(len(data), _MOST_ROWS, _MOST_CELLS // data.width)
    if rows < _LEAST_ROWS:
        return None
    random = copy.deepcopy(random)
    if rows < len(data):
        data = data.take(random.permutation(len(data))[:rows])
    if data.has_constant_side:
        return None
    if data.z.width:
        data = replace(data, x=_given(data.x, data.z, random), y=_given(data.y, data.z, random))
    fit = fit_ratio(data, kinds, random)
    if not fit.whole.members:
        return None
    return fit


def _given(side: Variable, z: Variable, random: Random) -> Variable:
    """With z's location and scale taken out, so that the bound is no small difference of two large ones."""
    if side.is_discrete:
        return side
    return replace(side, continuous=scores_given(side.continuous, z, random))


def checked_information(result: Estimate, data: Samples, random: Random) -> Estimate:
    """An estimate of mutual information, doubted if other models show clearly more. Its numbers stay as they are.

    One that is in doubt already is not worth their time.
    """
    if not result.reliable:
        return result
    opinion = second_opinion(data, QUICK_KINDS, random)
    if opinion is None:
        return result
    other = mi_estimate(opinion)
    assert other.interval is not None
    least, _ = other.interval
    is_missed = least > MISSED_DEPENDENCE.limit * max(0.0, result.value) + _SLACK
    result = replace(result, details={**result.details, "second_opinion": other.value})
    return result.doubted(MISSED_DEPENDENCE.when(is_missed, model=other.details["model"], least=least))
