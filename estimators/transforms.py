"""Differentiable transforms of a weighted batch: z-scores, indicators, regression residuals and whitening.

Tensors are (..., rows, columns), and gradients flow through every fitted mean, scale and coefficient. So a penalty on
the result cannot be lowered by shrinking or shifting its input. ``preprocessing`` has the transforms that are fitted
once and need no gradient.

``whiten`` divides by a Cholesky factor of the covariance. ``whiten_invariant`` is the same after a QR preconditioner,
which keeps directions a million times thinner than the widest. Whitening leaves a rotation open, which a penalty that
treats columns one by one would see. ``whiten_in_frame`` fixes it by the representation's own fourth moments (invariant
coordinate selection; Tyler, Critchley, Dümbgen and Oja 2009).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from depbench.core.devices import reads_are_free
from depbench.core.options import MAX_ELEMENTS, refuse_above
from depbench.core.samples import joint_codes, level_count
from depbench.estimators.penalties.ops import (
    Flag,
    RowWeights,
    at_least,
    choose,
    identity_like,
    is_finite,
    known,
    product,
    solve,
)

# A value is an outlier if it lies this many times the span of the inner 98% beyond them. Few rows have no such span.
_OUTLIER_SPANS = 10
_TAIL_ONE_IN = 100
_CLIPPED_FROM = 8
_MAX_PEELED = 6  # A compiled graph takes off so many largest values, one by one, faster than it calls a sort.
# An outlier has a z-score above the first of these, or in a small batch above the second times √n.
_OUTLIER_SCORE = 4.8
_OUTLIER_SHARE_OF_ROOT = 0.6
# Torch's fused z-scores keep their digits for deviations within this factor of 1, and means within so many deviations.
_FUSED_SCALE = 1e12
_FUSED_OFFSET = 100
_FLAT_POWER = 0.75  # A column is constant if its span is below the smallest float to this power.
_POWER_BOUND = 3  # Z-scores are squashed to ± this before powers are taken.
# The ridge of a regression. The part for each row keeps collinear features solvable in float32 at any batch size.
_RIDGE = 1e-2
_RIDGE_A_ROW = 1e-6

# A direction of the z-scores that is thinner than eps to this power holds mostly rounding, and is dropped.
_THINNEST_POWER = 0.75
_RIDGE_IN_EPS = 100  # It keeps the covariance of a white code positive definite when directions are dropped.
_MIN_VARIANCE = 0.5  # A white column has a variance near 1, or near 0 if it was dropped.
# Axes whose fourth moments are closer than this turn freely, and their gradient is damped so that it stays finite.
_MIN_GAP = 1e-4


# Labels, z-scores and regression.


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
        robust: Clip an outlier so large that it would flatten the others, as ``clip_outliers`` does.
    """
    rows = columns.shape[-2]
    if weights is None:
        weights = RowWeights.equal(rows)
    if not reads_are_free(columns):  # Then no shortcut is worth a look at the values.
        return _careful_z_scores(clip_outliers(columns, weights) if robust else columns, weights)
    scores = _z_scores(columns, weights)
    if not robust or not _may_hold_outlier(scores, weights):
        return scores
    inside = clip_outliers(columns, weights)
    return scores if torch.equal(inside, columns) else _z_scores(inside, weights)


def _may_hold_outlier(scores: Tensor, weights: RowWeights) -> bool:
    rows = weights.total if weights.values is None else float(weights.total.min())
    largest = float(torch.linalg.vector_norm(scores.detach(), math.inf))
    return not largest < min(_OUTLIER_SCORE, _OUTLIER_SHARE_OF_ROOT * math.sqrt(rows))


def clip_outliers(columns: Tensor, weights: RowWeights) -> Tensor:
    """With each outlier clipped to its column's 1% or 99% quantile."""
    has_rows = weights.total >= _CLIPPED_FROM
    if has_rows is False:
        return columns
    low = -_inner_top(-columns, weights)
    high = _inner_top(columns, weights)
    inside = columns.clamp(low, high)
    reach = _OUTLIER_SPANS * (high - low).detach()
    is_outlier = ((columns - inside).detach().abs() > reach) & (reach > 0) & has_rows
    return torch.where(is_outlier, inside, columns)


