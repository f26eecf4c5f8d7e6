"""When the regression on z cannot be trusted to have taken z out.

No test can hold its level for every way in which a continuous z may act (Shah and Peters 2020). A false discovery needs
both sides to be left with some of z, so each check asks that of both.
"""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.auto.conditioning.conditioner import Conditioner
from depbench.estimators.auto.conditioning.model import PatchModel
from depbench.estimators.auto.conditioning.terms import standardised, tamed
from depbench.estimators.diagnostics.condition import fixed_by_z

# Of the score of the correlation between the residuals of rows that are near in z: the lesser of the two sides'.
Z_NOT_REMOVED = Doubt(
    "z-not-removed",
    "z acts on both sides in a way that the regression did not follow: rows that are near in z still resemble each "
    "other. What is left of z can read as dependence, so a small p-value may be spurious.",
    threshold=2.0,
)
# Of the bias that a score may have, in standard deviations: what the projection leaves, and the margin beside it.
Z_TOO_COMPLEX = Doubt(
    "z-too-complex",
    "z acts in more ways than {rows} rows can follow, so a small p-value may be spurious. Give more rows, or fewer "
    "columns of z.",
    threshold=0.9,
)
# Of z's continuous columns. The tests suite goes up to the threshold.
WIDE_Z = Doubt(
    "wide-z",
    "z has {columns} continuous columns, and acts on both sides. Beyond {threshold}, what the columns do together may "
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
# A side of which the regression explains less than this share is no function of z that it could mistake.
_NEARLY_FIXED = 0.9
# The check of neighbours takes about a tenth of a test's time on so many rows of so many patches.
_CHECKED_ROWS = 1024
_CHECKED_PATCHES = 8
_NEIGHBOURS = 2
# Farther than any two rows of one stratum are.
_STRATA_APART = 1e4


def conditioning_doubts(conditioner: Conditioner, z: Variable) -> tuple[Doubt, ...]:
    lone = float((conditioner.leverage > 1 - 1e-6).double().mean())
    doubts = [LONE_ROWS.if_above(lone, share=lone)]
    fitted = [model for model in conditioner.models if model.guides]
    if fitted:
        doubts += [
            Z_NOT_REMOVED.if_above(_resemblance(fitted, z)),
            Z_TOO_COMPLEX.if_above(conditioner.bias + conditioner.margin, rows=conditioner.rows),
            FEW_ROWS_FOR_Z.if_below(conditioner.rows, rows=conditioner.rows),
        ]
        if fitted[0].acts_on_every_side:
            doubts.append(WIDE_Z.if_above(z.continuous.shape[1], columns=z.continuous.shape[1]))
    return tuple(doubt for doubt in doubts if doubt)


def fixed_side(conditioner: Conditioner, data: Samples, random: Random) -> Doubt | None:
    """Whether z leaves nothing of a side. That takes a search, which is spared unless z explains most of one."""
    explained = [share for model in conditioner.models for share in model.explained]
    if max(explained, default=0.0) < _NEARLY_FIXED:
        return None
    return fixed_by_z(data, random)


def _resemblance(models: list[PatchModel], z: Variable) -> float:
    """The lesser of the two sides' scores, each pooled over some of the patches."""
    checked = models[:: math.ceil(len(models) / _CHECKED_PATCHES)]
    scores = torch.stack([_patch_scores(model, z) for model in checked])
    return float(scores.sum(0).min()) / math.sqrt(len(checked))


def _patch_scores(model: PatchModel, z: Variable) -> Tensor:
    """For each side, the largest score among its guides of Σ residual × a neighbour's residual."""
    projection = model.projection
    rows, neighbours = _near_pairs(tamed(z.columns()[model.rows].double()), projection.strata.codes)
    # The projection itself makes neighbours unlike, by the hat matrix's entry for the pair.
    shared = (projection.axes[rows] * projection.axes[neighbours]).sum(1)
    shared += 1 / projection.strata.sizes[projection.strata.codes[rows]]
    left = projection.residual_share.sqrt()
    expected = -shared / (left[rows] * left[neighbours])
    scores = []
    for guides in model.guides:
        residuals = standardised((guides - projection.fitted(guides)) / left[:, None])
        first = residuals[rows]
        second = residuals[neighbours]
        excess = first * second - expected[:, None] * (first.square() + second.square()) / 2
        scores.append((excess.sum(0) / torch.linalg.vector_norm(excess, dim=0).clamp(min=1)).max())
    return torch.stack(scores)


def _near_pairs(coordinates: Tensor, strata: Tensor) -> tuple[Tensor, Tensor]:
    """Distinct pairs of rows in one stratum, each a row and one of its nearest neighbours."""
    count = len(coordinates)
    points = torch.cat([coordinates, _STRATA_APART * strata[:, None]], 1).cpu().numpy()
    rows = np.arange(0, count, math.ceil(count / _CHECKED_ROWS))
    distances, nearest = KDTree(points).query(points[rows], k=_NEIGHBOURS + 1)
    is_pair = (distances < _STRATA_APART) & (nearest != rows[:, None])
    pairs = np.sort([np.broadcast_to(rows[:, None], nearest.shape)[is_pair], nearest[is_pair]], axis=0)
    keys = torch.from_numpy(np.unique(pairs[0] * count + pairs[1])).to(strata.device)
    return keys // count, keys % count
