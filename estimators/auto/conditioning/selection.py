"""Which terms a regression on one patch of z is offered, and how it grows."""

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.conditioning import terms
from depbench.estimators.auto.conditioning.corners import corner_blocks
from depbench.estimators.auto.conditioning.leftovers import fine_blocks, jump_blocks, surface_blocks
from depbench.estimators.auto.conditioning.patches import Patch
from depbench.estimators.auto.conditioning.ridges import Ridge, pursue, whitened
from depbench.estimators.auto.conditioning.smoothers import Smoother, weighted_terms

# Only this many coordinates get curves and interactions. The others enter by their first two powers.
_MOST_LEADING = 8
# The search for a direction takes so many inputs at most, or so many before their products, and needs so many rows.
_MOST_RIDGE_INPUTS = 32
_MOST_QUADRATIC_INPUTS = 6
_LEAST_PURSUIT_ROWS = 100
_MEAN_RIDGES = 2
# The terms that a search for ridges holds fixed leave this many rows for each.
_ROWS_PER_SIMPLE_TERM = 4
# Two ridges whose indexes correlate more than this are one, and the first one's turns make up the difference.
_SAME_DIRECTION = 0.998
_MOST_LABEL_TERMS = 128
# A second round finds the jumps that larger ones had hidden.
_GROWTH_ROUNDS = 2


def leading_coordinates(patch: Patch, scores: Tensor) -> Tensor:
    """The coordinates whose first two powers say most about any of the scores (rows, k), or about their squares."""
    coordinates = patch.coordinates
    if coordinates.shape[1] <= _MOST_LEADING:
        return coordinates
    targets = terms.standardised(torch.cat([scores, scores.square()], 1))
    linear, quadratic = (terms.standardised(coordinates**power).T @ targets for power in (1, 2))
    relevance = linear.square() + quadratic.square()
    return coordinates[:, relevance.amax(1).topk(_MOST_LEADING).indices]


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
    return patch.strata.centred_blocks(blocks)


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


def mean_smoother(patch: Patch, leading: Tensor, base: list[Tensor], targets: Tensor, random: Random) -> Smoother:
    """Fit, add the terms that the residuals ask for, and fit again."""
    strata = patch.strata
    ridges: list[Ridge] = []
    corners = []
    if leading.shape[1] > 1:
        # Beyond the simple terms a direction is found exactly, if it shows there. Beyond a plane it shows more often.
        simple = _simple_terms(leading)
        ridges = _ridges(patch, targets, random, simple, _MEAN_RIDGES) + _ridges(patch, targets, random)
        ridges = _distinct(ridges, leading)
        stiff = Smoother.of(strata, strata.centred(torch.cat([leading, simple], 1)))
        corners = corner_blocks(leading, targets, stiff)
    offered = base + strata.centred_blocks(corners + [block for ridge in ridges for block in ridge.blocks()])
    chosen = weighted_terms(offered, targets, strata.free_rows)
    smoother = Smoother.of_blocks(strata, chosen)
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
        chosen = weighted_terms(chosen + strata.centred_blocks(more), targets, strata.free_rows)
        smoother = Smoother.of_blocks(strata, chosen)
    return smoother


def ridge_blocks(patch: Patch, leading: Tensor, targets: Tensor, random: Random) -> list[Tensor]:
    """Centred, of one ridge for each target that has one."""
    ridges = _distinct(_ridges(patch, targets, random), leading)
    return patch.strata.centred_blocks([block for ridge in ridges for block in ridge.blocks()])
