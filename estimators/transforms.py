"""Maps that free a variable from its units."""

import math

import torch
from torch import Tensor

from depbench.core.devices import reads_are_free
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.samples import joint_codes, level_count
from depbench.estimators.penalties.linear import identity_like, product, solve
from depbench.estimators.penalties.weights import RowWeights
from depbench.estimators.preprocessing import normal_scores, ranks  # noqa: F401  # MOVED

# A value is absurd if it lies this many times the span of the inner 98% beyond them. Few rows have no such span.
_ABSURD_SPANS = 10
_TAIL_ONE_IN = 100
_TAMED_FROM = 8
_MOST_PEELED = 6  # A compiled graph takes off so many largest values, one by one, faster than it calls a sort.
# An absurd value has a z-score above the first of these, or in a small batch above the second times √n.
_ABSURD_SCORE = 4.8
_ABSURD_SHARE_OF_ROOT = 0.6
# Torch's fused z-scores keep their digits for deviations within this factor of 1, and means within so many deviations.
_FUSED_SCALE = 1e12
_FUSED_OFFSET = 100
_FLAT_POWER = 0.75  # A column is constant if its span is below the smallest float to this power.
_POWER_BOUND = 3  # Z-scores are squashed to ± this before powers are taken.
# The ridge of a regression. The part for each row keeps collinear features solvable in float32 at any batch size.
_RIDGE = 1e-2
_RIDGE_A_ROW = 1e-6


def declared_codes(labels: Tensor, counts: tuple[int, ...]) -> Tensor:
    """Number the rows of declared labels in sorted order, absent ones included: (..., n, k) -> (..., n)."""
    codes = labels[..., 0]
    for place in range(1, len(counts)):
        codes = codes * counts[place] + labels[..., place]
    return codes


def numbered(labels: Tensor) -> tuple[Tensor, int]:
    """The distinct rows of an integer matrix (n, k), numbered in sorted order, and their count."""
    if labels.shape[1] == 1:
        low, high = labels.aminmax()
        if int(low) == 0 and int(high) == 1:  # The commonest labels need no second look.
            return labels[:, 0], 2
    codes = joint_codes(labels)
    return codes, level_count(codes)


def one_hot(columns: Tensor, dtype: torch.dtype, counts: tuple[int, ...] | None = None) -> Tensor:
    """Indicators of the distinct rows of an integer matrix, or of all that ``counts`` allow: (n, k) -> (n, levels)."""
    if counts is None:
        codes, levels = numbered(columns)
    else:
        codes = declared_codes(columns, counts)
        levels = math.prod(counts)
    refuse_above(codes.shape[-1] * levels, MAX_ELEMENTS, "rows × labels", "Merge rare labels, or use hsic.")
    return (codes.unsqueeze(-1) == torch.arange(levels, device=codes.device)).to(dtype)


def standardize(columns: Tensor, weights: RowWeights | None = None, *, robust: bool = True) -> Tensor:
    """Differentiable z-scores of each column of (..., n, d). A constant column gives zeros, with finite gradients.

    Args:
        weights: Of the rows. Those of weight 0 come out as 0.
        robust: Pull in a value so absurd that it would flatten the others, as ``tamed`` does.
    """
    rows = columns.shape[-2]
    if weights is None:
        weights = RowWeights.equal(rows)
    if not reads_are_free(columns):  # Then no shortcut is worth a look at the values.
        return _careful_z_scores(tamed(columns, weights) if robust else columns, weights)
    scores = _z_scores(columns, weights)
    if not robust or not _may_hold_absurd(scores, weights):
        return scores
    inside = tamed(columns, weights)
    return scores if torch.equal(inside, columns) else _z_scores(inside, weights)


def _may_hold_absurd(scores: Tensor, weights: RowWeights) -> bool:
    rows = weights.total if weights.values is None else float(weights.total.min())
    largest = float(torch.linalg.vector_norm(scores.detach(), math.inf))
    return not largest < min(_ABSURD_SCORE, _ABSURD_SHARE_OF_ROOT * math.sqrt(rows))


def tamed(columns: Tensor, weights: RowWeights) -> Tensor:
    """With each absurd value pulled in to its column's 1% or 99% quantile."""
    has_rows = weights.total >= _TAMED_FROM
    if has_rows is False:
        return columns
    low = -_inner_top(-columns, weights)
    high = _inner_top(columns, weights)
    inside = columns.clamp(low, high)
    reach = _ABSURD_SPANS * (high - low).detach()
    is_absurd = ((columns - inside).detach().abs() > reach) & (reach > 0) & has_rows
    return torch.where(is_absurd, inside, columns)


