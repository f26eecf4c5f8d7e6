"""The regressions of one patch of z: of means, of spreads, and the projection that takes z out of any function."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.conditioning import terms
from depbench.estimators.auto.conditioning.corners import corner_blocks
from depbench.estimators.auto.conditioning.leftovers import fine_blocks, jump_blocks, surface_blocks
from depbench.estimators.auto.conditioning.patches import Patch
from depbench.estimators.auto.conditioning.ridges import Ridge, pursue, whitened
from depbench.estimators.auto.conditioning.smoothers import UNPENALISED, Smoother, Strata, weighted_terms

# Only this many coordinates get curves and interactions. The others enter by their first two powers.
_MOST_LEADING = 8
_MOST_RIDGE_INPUTS = 32
_MOST_QUADRATIC_INPUTS = 6
_LEAST_PURSUIT_ROWS = 100
_MEAN_RIDGES = 2
_ROWS_PER_SIMPLE_TERM = 4
# Two ridges whose indexes correlate more than this are one, and the first one's turns make up the difference.
_SAME_DIRECTION = 0.998
_MOST_LABEL_TERMS = 128
_GROWTH_ROUNDS = 2
# Whatever the data say, the projection takes out this many curves of each fitted mean, and of each fitted spread.
_MEAN_CURVES, _SPREAD_CURVES = 8, 3
_ROWS_PER_FORCED_CURVE = 16
# The bias, in standard deviations of a score, that the terms left out of the projection may be expected to add.
_TOLERATED_BIAS = 0.05
# The projection leaves at least this share of the free rows.
_LEAST_FREE_SHARE = 0.4
# z acts on a side if its curves explain more than this share of a guide.
_LEAST_EXPLAINED = 0.05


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
    smoother = _smoother(patch.strata, [])
    return PatchModel(patch.rows, smoother, smoother, smoother)


def leading_coordinates(patch: Patch, scores: Tensor) -> Tensor:
    """The coordinates whose first two powers say most about any of the scores (rows, k), or about their squares."""
    coordinates = patch.coordinates
    if coordinates.shape[1] <= _MOST_LEADING:
        return coordinates
    targets = terms.standardised(torch.cat([scores, scores.square()], 1))
    relevance = sum((terms.standardised(coordinates**power).T @ targets).square() for power in (1, 2))
    return coordinates[:, torch.as_tensor(relevance).amax(1).topk(_MOST_LEADING).indices]


def base_blocks(patch: Patch, leading: Tensor) -> list[Tensor]:
    """The terms that every regression on this patch is offered, centred."""
    width = patch.coordinates.shape[1]
    raw = terms.standardised(patch.numbers)
    blocks = [part / max(1, width) ** 0.5 for part in (raw, terms.standardised(raw.square()), patch.coordinates)]
    for column in leading.T:
        blocks += terms.spline_blocks(column, terms.COARSE_SPLINE)
    blocks += terms.interaction_blocks(leading)
    blocks += [terms.indicators(column, _MOST_LABEL_TERMS) for column in patch.labels.T]
    blocks += terms.by_label_blocks(patch.labels, patch.coordinates[:, : min(patch.continuous, _MOST_LEADING)])
    return _centred(patch.strata, blocks)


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
    mean = _mean_smoother(patch, leading, base, targets, random)

    means = mean.fitted(guides)
    links = _centred(strata, _link_blocks(means))
    sizes = strata.centred(terms.standardised(root_sizes(residuals(mean, guides))))
    spread_ridges = [block for ridge in _distinct(_ridges(patch, sizes, random), leading) for block in ridge.blocks()]
    offered = base + links + _centred(strata, spread_ridges)
    spread = _smoother(strata, weighted_terms(offered, sizes, strata.free_rows))

    forced = _forced_terms(patch, means, spread.fitted(sizes))
    # The priors are means over the guides, and one pair of guides may hold all of that.
    weight = math.sqrt(max(1.0, guides.shape[1] / 2))
    everything = _smoother(strata, [weight * mean.terms, weight * spread.terms, *_centred(strata, forced)])
    projection, bias = _undersmoothed(everything, all_rows)
    return PatchModel(patch.rows, mean, spread, projection, bias, tuple(sides))


def residuals(smoother: Smoother, columns: Tensor) -> Tensor:
    """Of (rows, k), widened to the size of their errors."""
    return (columns - smoother.fitted(columns)) * (1 - smoother.leverage).clamp(min=0.05).rsqrt()[:, None]


def root_sizes(errors: Tensor) -> Tensor:
    """√|error| over its mean, which is nearly symmetric. It is capped, so that no outlier sets a spread."""
    roots = errors.abs().sqrt()
    return (roots / roots.mean(0).clamp(min=1e-12)).clamp(max=3.0)


def _centred(strata: Strata, blocks: list[Tensor]) -> list[Tensor]:
    """Without the blocks that the strata hold already."""
    centred = (strata.centred(block) for block in blocks if block.shape[1])
    return [block for block in centred if block.abs().max() > 1e-9]


def _smoother(strata: Strata, blocks: list[Tensor]) -> Smoother:
    nothing = torch.zeros(len(strata.codes), 1, dtype=torch.float64, device=strata.codes.device)
    return Smoother.of(strata, torch.cat([nothing, *blocks], 1))


def _ridges(patch: Patch, targets: Tensor, random: Random, known: Tensor | None = None, most: int = 1) -> list[Ridge]:
    """Beyond a plane, or beyond the ``known`` terms."""
    if patch.coordinates.shape[1] < 2 or len(targets) < _LEAST_PURSUIT_ROWS:
        return []
    inputs = whitened(patch.coordinates[:, :_MOST_RIDGE_INPUTS])
    return pursue(inputs, inputs if known is None else torch.cat([inputs, known], 1), targets, most, random)


def _quadratic_ridges(patch: Patch, targets: Tensor, random: Random) -> list[Ridge]:
    """Curves of a quadratic form, such as sin(z₁z₂) or exp(−‖z‖²)."""
    coordinates = patch.coordinates[:, : patch.continuous]
    if not 2 <= patch.continuous <= _MOST_QUADRATIC_INPUTS or len(targets) < _LEAST_PURSUIT_ROWS:
        return []
    inputs = whitened(torch.cat([coordinates, terms.monomials(coordinates, 2)], 1))
    return pursue(inputs, inputs, targets, 1, random)


def _simple_terms(leading: Tensor) -> Tensor:
    """Each coordinate's curve, and low products: as many of them as leave most of the rows free."""
    blocks = [terms.monomials(leading, 2), *(terms.spline(column, terms.COARSE_SPLINE) for column in leading.T)]
    if leading.shape[1] <= terms.MOST_CUBIC_COORDINATES:
        blocks.append(terms.monomials(leading, 3))
    return torch.cat(blocks, 1)[:, : len(leading) // _ROWS_PER_SIMPLE_TERM]


def _distinct(ridges: list[Ridge], known: Tensor) -> list[Ridge]:
    """Without those that run along another, or along one of the ``known`` columns, which have their splines."""
    kept = []
    directions = terms.standardised(known)
    for ridge in ridges:
        index = terms.standardised(ridge.index[:, None])
        if (directions * index).mean(0).abs().max() < _SAME_DIRECTION:
            kept.append(ridge)
            directions = torch.cat([directions, index], 1)
    return kept


def _mean_smoother(patch: Patch, leading: Tensor, base: list[Tensor], targets: Tensor, random: Random) -> Smoother:
    """Fit, add the terms that the residuals ask for, and fit again."""
    strata = patch.strata
    ridges: list[Ridge] = []
    corners = []
    if leading.shape[1] > 1:
        # Beyond the simple terms a direction is found exactly, if it shows there. Beyond a plane it shows more often.
        simple = _simple_terms(leading)
        ridges = _ridges(patch, targets, random, simple, _MEAN_RIDGES) + _ridges(patch, targets, random)
        ridges = _distinct(ridges, leading)
        corners = corner_blocks(leading, targets, _smoother(strata, [strata.centred(torch.cat([leading, simple], 1))]))
    offered = base + _centred(strata, corners + [block for ridge in ridges for block in ridge.blocks()])
    chosen = weighted_terms(offered, targets, strata.free_rows)
    smoother = _smoother(strata, chosen)
    for growth in range(_GROWTH_ROUNDS):
        left = terms.standardised(targets - smoother.curve(targets))
        along = torch.cat([leading, *(ridge.index[:, None] for ridge in ridges)], 1)
        more = jump_blocks(along, left, smoother)
        if growth == 0:
            more += fine_blocks(along, left) + surface_blocks(leading, left)
        found = _distinct(_quadratic_ridges(patch, left, random), along)
        more += [block for ridge in found for block in ridge.blocks()]
        if not more:
            break
        ridges += found
        chosen = weighted_terms(chosen + _centred(strata, more), targets, strata.free_rows)
        smoother = _smoother(strata, chosen)
    return smoother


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
