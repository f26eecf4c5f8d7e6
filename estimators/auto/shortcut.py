"""An early answer for a search, where two columns plainly depend on each other given a narrow z.

Most tests of a causal search are of true edges, with p-values far below any level. Those need no regression that is
fitted to the column. One fixed, rich regression serves every column given that z, and the residuals are correlated.

What that regression misses of z could make such a correlation too. But it would also make the residuals of rows that
are near in z resemble each other, by about as much. So the answer is clear only if they do not, and only where the rows
are dense enough in z for neighbours to tell. In every other case the whole test runs.

Example:
    >>> import numpy as np
    >>> from depbench.core.inputs import check_samples
    >>> z, first, second = np.random.default_rng(0).normal(size=(3, 600))
    >>> clear_dependence(check_samples(z + first, first + second, z), Cache()).pvalue < 1e-15
    True
    >>> clear_dependence(check_samples(np.sin(90 * z) + first / 9, np.sin(90 * z) + second / 9, z), Cache()) is None
    True
"""

from dataclasses import dataclass

import torch
from scipy.special import ndtr
from torch import Tensor

from depbench.core.results import TestResult
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.bases import Columns
from depbench.estimators.conditioning.checks import Neighbours
from depbench.estimators.conditioning.conditioner import prepared
from depbench.estimators.conditioning.regression import Smoother, robust_scores
from depbench.estimators.testing.cache import Cache

# A score of 8 has a p-value of 1e-15.
_CLEAR_SCORE = 8.0
# Of the neighbours' score, as a mean over the two columns. A missed effect of z gives it a third or more of the pair's.
_MAX_RESEMBLANCE = 1.5
# Where z leaves less of a column than this share, the rest may be errors at a few jumps, which neighbours do not show.
_MIN_LEFT = 0.05
# Neighbours tell if the rows would fill a grid with so many steps along each continuous column of z.
_MIN_GRID_STEPS = 10


@dataclass(frozen=True)
class _Residuals:
    """What the regression leaves of one column.

    Attributes:
        values: (rows, k), the residuals of the column, or of its labels' flags, and of the roots of their sizes.
        resemblance: The largest score of their resemblance between neighbours.
        left: The least share of its variance that the column keeps.
    """

    values: Tensor
    resemblance: float
    left: float


def clear_dependence(data: Samples, cache: Cache) -> TestResult | None:
    """The result for independent rows if the dependence is plain, and otherwise None."""
    is_dense = len(data) >= _MIN_GRID_STEPS ** data.z.continuous.shape[1]
    if data.x.width > 1 or data.y.width > 1 or data.z.is_discrete or not is_dense:
        return None
    neighbours = cache.call(_rich_regression, data.z, cache)
    if neighbours is None:
        return None
    x, y = (cache.call(_residuals, variable, data.z, cache) for variable in (data.x, data.y))
    if (x.resemblance + y.resemblance) / 2 > _MAX_RESEMBLANCE or min(x.left, y.left) < _MIN_LEFT:
        return None
    products = x.values[:, :, None] * y.values[:, None, :]
    variances = (products.square() / neighbours.smoother.residual_share[:, None, None]).sum(0)
    scores = (products.sum(0).abs() / variances.clamp(min=1e-20).sqrt()).flatten()
    best = int(scores.argmax())
    if not scores[best] > _CLEAR_SCORE:
        return None
    sizes = torch.outer(x.values.norm(dim=0), y.values.norm(dim=0))
    correlation = float((products.sum(0).abs() / sizes).flatten()[best])
    pvalue = 2 * len(scores) * float(ndtr(-float(scores[best])))
    return TestResult(correlation, pvalue, 0, details={"stopped_early": True})


def _rich_regression(z: Variable, cache: Cache) -> Neighbours | None:
    """On the base terms and fine splines, with the neighbours in z. None unless z is one narrow patch."""
    unmixed, _, design = cache.call(prepared, z)
    if design is None:
        return None
    strata = design.patch.strata
    smoother = Smoother.quick(strata, torch.cat([*design.base, *strata.centred_blocks(design.fine)], 1))
    return Neighbours.of(smoother, unmixed.columns(), cache)


def _residuals(variable: Variable, z: Variable, cache: Cache) -> _Residuals:
    neighbours = cache.call(_rich_regression, z, cache)
    assert neighbours is not None
    smoother = neighbours.smoother
    columns = robust_scores(Columns.of(variable).as_numbers().T.double())
    errors = columns - smoother.fitted(columns)
    sizes = (errors.abs() / smoother.residual_share.sqrt()[:, None]).sqrt()
    values = torch.cat([errors, sizes - smoother.fitted(sizes)], 1)
    left = float((errors.var(0) / columns.var(0)).nan_to_num().min())
    return _Residuals(values, float(neighbours.resemblance(values).max()), left)