def _inner_top(columns: Tensor, weights: RowWeights) -> Tensor:
    """The largest value of each column once its top 1% of rows, rounded up, is set aside: (..., 1, d)."""
    rows = columns.shape[-2]
    aside = (rows + _TAIL_ONE_IN - 1) // _TAIL_ONE_IN
    # The half keeps rounding from adding a row.
    weight_aside = aside if weights.values is None else ((weights.total - 0.5) / _TAIL_ONE_IN).ceil()
    if torch.compiler.is_compiling() and weights.is_mask and aside <= _MOST_PEELED:
        return _peeled_top(columns, weights, weight_aside, aside)
    if weights.values is None:
        return columns.topk(aside + 1, -2).values[..., -1:, :]
    candidates = weights.blank(columns, -math.inf)
    top, places = candidates.topk(aside + 1 if weights.is_mask else rows, -2)
    passed = weights.values.expand_as(candidates).gather(-2, places).cumsum(-2)
    place = (passed <= weight_aside).sum(-2, keepdim=True)
    return top.gather(-2, place.clamp(max=top.shape[-2] - 1))


def _peeled_top(columns: Tensor, weights: RowWeights, weight_aside: Tensor | int, rounds: int) -> Tensor:
    """The same without a sort, for rows of equal weight: step down from the top while few enough are passed."""
    values = weights.blank(columns.detach(), -math.inf)
    top = values.amax(-2, keepdim=True)
    for _ in range(rounds):
        is_passed = values >= top
        next_lower = values.masked_fill(is_passed, -math.inf).amax(-2, keepdim=True)
        passed = is_passed.to(values.dtype).sum(-2, keepdim=True)
        top = torch.where(passed <= weight_aside, next_lower, top)
    return torch.where(values == top, columns, math.inf).amin(-2, keepdim=True)


def _z_scores(columns: Tensor, weights: RowWeights) -> Tensor:
    if weights.values is not None or columns.ndim > 2:
        return _careful_z_scores(columns, weights)
    # One fused kernel serves all but extreme columns, at a quarter of the overhead of the careful steps.
    scores, means, precisions = torch.native_layer_norm(columns.T, columns.shape[:1], None, None, 0.0)
    for (mean,), (precision,) in zip(means.tolist(), precisions.tolist(), strict=True):
        if not (1 / _FUSED_SCALE < precision < _FUSED_SCALE and abs(mean) * precision < _FUSED_OFFSET):
            return _careful_z_scores(columns, weights)
    return scores.T


def _careful_z_scores(columns: Tensor, weights: RowWeights) -> Tensor:
    # Z-scores ignore shift and scale, so these two constants change no gradient. They make a constant
    # column exactly zero, and keep squares in range.
    low = weights.blank(columns.detach(), math.inf).amin(-2, keepdim=True)
    shifted = weights.blank(columns - low)
    span = shifted.detach().amax(-2, keepdim=True)
    is_flat = span < torch.finfo(columns.dtype).tiny ** _FLAT_POWER
    centred = weights.centred(shifted / span.masked_fill(is_flat, math.inf))
    return centred * (weights.mean(centred.square()) + is_flat).rsqrt()


def design(
    side: Tensor, dtype: torch.dtype, degree: int, weights: RowWeights, counts: tuple[int, ...] | None = None
) -> Tensor:
    """Centred regression features of a batch: indicators, or z-scores and their bounded powers."""
    if not side.is_floating_point():
        return weights.centred(one_hot(side, dtype, counts))
    scores = standardize(side, weights)
    if degree == 1:
        return scores
    bounded = _POWER_BOUND * torch.tanh(scores / _POWER_BOUND)
    powers = [weights.centred(bounded**power / power) for power in range(2, degree + 1)]
    return torch.cat([scores, *powers], -1)


def damped_gram(features: Tensor, weights: RowWeights) -> tuple[Tensor, Tensor]:
    """The weighted sum of the features' outer products, and the same with the ridge of ``residuals``."""
    gram = product(features.mT, weights.apply(features))
    return gram, gram + (_RIDGE + _RIDGE_A_ROW * weights.total) * identity_like(gram)


def residuals(target: Tensor, features: Tensor, weights: RowWeights) -> Tensor:
    """What a ridge regression on centred ``features`` leaves of a centred ``target``."""
    _, damped = damped_gram(features, weights)
    coefficients = solve(damped, product(features.mT, weights.apply(target)))
    return target - product(features, coefficients)
