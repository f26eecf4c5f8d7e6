"""When z may not have been removed.

For a continuous z, no test can hold its level for every way in which z may act (Shah and Peters 2020). A false
discovery needs both variables to be left with some of z. So each variable's fit is checked once, in ``FitCheck``, and a
doubt about a pair goes by the better of the two.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.samples import Variable
from depbench.estimators.conditioning.conditioner import Conditioner, PatchModel
from depbench.estimators.conditioning.projection import Projection
from depbench.estimators.conditioning.regression import Smoother, robust_scores
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.testing.cache import Cache

# Of the score of the correlation between the residuals of rows that are near in z: the lesser of x's and y's.
Z_NOT_REMOVED = Doubt(
    "z-not-removed",
    "z acts on both variables in a way that the regression did not follow: rows that are near in z still resemble each "
    "other. What is left of z can look like dependence, so a small p-value may be spurious.",
    threshold=2.0,
)
# Of the bias that a score may have, in standard deviations.
Z_TOO_COMPLEX = Doubt(
    "z-too-complex",
    "z acts in more ways than {rows} rows can follow, so a small p-value may be spurious. Give more rows, or fewer "
    "columns of z.",
    threshold=1.0,
)
# Of z's continuous columns.
WIDE_Z = Doubt(
    "wide-z",
    "z has {columns} continuous columns, and acts on x and y. Beyond {threshold}, what the columns do together may "
    "escape the regression, so a small p-value may be spurious.",
    threshold=5,
)
FEW_ROWS_FOR_Z = Doubt(
    "few-rows-for-z",
    "{rows} rows are few to learn how a continuous z acts. Under {threshold}, a small p-value may come from a curve "
    "that was missed.",
    threshold=100,
)
# Of the share of the rows that are alone in their level of z.
LONE_ROWS = Doubt(
    "lone-rows",
    "{share:.0%} of the rows are alone in their level of z, and say nothing. Merge rare levels, or make z continuous.",
    threshold=0.5,
)
# z acts on a variable if its curves explain more than this share of a response.
_MIN_EXPLAINED = 0.05
# Farther than any two rows of one stratum are.
_STRATA_APART = 1e4


@dataclass(frozen=True)
class FitCheck:
    """How well z was taken out of one variable.

    Attributes:
        columns: The number of z's continuous columns.
        explained: The largest share of a response's variance that the mean's curves explain.
        resemblance: The largest score among the responses of Σ residual × a neighbour's residual. None if only the
            means of strata were taken out, which is exact.
    """

    projection: Projection
    columns: int
    explained: float = 0.0
    resemblance: float | None = None

    @classmethod
    def of(cls, conditioner: Conditioner, cache: Cache, checked_patches: int = 8) -> "FitCheck":
        """The score of resemblance is pooled over up to ``checked_patches`` patches."""
        columns = conditioner.z.continuous.shape[1]
        models = [model for model in conditioner.models if model.responses.shape[1]]
        if not models:
            return cls(conditioner.projection, columns)
        explained = max(float(model.mean.curve(model.responses).square().mean(0).max()) for model in models)
        checked = models[:: math.ceil(len(models) / checked_patches)]
        scores = [_resemblance(model, conditioner.z, cache) for model in checked]
        return cls(conditioner.projection, columns, explained, sum(scores) / math.sqrt(len(scores)))


def conditioning_doubts(first: FitCheck, second: FitCheck) -> tuple[Doubt, ...]:
    """The reasons to distrust a test of two variables that were fitted on the same z."""
    rows = first.projection.rows
    lone = sum(int((patch.strata.sizes == 1).sum()) for patch in first.projection.patches) / rows
    doubts = [LONE_ROWS.if_above(lone, share=lone)]
    if first.resemblance is not None and second.resemblance is not None:
        doubts += [
            Z_NOT_REMOVED.if_above(min(first.resemblance, second.resemblance)),
            Z_TOO_COMPLEX.if_above(first.projection.margin(second.projection), rows=rows),
            FEW_ROWS_FOR_Z.if_below(rows, rows=rows),
        ]
    if min(first.explained, second.explained) > _MIN_EXPLAINED:
        doubts.append(WIDE_Z.if_above(first.columns, columns=first.columns))
    return tuple(doubt for doubt in doubts if doubt)


def _resemblance(model: PatchModel, z: Variable, cache: Cache) -> float:
    smoother = model.projection.smoother
    neighbours = Neighbours.of(smoother, z.columns()[model.rows], cache)
    return float(neighbours.resemblance(model.responses - smoother.fitted(model.responses)).max())


@dataclass(frozen=True)
class Neighbours:
    """Pairs of rows that are near in z. If a regression has missed some of z, their residuals resemble each other.

    Attributes:
        smoother: The regression, with axes that it takes out whole.
        first: (pairs,), one row of each pair.
        second: The other row.
        expected: The correlation that the regression itself gives each pair's residuals. It is mostly negative.
    """

    smoother: Smoother
    first: Tensor
    second: Tensor
    expected: Tensor

    @classmethod
    def of(cls, smoother: Smoother, columns: Tensor, cache: Cache) -> "Neighbours":
        """From z's ``columns`` on the regression's rows."""
        strata = smoother.strata
        first, second = cache.call(_near_pairs, columns, strata.codes)
        hat_entries = (smoother.axes[first] * smoother.axes[second]).sum(1) + 1 / strata.sizes[strata.codes[first]]
        left = smoother.residual_share.sqrt()
        return cls(smoother, first, second, -hat_entries / (left[first] * left[second]))

    def resemblance(self, residuals: Tensor) -> Tensor:
        """For each column of (rows, k), the score of Σ residual × a neighbour's residual."""
        errors = z_scores(residuals / self.smoother.residual_share.sqrt()[:, None])
        first = errors[self.first]
        second = errors[self.second]
        excess = first * second - self.expected[:, None] * (first.square() + second.square()) / 2
        return excess.sum(0) / torch.linalg.vector_norm(excess, dim=0).clamp(min=1)


def _near_pairs(
    columns: Tensor, strata: Tensor, checked_rows: int = 1024, neighbours: int = 2
) -> tuple[Tensor, Tensor]:
    """Distinct pairs of rows in one stratum, each a row and one of its nearest neighbours."""
    count = len(columns)
    points = torch.cat([robust_scores(columns.double()), _STRATA_APART * strata[:, None]], 1).cpu().numpy()
    # The check of neighbours takes about a tenth of a test's time on ``checked_rows`` rows of each patch.
    rows = np.arange(0, count, math.ceil(count / checked_rows))
    distances, nearest = KDTree(points).query(points[rows], k=neighbours + 1)
    is_pair = (distances < _STRATA_APART) & (nearest != rows[:, None])
    pairs = np.sort([np.broadcast_to(rows[:, None], nearest.shape)[is_pair], nearest[is_pair]], axis=0)
    keys = torch.from_numpy(np.unique(pairs[0] * count + pairs[1])).to(strata.device)
    return keys // count, keys % count
