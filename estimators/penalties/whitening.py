"""Whitening a code, so that an invertible linear map of it changes nothing.

Whitening alone leaves a rotation open, which a penalty that treats columns one by one would see. ``in_frame`` fixes
it by the code's own fourth moments (invariant coordinate selection; Tyler, Critchley, Dümbgen and Oja 2009). Those
axes change from batch to batch, so a penalty with a model keeps the frame of its first ``update``.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.penalties.linear import identity_like, inverse_root
from depbench.estimators.penalties.tracing import Flag, choose, is_finite, known
from depbench.estimators.penalties.weights import RowWeights
from depbench.estimators.transforms import standardize, tamed

# A direction of the z-scores that is thinner than eps to this power holds mostly rounding, and is dropped.
_THINNEST_POWER = 0.75
_RIDGE_IN_EPS = 100  # It keeps the covariance of a white code positive definite when directions are dropped.
_LEAST_VARIANCE = 0.5  # A white column has a variance near 1, or near 0 if it was dropped.
# Axes whose fourth moments are closer than this turn freely, and their gradient is damped so that it stays finite.
_LEAST_GAP = 1e-4


class _Sphered(NamedTuple):
    """``white`` is ``centred @ whitener`` with zeros in dropped columns. The whitener (..., d, d) has no gradient."""

    white: Tensor
    centred: Tensor
    whitener: Tensor


def whitened(code: Tensor, weights: RowWeights) -> Tensor:
    """The code with a mean of 0 and the identity as its covariance, up to a rotation. Differentiable.

    Args:
        code: (..., rows, d).
        weights: Of its rows.

    Returns:
        (..., rows, d), with a column of zeros for each direction in which the code has collapsed.
    """
    return _without_dropped(_polished(_sphered(code, weights).white, weights), weights)


def in_frame(code: Tensor, weights: RowWeights, frame: Tensor | None) -> Tensor:
    """As ``whitened``, with the rotation fixed: ``code @ frame`` made white column after column.

    Args:
        frame: (..., d, d) from ``first_frame``. Where it is None or all zeros, the batch's own axes are used.
    """
    nearly_white, centred, _ = _sphered(code, weights)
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
    white, _, whitener = _sphered(code, weights)
    frame = whitener @ _own_axes(white, weights)
    # A batch without rows that count says nothing about the axes.
    is_found = is_finite(frame) & (weights.total > 1)
    return choose(has_frame, kept, choose(is_found, frame, torch.zeros_like(frame)))


def _is_set(frame: Tensor) -> Flag:
    return known((frame != 0).flatten(-2).any(-1)[..., None, None])


def _sphered(code: Tensor, weights: RowWeights) -> _Sphered:
    """By a QR factorisation of the rows: that of the covariance would lose twice the digits."""
    code = tamed(code, weights)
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
    return _Sphered(_without_dropped(white, weights), centred, whitener)


def _polished(nearly_white: Tensor, weights: RowWeights) -> Tensor:
    """Whitening once more changes the values little, and has the gradient of the whole at a condition number of 1."""
    ridge = _RIDGE_IN_EPS * torch.finfo(nearly_white.dtype).eps * identity_like(nearly_white)
    return nearly_white @ inverse_root(weights.moments(nearly_white, nearly_white) + ridge).mT


def _without_dropped(white: Tensor, weights: RowWeights) -> Tensor:
    """Exact zeros in dropped columns, whose rounding a later standardisation would blow up."""
    return white * (weights.mean(white.detach().square()) > _LEAST_VARIANCE)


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
    return axes + axes @ (change * gaps / (gaps.square() + _LEAST_GAP**2))
