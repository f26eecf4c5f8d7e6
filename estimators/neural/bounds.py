"""Variational bounds on mutual information, from a critic's scores.

``scores`` is (..., n, n): x of row i against y of row j, so the diagonal holds the real pairs.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

# A clamped critic is a critic too, so every bound still holds. It keeps one stray pair from deciding a mean.
_FLOOR = -30.0
_CEILING = 10.0
_AVERAGING_RATE = 0.1  # Of MINE's moving average.
_CENTRING = 0.1  # The weight of (log mean)² in MINE's loss.


def _real(scores: Tensor) -> Tensor:
    return scores.diagonal(dim1=-2, dim2=-1)


def _ratios(scores: Tensor, low: float = _FLOOR, high: float = _CEILING) -> Tensor:
    """e^score of the unpaired rows, and 0 on the diagonal."""
    clamped = scores.clamp(low, high)
    _real(clamped).fill_(-math.inf)
    return clamped.exp_()


def _shares(values: Tensor, diagonal: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """The mean over unpaired rows, and how far each row moves it, as an x and as a y."""
    both = (values.sum(-1) + values.sum(-2) - 2 * diagonal) / (values.shape[-1] - 1)
    mean = both.mean(-1, keepdim=True) / 2
    return mean, both - 2 * mean


def _slope(unpaired: Tensor, real: Tensor) -> Tensor:
    """The gradient of (a mean over unpaired rows − a mean over real ones), from the derivative of each term."""
    n = unpaired.shape[-1]
    _real(unpaired.div_(n * (n - 1))).copy_(real.to(unpaired.dtype) / -n)
    return unpaired


@dataclass(frozen=True)
class Bound:
    def terms(self, scores: Tensor) -> Tensor:
        """One number a row. Their mean is the bound, and their variance gives its standard error."""
        raise NotImplementedError

    def loss(self, scores: Tensor) -> Tensor:
        """What the critic minimises, shape (...)."""
        return -self.terms(scores).mean(-1)

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        """The loss's gradient in the scores, which autograd would make in four times as many passes over the pairs.

        ``memory`` (...) starts at 0, and is the bound's to keep from step to step.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class DonskerVaradhan(Bound):
    """E_joint T − log E_product e^T (Belghazi et al. 2018)."""

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(_ratios(scores))
        return _real(scores).clamp(_FLOOR, _CEILING) - mean.log() - shares / mean

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        ratios = _ratios(scores)
        n = scores.shape[-1]
        mean = ratios.sum((-2, -1)) / (n * (n - 1))
        # MINE's moving average in the denominator removes the gradient's bias.
        memory.copy_(torch.where(memory > 0, memory.lerp(mean, _AVERAGING_RATE), mean))
        # The bound ignores a shift of T. This adds the gradient of (log mean)², to hold T clear of the clamps.
        factor = 1 / memory + 2 * _CENTRING * mean.log() / mean
        return _slope(ratios.mul_(factor[..., None, None]), _real(scores) < _CEILING)


@dataclass(frozen=True)
class NguyenWainwrightJordan(Bound):
    """E_joint T − E_product e^(T − 1), with T = 1 + score (Nguyen, Wainwright and Jordan 2010)."""

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(_ratios(scores))
        return 1 + _real(scores).clamp(_FLOOR, _CEILING) - mean - shares

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        return _slope(_ratios(scores), _real(scores) < _CEILING)


@dataclass(frozen=True)
class Contrastive(Bound):
    """mean_i [T_ii − log mean_j e^(T_ij)], which cannot exceed log n (van den Oord, Li and Vinyals 2018)."""

    def terms(self, scores: Tensor) -> Tensor:
        chances = scores.log_softmax(-1)
        # The last part sums to 0. It is what a row adds to the noise as the other rows' y.
        shares = chances.detach().clamp(min=_FLOOR).exp_().sum(-2) - 1
        return _real(chances) + math.log(scores.shape[-1]) - shares

    def loss(self, scores: Tensor) -> Tensor:
        return -_real(scores.log_softmax(-1)).mean(-1) - math.log(scores.shape[-1])

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        # The floor keeps denormal numbers, which are slow, out of the products that follow.
        chances = (scores - scores.amax(-1, keepdim=True)).clamp_(min=_FLOOR).exp_()
        _real(chances.div_(chances.sum(-1, keepdim=True))).sub_(1)
        return chances.div_(scores.shape[-1])


@dataclass(frozen=True)
class Smoothed(Bound):
    """E_joint T − log E_product clip(e^T, e^−τ, e^τ), with T trained as a classifier (Song and Ermon 2020)."""

    clip: float = 5.0

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(_ratios(scores, -self.clip, self.clip))
        return _real(scores).clamp(min=_FLOOR) - mean.log() - shares / mean

    def loss(self, scores: Tensor) -> Tensor:
        unpaired, _ = _shares((_ratios(scores, high=-_FLOOR) + 1).log_())
        return unpaired[..., 0] + softplus(-_real(scores)).mean(-1) - 2 * math.log(2)

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        return _slope(scores.clamp(min=_FLOOR).sigmoid_(), (-_real(scores)).sigmoid())


@dataclass(frozen=True)
class LogRatio(Contrastive):
    """E_joint T − E_product T, an upper bound where T is log p(y | x) (Cheng et al. 2020).

    Its loss is the likelihood of a softmax over the batch's y, which is how labels are modelled.
    """

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(scores, _real(scores))
        return _real(scores) - mean - shares
