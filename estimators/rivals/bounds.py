"""Variational bounds on mutual information, from a critic's scores.

``scores`` is (..., n, n): x of row i against y of row j, so the diagonal holds the real pairs. ``terms`` gives one
number a row, whose mean is the bound and whose variance gives its standard error. ``loss`` is what the critic minimises.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

# A clamped critic is a critic too, so every bound still holds. It keeps one stray pair from deciding a mean.
_FLOOR, _CEILING = -30.0, 10.0


def real_pairs(scores: Tensor) -> Tensor:
    return scores.diagonal(dim1=-2, dim2=-1)


def _others(values: Tensor) -> Tensor:
    """Without the diagonal, and scaled so that a mean over everything is the mean over the rest."""
    n = values.shape[-1]
    return values * ((1 - torch.eye(n, dtype=values.dtype, device=values.device)) * (n / (n - 1)))


def _shares(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean over unpaired rows, and how far each row moves it, as an x and as a y."""
    others = _others(values)
    mean = others.mean((-2, -1))[..., None]
    return mean, others.mean(-1) + others.mean(-2) - 2 * mean


@dataclass(frozen=True)
class Bound:
    def terms(self, scores: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, scores: Tensor, memory: Tensor | None = None) -> Tensor:
        """Shape (...). ``memory`` (...) is a running number that the bound may keep from step to step."""
        raise NotImplementedError


@dataclass(frozen=True)
class DonskerVaradhan(Bound):
    """E_joint T − log E_product e^T (Belghazi et al. 2018)."""

    def terms(self, scores: Tensor) -> Tensor:
        scores = scores.clamp(_FLOOR, _CEILING)
        mean, shares = _shares(scores.exp())
        return real_pairs(scores) - mean.log() - shares / mean

    def loss(self, scores: Tensor, memory: Tensor | None = None) -> Tensor:
        scores = scores.clamp(_FLOOR, _CEILING)
        mean, real = _others(scores.exp()).mean((-2, -1)), real_pairs(scores).mean(-1)
        if memory is None:
            return mean.log() - real
        # MINE's moving average in the denominator removes the gradient's bias. It makes the loss depend on a shift of
        # T, which the bound ignores: the last term holds that shift near 0, clear of the clamps.
        memory.copy_(torch.where(memory > 0, memory.lerp(mean.detach(), 0.1), mean.detach()))
        return mean / memory.clone() - real + 0.1 * mean.log().square()


@dataclass(frozen=True)
class NguyenWainwrightJordan(Bound):
    """E_joint T − E_product e^(T − 1), with T = 1 + score (Nguyen, Wainwright and Jordan 2010)."""

    def terms(self, scores: Tensor) -> Tensor:
        scores = scores.clamp(_FLOOR, _CEILING)
        mean, shares = _shares(scores.exp())
        return 1 + real_pairs(scores) - mean - shares

    def loss(self, scores: Tensor, memory: Tensor | None = None) -> Tensor:
        scores = scores.clamp(_FLOOR, _CEILING)
        return _others(scores.exp()).mean((-2, -1)) - real_pairs(scores).mean(-1) - 1


@dataclass(frozen=True)
class Contrastive(Bound):
    """mean_i [T_ii − log mean_j e^(T_ij)], which cannot exceed log n (van den Oord, Li and Vinyals 2018)."""

    def terms(self, scores: Tensor) -> Tensor:
        chances = scores.log_softmax(-1)
        return real_pairs(chances) + math.log(scores.shape[-1]) - (chances.clamp(min=_FLOOR).exp().sum(-2) - 1)

    def loss(self, scores: Tensor, memory: Tensor | None = None) -> Tensor:
        return -real_pairs(scores.log_softmax(-1)).mean(-1) - math.log(scores.shape[-1])


@dataclass(frozen=True)
class Smoothed(Bound):
    """E_joint T − log E_product clip(e^T, e^−τ, e^τ), with T trained as a classifier (Song and Ermon 2020)."""

    clip: float = 5.0

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(scores.clamp(-self.clip, self.clip).exp())
        return real_pairs(scores).clamp(min=_FLOOR) - mean.log() - shares / mean

    def loss(self, scores: Tensor, memory: Tensor | None = None) -> Tensor:
        # Not softplus, which is three times as slow on a CPU.
        unpaired = _others((scores.clamp(_FLOOR, -_FLOOR).exp() + 1).log()).mean((-2, -1))
        return unpaired + softplus(-real_pairs(scores)).mean(-1) - 2 * math.log(2)


@dataclass(frozen=True)
class LogRatio(Contrastive):
    """E_joint T − E_product T, an upper bound where T is log p(y | x) (Cheng et al. 2020).

    Its loss is the likelihood of a softmax over the batch's y, which is how labels are modelled.
    """

    def terms(self, scores: Tensor) -> Tensor:
        mean, shares = _shares(scores)
        return real_pairs(scores) - mean - shares
