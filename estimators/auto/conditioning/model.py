"""The regressions of one patch of z: of means, of spreads, and the projection that takes z out of any function."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.conditioning import terms
from depbench.estimators.auto.conditioning.patches import Patch
from depbench.estimators.auto.conditioning.selection import mean_smoother, ridge_blocks
from depbench.estimators.auto.conditioning.smoothers import UNPENALISED, Smoother, weighted_terms

# Whatever the data say, the projection takes out this many curves of each fitted mean, and of each fitted spread.
_MEAN_CURVES = 8
_SPREAD_CURVES = 3
_ROWS_PER_FORCED_CURVE = 16
# The bias, in standard deviations of a score, that the terms left out of the projection may be expected to add.
_TOLERATED_BIAS = 0.05
# The projection leaves at least this share of the free rows.
_LEAST_FREE_SHARE = 0.4
# z acts on a side if its curves explain more than this share of a guide.
_LEAST_EXPLAINED = 0.05
# An error counts towards a spread as at most about nine typical ones.
_LARGEST_ROOT_SIZE = 3.0


@dataclass(frozen=True)
class PatchModel:
    """How z acts within one patch.

    Attributes:
        rows: The patch's rows.
        mean: Predicts a column.
        spread: Predicts the root of its absolute residual.
        projection: Takes out much more than prediction would. What a good predictor leaves is small, but both sides
            are left with the same, and n of those products add up to a false discovery.
        bias: The sum of products that the terms left out of the projection are expected to add.
        guides: For each side, the columns (rows, k) that the regressions were fitted to.
    """

    rows: Tensor
    mean: Smoother
    spread: Smoother
    projection: Smoother
    bias: float = 0.0
    guides: tuple[Tensor, ...] = ()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the mean's curves."""
        return float((self.mean.weights / (1 + self.mean.weights)).sum())

    @cached_property
    def explained(self) -> list[float]:
        """For each side, the largest share of a guide's variance that the mean's curves explain."""
        return [float(self.mean.curve(guides).square().mean(0).max()) for guides in self.guides]

    @property
    def acts_on_every_side(self) -> bool:
        return min(self.explained, default=0.0) > _LEAST_EXPLAINED

    def on(self, present: Tensor) -> "PatchModel":
        """For the rows where ``present``, a mask of all rows, holds."""
        kept = present[self.rows]
        return PatchModel(
            self.rows[kept], self.mean.on(kept), self.spread.on(kept), self.projection.on(kept), self.bias
        )


def exact_model(patch: Patch) -> PatchModel:
    """The strata's means alone."""
    smoother = Smoother.of_blocks(patch.strata, [])
    return PatchModel(patch.rows, smoother, smoother, smoother)


def fitted_model(
    patch: Patch, leading: Tensor, base: list[Tensor], sides: list[Tensor], all_rows: int, random: Random
) -> PatchModel:
    """Fit the regressions to a few columns that stand for both sides.

    Args:
        sides: For each side, those guides (rows, k), standardised.
        all_rows: The rows of all patches together, whose biases add up.
    """
    strata = patch.strata
    guides = torch.cat(sides, 1)
    targets = strata.centred(guides)
    mean = mean_smoother(patch, leading, base, targets, random)

    means = mean.fitted(guides)
    links = strata.centred_blocks(_link_blocks(means))
    sizes = strata.centred(terms.standardised(root_sizes(residuals(mean, guides))))
    offered = base + links + ridge_blocks(patch, leading, sizes, random)
    spread = Smoother.of_blocks(strata, weighted_terms(offered, sizes, strata.free_rows))

    forced = _forced_terms(patch, means, spread.fitted(sizes))
    # The priors are means over the guides, and one pair of guides may hold all of that.
    weight = math.sqrt(max(1.0, guides.shape[1] / 2))
    everything = Smoother.of_blocks(
        strata, [weight * mean.terms, weight * spread.terms, *strata.centred_blocks(forced)]
    )
    projection, bias = _undersmoothed(everything, all_rows)
    return PatchModel(patch.rows, mean, spread, projection, bias, tuple(sides))


def residuals(smoother: Smoother, columns: Tensor) -> Tensor:
    """Of (rows, k), widened to the size of their errors."""
    return (columns - smoother.fitted(columns)) * smoother.residual_share.rsqrt()[:, None]


def root_sizes(errors: Tensor) -> Tensor:
    """√|error| over its mean, which is nearly symmetric."""
    roots = errors.abs().sqrt()
    return (roots / roots.mean(0).clamp(min=1e-12)).clamp(max=_LARGEST_ROOT_SIZE)


def _link_blocks(means: Tensor) -> list[Tensor]:
    """Curves of the fitted means: the spread of a count or a flag is a function of its mean."""
    return [block for column in terms.tamed(means).T for block in terms.spline_blocks(column, _MEAN_CURVES)]


def _forced_terms(patch: Patch, means: Tensor, spreads: Tensor) -> list[Tensor]:
    """Terms that go whatever their evidence: the shape of a distribution mostly follows its mean and spread."""
    affordable = patch.strata.free_rows // (_ROWS_PER_FORCED_CURVE * means.shape[1])
    forced = [patch.coordinates[:, : patch.strata.free_rows // _ROWS_PER_FORCED_CURVE + 1]]
    for fits, curves in ((means, _MEAN_CURVES), (spreads, _SPREAD_CURVES)):
        count = min(curves, affordable)
        forced += [terms.spline(column, count)[:, :count] for column in terms.tamed(fits).T]
    return forced


def _undersmoothed(smoother: Smoother, all_rows: int) -> tuple[Smoother, float]:
    """The projection on as many of a smoother's axes as keep the bias tolerable, and the bias that remains.

    If both sides were the same draw from the prior, the axes left out would add the sum of their weights to a sum of
    products, whose standard deviation is √rows.
    """
    tolerated = _TOLERATED_BIAS * len(smoother.axes) / math.sqrt(all_rows)
    affordable = int((1 - _LEAST_FREE_SHARE) * smoother.strata.free_rows)
    harmless = int((smoother.weights.cumsum(0) <= tolerated).sum())
    left_out = max(harmless, len(smoother.weights) - affordable)
    axes = smoother.axes[:, left_out:]
    projection = Smoother(smoother.strata, axes, axes.new_full(axes.shape[1:], UNPENALISED))
    return projection, float(smoother.weights[:left_out].sum())
