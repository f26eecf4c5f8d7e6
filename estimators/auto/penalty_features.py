"""The three sets of features that ``penalty("auto")`` compares between the groups of s.

The attribute is first turned into *contrasts* b(s): centred, whitened functions of it. For white features f of the
representation, δ = Cov(b(s), f) is then a block of the canonical correlations between the two, and ‖δ‖² is the
chi-square information that lies within those features. Each set returns its δ as a ``CrossCovariance``.

=================  =============================================  ===================================
Features           What they see                                  What is learned
=================  =============================================  ===================================
Moments            Means, variances and correlations              Nothing
Cosines            The shape of a marginal distribution           The directions of the projections
A small network    Groups that are folded into each other         Its weights, by predicting s
=================  =============================================  ===================================

The gradient of the directions is written out, as that of the network is in ``penalties.network``. All tensors may have
leading axes, for strata and stacks.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.penalties.network import with_ones
from depbench.estimators.penalties.ops import RowWeights, at_least
from depbench.estimators.penalties.strata import Strata
from depbench.estimators.transforms import decorrelate, whiten

FRAMES = 2  # Sets of orthonormal directions, so that the directions cannot all settle on the largest difference.
MAX_DIRECTIONS = 16  # In a frame.
HARMONICS = 10  # Along a direction. Half a period of the fastest is 0.3 standard deviations.
_SLOPE = 1.3  # Of the sigmoid. It is flatter than the normal distribution function, to resolve the tails too.
_DECAY = 0.3  # Harmonic k has the weight k to minus this power: fast ones have the noisiest gradients.

_MAX_S_HARMONICS = 6  # Of one continuous column of s.
_MAX_CONTRASTS = 24  # Several columns share so many harmonics, though each gets one.
_NORMAL_SLOPE = 1.7  # At this slope a sigmoid is the normal distribution function, to 0.01.


class CrossCovariance(NamedTuple):
    """Between a set of features and the contrasts of s.

    Attributes:
        delta: (..., contrasts, features).
        bias: (..., 1, 1) the part of ‖δ‖² that comes from pairing each row with itself.
    """

    delta: Tensor
    bias: Tensor

    @property
    def information(self) -> Tensor:
        """The unbiased estimate of ‖δ‖²: (..., 1, 1)."""
        return inner(self.delta, self.delta) - self.bias

    def augmented(self, gain: Tensor, multiplier: Tensor) -> Tensor:
        """gain · information + ⟨multiplier, δ⟩."""
        return inner(multiplier.addcmul(gain, self.delta), self.delta) - gain * self.bias


def inner(first: Tensor, second: Tensor) -> Tensor:
    """The Frobenius product of two matrices: (..., a, b) -> (..., 1, 1)."""
    return (first * second).sum((-2, -1), keepdim=True)


# The attribute.


class Contrasts(NamedTuple):
    """Centred functions of s, ready to be multiplied with features.

    Attributes:
        values: (..., n, contrasts).
        weighted: (..., contrasts, n), each row's values times its share of the weight.
        leverage: (..., 1, n) what a row's squared distance from the features' mean adds to the bias.
    """

    values: Tensor
    weighted: Tensor
    leverage: Tensor
    weights: RowWeights

    @classmethod
    def of(cls, values: Tensor, weights: RowWeights) -> "Contrasts":
        weighted = (weights.apply(values) / weights.total).mT
        bessel = weights.effective / at_least(weights.effective - 1, 1)
        return cls(values, weighted, bessel * weighted.square().sum(-2, keepdim=True), weights)


def categorical_contrasts(indicators: Tensor, weights: RowWeights, min_share: float = 1e-3) -> Contrasts:
    """(1[s = c] − p_c) / √p_c for each class c, so that a rare group counts as in Pearson's chi-square.

    ``min_share`` is added to p_c, so that one stray row does not decide the value.
    """
    shares = weights.mean(indicators)
    return Contrasts.of((indicators - shares) * (shares + min_share).rsqrt(), weights)


def continuous_contrasts(strata: Strata, ridge: float = 0.01) -> Contrasts:
    """White cosines of each column of s, after a sigmoid that makes a normal variable uniform.

    The ``ridge`` is for a column with few values, whose harmonics are collinear.
    """
    uniform = torch.sigmoid(_NORMAL_SLOPE * strata.standardized(strata.s))
    orders = torch.arange(1, harmonic_count(uniform.shape[-1]) + 1, dtype=uniform.dtype, device=uniform.device)
    cosines = torch.cos(uniform.unsqueeze(-2) * (math.pi * orders[:, None])).flatten(-2)
    return Contrasts.of(whiten(cosines, strata.weights, ridge), strata.weights)


def harmonic_count(columns: int) -> int:
    """How many contrasts each of so many continuous columns of s gets."""
    return min(_MAX_S_HARMONICS, max(1, _MAX_CONTRASTS // columns))


# The representation.


def moment_delta(white: Tensor, contrasts: Contrasts) -> Tensor:
    """δ of the columns y and their products ½ y yᵀ, which are the entries of u uᵀ for u = (y / √2, 1).

    A row of 384 columns has 148,225 of those, so they are never written out.
    """
    return _products(_moment_rows(white), contrasts)


def _moment_rows(white: Tensor) -> Tensor:
    return with_ones(white / math.sqrt(2))


def _products(rows: Tensor, contrasts: Contrasts) -> Tensor:
    by_contrast = (contrasts.weighted.unsqueeze(-2) * rows.mT.unsqueeze(-3)).flatten(-3, -2)
    return (by_contrast @ rows).reshape(*contrasts.weighted.shape[:-1], -1)


def moment_product(multiplier: Tensor, white: Tensor, contrasts: Contrasts) -> Tensor:
    """⟨multiplier, ``moment_delta``⟩, at a third of the cost.

    Each contrast's multiplier is a symmetric matrix M, so the one product M u gives both uᵀ M u and its gradient.
    """
    rows = _moment_rows(white)
    width = rows.shape[-1]
    slopes = rows.detach().unsqueeze(-3) @ multiplier.unflatten(-1, (width, width))
    return inner((contrasts.weighted.unsqueeze(-1) * slopes).sum(-3), 2 * rows - rows.detach())


def moment_covariance(white: Tensor, contrasts: Contrasts) -> CrossCovariance:
    """``moment_delta`` with its bias."""
    rows = _moment_rows(white)
    mean = contrasts.weights.moments(rows, rows)
    lengths = (rows * rows).sum(-1, keepdim=True)
    overlaps = (rows @ mean * rows).sum(-1, keepdim=True)
    squared_distances = lengths * lengths - 2 * overlaps + inner(mean, mean)
    return CrossCovariance(_products(rows, contrasts), contrasts.leverage @ squared_distances)


class Cosines(NamedTuple):
    """The features a_k cos(π k u), where u is the sigmoid of a row's projection on a direction.

    They see the shape of each projection's distribution, as Neyman's smooth test does.

    Attributes:
        uniform: (..., n, directions) the values of u.
        angles: (..., n, harmonics, directions) those of π k u.
        frequencies: (harmonics, 1) π k.
        amplitudes: (harmonics · directions,) a_k.
    """

    uniform: Tensor
    angles: Tensor
    frequencies: Tensor
    amplitudes: Tensor

    @classmethod
    def along(cls, frames: Tensor, white: Tensor) -> "Cosines":
        """Of a white representation (..., n, d), for ``frames`` (..., FRAMES, d, directions in each)."""
        directions = frames.movedim(-3, -2).flatten(-2)
        uniform = torch.sigmoid(white @ (_SLOPE * directions))
        orders = torch.arange(1, HARMONICS + 1, dtype=white.dtype, device=white.device)[:, None]
        frequencies = math.pi * orders
        amplitudes = math.sqrt(2 / FRAMES) * orders ** (-_DECAY / 2)
        angles = uniform.unsqueeze(-2) * frequencies
        return cls(uniform, angles, frequencies, amplitudes.expand(angles.shape[-2:]).flatten())

    def covariance(self, contrasts: Contrasts) -> CrossCovariance:
        cosines = self.angles.cos().flatten(-2)
        centred = cosines - contrasts.weights.mean(cosines)
        bias = inner(contrasts.leverage @ (centred * centred), self.amplitudes.square())
        return CrossCovariance(contrasts.weighted @ centred * self.amplitudes, bias)

    def gradient(self, target: Tensor, frames: Tensor, white: Tensor, contrasts: Contrasts) -> Tensor:
        """The gradient of ⟨target, δ⟩ in the frames, projected on the directions that keep them orthonormal."""
        by_cosine = contrasts.weighted.mT @ (target * self.amplitudes)
        by_angle = by_cosine.view_as(self.angles) * self.angles.sin()
        by_uniform = (by_angle * -self.frequencies).sum(-2)
        by_direction = white.mT @ (by_uniform * self.uniform * (1 - self.uniform)) * _SLOPE
        by_frame = by_direction.unflatten(-1, (FRAMES, -1)).movedim(-2, -3)
        overlap = frames.mT @ by_frame
        return by_frame - frames @ (overlap + overlap.mT) / 2


def orthonormal(frames: Tensor) -> Tensor:
    """Frames that are nearly so, after one Newton–Schulz iteration."""
    return 1.5 * frames - 0.5 * frames @ (frames.mT @ frames)


def hidden_widths(columns: int, units_per_column: int = 16, max_units: int = 64) -> tuple[int, int]:
    """Few columns have few ways to fold, and the network is most of a step's arithmetic."""
    first = min(max_units, units_per_column * columns)
    return first, first // 2


def unit_covariance(units: Tensor, contrasts: Contrasts, min_ridge: float = 1e-8) -> CrossCovariance:
    """Of a network's last units, whitened with a ridge of their mean variance, which is 0 if all are dead.

    The last layer is thus in effect refitted to the batch, so an encoder gains nothing by misleading an older one.
    """
    centred = contrasts.weights.centred(units)
    covariance = contrasts.weights.moments(centred, centred)
    mean_variance = covariance.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
    white = decorrelate(centred, covariance, mean_variance + min_ridge)
    return CrossCovariance(contrasts.weighted @ white, (contrasts.leverage @ (white * white)).sum(-1, keepdim=True))


def explained(predicted: Tensor, contrasts: Contrasts) -> Tensor:
    """How much of the contrasts' mean square a prediction of them explains: (..., 1, 1).

    In expectation it is a lower bound on the chi-square information. It has no ridge, so it sees what only a
    low-variance combination of the units holds.
    """
    return contrasts.weights.mean((predicted * (2 * contrasts.values - predicted)).sum(-1, keepdim=True))
