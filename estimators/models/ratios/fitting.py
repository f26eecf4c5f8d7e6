"""From rows to pooled models of their ratio.

Given z, I(x; y | z) = I(x, z; y) − I(z; y). Both ratios are fitted on the same folds, so their noise largely cancels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.models.ratios.critics import Folds, Member, Pool, on_the_cpu
from depbench.estimators.models.ratios.lineup import Kind
from depbench.estimators.models.ratios.pooling import pool
from depbench.estimators.models.ratios.survey import Survey

# Each fold needs a few rows to set against each other.
LEAST_ROWS = 20


@dataclass(frozen=True)
class RatioFit:
    """Held-out models of a sample.

    Attributes:
        whole: The pool for y against x and z together.
        given: The pool for y against z alone. Without a z, it is empty.
        bounds: Each member's held-out bound alone, by its name.
        correlations: The canonical correlations of the best Gaussian. Empty if a side has labels, which have no tails.
    """

    folds: Folds
    whole: Pool
    given: Pool
    bounds: Mapping[str, float]
    correlations: Tensor


@on_the_cpu()
def fit_ratio(data: Samples, kinds: Sequence[Kind], random: Random) -> RatioFit:
    """Fit these kinds of model on the CPU. The side that plays y is the discrete one, or else the narrower."""
    random = Random(random.seed(), dtype=torch.float32)
    if (data.x.is_discrete, -data.x.width) > (data.y.is_discrete, -data.y.width):
        data = data.swapped()
    folds = Folds.of(len(data), random)
    y = _joined(data.y)
    given = Pool()
    if data.z.width:
        given, _ = pool(_members(Survey.of(_joined(data.z), y, folds, random), kinds, random), folds)
    survey = Survey.of(_joined(data.x, data.z), y, folds, random)
    offered = _members(survey, kinds, random)
    if given.members:
        offered.append(given.as_member("z alone"))
    whole, bounds = pool(offered, folds)
    correlations = survey.linear.correlations
    if data.x.discrete.shape[1] + data.y.discrete.shape[1]:
        correlations = correlations[:0]
    return RatioFit(folds, whole, given, bounds, correlations)


def _members(survey: Survey, kinds: Sequence[Kind], random: Random) -> list[Member]:
    return [member for kind in kinds for member in kind(survey, random) if member is not None]


def _joined(*sides: Variable) -> Variable:
    """Side by side, on the CPU."""
    return Variable(
        torch.cat([side.continuous for side in sides], 1).cpu().double(),
        torch.cat([side.discrete for side in sides], 1).cpu(),
        torch.cat([side.discrete_values for side in sides], 1).cpu().double(),
    )