def _inner_top(columns: Tensor, weights: RowWeights) -> Tensor:
    """The largest value of each column once its top 1% of rows, rounded up, is set aside: (..., 1, d)."""
    rows = columns.shape[-2]
    aside = (rows + _TAIL_ONE_IN - 1) // _TAIL_ONE_IN
    # The half keeps rounding from adding a row.
    weight_aside = aside if weights.values is None else ((weights.total - 0.5) / _TAIL_ONE_IN).ceil()
    if torch.compiler.is_compiling() and weights.is_mask and aside <= _MAX_PEELED:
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
    variable: Tensor, dtype: torch.dtype, degree: int, weights: RowWeights, counts: tuple[int, ...] | None = None
) -> Tensor:
    """Centred regression features of a batch: indicators, or z-scores and their bounded powers."""
    if not variable.is_floating_point():
        return weights.centred(one_hot(variable, dtype, counts))
    scores = standardize(variable, weights)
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


def standardized_residuals(target: Tensor, features: Tensor, scale_features: Tensor, weights: RowWeights) -> Tensor:
    """(target − mean) / scale for each column of z-scores, where both the mean and the log of the scale are regressed.

    A column whose spread does not clearly vary keeps its plain ``residuals``. In any other, the mean is fitted again by
    weighted least squares, since dividing by a small scale would magnify the error of the first fit.

    Args:
        target: (..., rows, d).
        features, scale_features: (..., rows, any), centred: for the mean, and for the scale.
    """
    plain = residuals(target, features, weights)
    log_scale = _log_scale(plain, scale_features, weights)
    if log_scale is None:
        return plain
    precision = (-log_scale).exp()
    scaled = weights.blank(target * precision)
    # One regression for each column, along a new axis before the rows.
    by_column = weights.blank(precision).mT.unsqueeze(-1) * pad(features, (1, 0), value=1.0).unsqueeze(-3)
    weighted = by_column if weights.values is None else by_column * weights.values.unsqueeze(-3)
    ridge = (_RIDGE + _RIDGE_A_ROW * weights.total) * identity_like(by_column)
    gram = product(weighted.mT, by_column) + ridge.unsqueeze(-3)
    coefficients = solve(gram, product(weighted.mT, scaled.mT.unsqueeze(-1)))
    return weights.centred(scaled - product(by_column, coefficients).squeeze(-1).mT)


def _log_scale(errors: Tensor, features: Tensor, weights: RowWeights, bound: float = 3.0) -> Tensor | None:
    """The log of the errors' scale in each row, within ± ``bound``. None if it is known to be 0 in every column.

    The log of the absolute errors is regressed, and one step of Fisher scoring for a gamma model refines that. The fit
    counts from an F statistic of 2 and in full from 4, so that errors of constant spread get no noise from it.
    """
    eps = torch.finfo(errors.dtype).eps
    # Smooth at 0, and with a floor, since the log of a tiny error is all noise.
    sizes = (errors.square() + 1e-4 * weights.mean(errors.square()) + eps).sqrt()
    logs = weights.centred((sizes + 0.1 * weights.mean(sizes)).log())
    unexplained = residuals(logs, features, weights)
    fitted = logs - unexplained
    freedom = at_least(weights.total - 1 - features.shape[-1], 0) / features.shape[-1]
    f_statistic = freedom * weights.mean(fitted.square()) / (weights.mean(unexplained.square()) + eps)
    share = (f_statistic / 2 - 1).clamp(0, 1)
    if known(share == 0) is True:
        return None
    ratios = sizes * (-fitted).exp()
    working = weights.centred(ratios / (weights.mean(ratios) + eps))
    refined = fitted + working - residuals(working, features, weights)
    return bound * torch.tanh(share * refined / bound)


# Whitening.


class _Preconditioned(NamedTuple):
    """``white`` is ``centred @ whitener`` with zeros in dropped columns. The whitener (..., d, d) has no gradient."""

    white: Tensor
    centred: Tensor
    whitener: Tensor


def whiten(columns: Tensor, weights: RowWeights | None = None, ridge: float = 1e-6) -> Tensor:
    """(..., rows, d) with a mean of 0 and the identity as its covariance, but for a ridge on that covariance."""
    if weights is None:
        weights = RowWeights.equal(columns.shape[-2])
    centred = weights.centred(columns)
    return decorrelate(centred, weights.moments(centred, centred), ridge)


def decorrelate(centred: Tensor, covariance: Tensor, ridge: Tensor | float) -> Tensor:
    """Columns (..., rows, d) times the inverse Cholesky factor of ``covariance`` + ridge · I."""
    root = torch.linalg.cholesky_ex(covariance + ridge * identity_like(covariance)).L
    return torch.linalg.solve_triangular(root.mT, centred, upper=True, left=False)


def whiten_invariant(code: Tensor, weights: RowWeights) -> Tensor:
    """As ``whiten``, with no ridge to speak of: an invertible linear map of the representation only rotates the result.

    Args:
        code: (..., rows, d).
        weights: Of its rows.

    Returns:
        (..., rows, d), with a column of zeros for each direction in which the representation has collapsed.
    """
    return _without_dropped(_polished(_preconditioned(code, weights).white, weights), weights)


def whiten_in_frame(code: Tensor, weights: RowWeights, frame: Tensor | None) -> Tensor:
    """As ``whiten_invariant``, with the rotation fixed: ``code @ frame`` made white column after column.

    Args:
        frame: (..., d, d) from ``first_frame``. Where it is None or all zeros, the batch's own axes are used.
    """
    nearly_white, centred, _ = _preconditioned(code, weights)
    has_frame = frame is not None and _is_set(frame)
    framed = None
    if frame is not None and has_frame is not False:
        mixing = weights.moments(nearly_white.detach(), centred.detach())
        rotation = _orthogonal_part(mixing @ frame)
        framed = _polished(nearly_white @ rotation, weights)
    own = None
    if has_frame is not True:
        white = _polished(nearly_white, weights)
        own = white @ _own_axes(white, weights)
    return _without_dropped(choose(has_frame, framed, own), weights)


def first_frame(kept: Tensor, code: Tensor, weights: RowWeights) -> Tensor:
    """The frame to keep, (..., d, d). Until there is one, it is the map from a finite code to its own white axes."""
    has_frame = _is_set(kept)
    if has_frame is True:
        return kept
    white, _, whitener = _preconditioned(code, weights)
    frame = whitener @ _own_axes(white, weights)
    # A batch without rows that count says nothing about the axes.
    is_found = is_finite(frame) & (weights.total > 1)
    return choose(has_frame, kept, choose(is_found, frame, torch.zeros_like(frame)))


def _is_set(frame: Tensor) -> Flag:
    return known((frame != 0).flatten(-2).any(-1)[..., None, None])


def _preconditioned(code: Tensor, weights: RowWeights) -> _Preconditioned:
    """By a QR factorisation of the rows: that of the covariance would lose twice the digits."""
    code = clip_outliers(code, weights)
    centred = weights.centred(weights.centred(code))  # The second pass removes the rounding of a large mean.
    scores = standardize(code.detach(), weights, robust=False)
    spread = weights.mean(scores * centred.detach())
    rows = scores * (weights.apply(torch.ones_like(scores[..., :1])) / weights.total).sqrt()
    identity = identity_like(rows).expand(*rows.shape[:-2], -1, -1)
    floor = torch.finfo(rows.dtype).eps ** _THINNEST_POWER
    root = torch.linalg.qr(torch.cat([rows, floor * identity], -2), mode="r").R
    root = root * root.diagonal(dim1=-2, dim2=-1).sign().unsqueeze(-1)
    is_constant = spread == 0
    whitener = torch.linalg.solve_triangular(root, identity, upper=True) / spread.masked_fill(is_constant, 1).mT
    white = centred.masked_fill(is_constant, 0) @ whitener
    return _Preconditioned(_without_dropped(white, weights), centred, whitener)


def _polished(nearly_white: Tensor, weights: RowWeights) -> Tensor:
    """Whitening once more changes the values little, and has the gradient of the whole at a condition number of 1."""
    return whiten(nearly_white, weights, _RIDGE_IN_EPS * torch.finfo(nearly_white.dtype).eps)


def _without_dropped(white: Tensor, weights: RowWeights) -> Tensor:
    """Exact zeros in dropped columns, whose rounding a later standardisation would blow up."""
    return white * (weights.mean(white.detach().square()) > _MIN_VARIANCE)


def _orthogonal_part(matrix: Tensor) -> Tensor:
    """Q of QR, with the signs that make R's diagonal positive."""
    rotation, triangle = torch.linalg.qr(matrix)
    is_negative = triangle.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) < 0
    return torch.where(is_negative, -rotation, rotation)


def _own_axes(white: Tensor, weights: RowWeights) -> Tensor:
    """The eigenvectors of E[log(1 + ‖u‖²) u uᵀ], each pointing where u is skewed: (..., d, d)."""
    emphasis = white.square().sum(-1, keepdim=True).log1p()
    scatter = weights.moments(white * emphasis, white)
    sizes, axes = torch.linalg.eigh(scatter.detach().nan_to_num(0.0, 0.0, 0.0))
    skews = weights.mean((white.detach() @ axes) ** 3)
    axes = torch.where(skews < 0, -axes, axes)
    # The change of the scatter is zero, and carries the eigenvectors' derivative. That of eigh is infinite at a tie.
    change = axes.mT @ (scatter - scatter.detach()) @ axes
    gaps = sizes.unsqueeze(-2) - sizes.unsqueeze(-1)
    return axes + axes @ (change * gaps / (gaps.square() + _MIN_GAP**2))
