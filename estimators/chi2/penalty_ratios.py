"""Chi-square information of a weighted batch, from a model's density ratio r = p(s | code) / p(s).

Every function returns (..., 1, 1). The plug-in is E_joint[r] − 1. Debiased, it is the lower bound
2 E_joint[r] − E_product[r²] − 1 at 1 + a (r − 1), for the a that makes it highest. A fixed r would let an encoder
drive the bound below zero by making r wrong; this is never negative, and a = 1 when r is right.
"""

import math

import torch
from torch import Tensor

from depbench.estimators.penalties.pairs import recomputed
from depbench.estimators.penalties.weights import RowWeights

_NO_SHARE = 1e-12  # Stands for the share of an absent class, which is divided by.
_NO_DEVIATION = 1e-7  # Likewise for E_product[(r − 1)²] where r is 1.
_LEAST_LOGIT = -30.0  # Smaller terms of a mixture would be denormal, which is slow.
_MIXTURE_ROWS = 1024
_KEPT_BLOCKS = 4  # More are recomputed in the backward pass, so that only one is in memory at a time.


def _rescaled_bound(own: Tensor, deviation: Tensor) -> Tensor:
    """From E_joint[r] and E_product[(r − 1)²]."""
    return (own - 1).square() / (deviation + _NO_DEVIATION)


def from_class_probs(probs: Tensor, members: Tensor, shares: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    """CHI2 Eq. 26, from probabilities and indicators (..., n, classes), and the indicators' means."""
    if not debias:
        own = (probs * (members / (shares + _NO_SHARE))).sum(-1, keepdim=True)
        return weights.mean(own) - 1
    ratio = probs / (weights.mean(probs) + _NO_SHARE)
    own = weights.mean(ratio * members).sum(-1, keepdim=True)
    deviation = (weights.mean((ratio - 1).square()) * shares).sum(-1, keepdim=True)
    return _rescaled_bound(own, deviation)


def from_mixture(means: Tensor, values: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    """With r_ij = p(values_i | j) / mean_k p(values_i | k), for unit Gaussians around ``means`` (..., n, d).

    A large batch is cut into blocks, so that time grows with its rows. They interleave, so a sorted batch still mixes.
    """
    rows = values.shape[-2]
    if rows <= _MIXTURE_ROWS:
        return _one_mixture(means, values, weights, debias)
    blocks = math.ceil(rows / _MIXTURE_ROWS)
    terms = []
    for start in range(blocks):
        block = slice(start, None, blocks)
        block_values = values[..., block, :]
        block_weights = weights.take(block, block_values.shape[-2])
        arguments = (means[..., block, :], block_values, block_weights, debias)
        value = _one_mixture(*arguments) if blocks <= _KEPT_BLOCKS else recomputed(_one_mixture, *arguments)
        terms.append(value * (block_weights.total / weights.total))
    return torch.stack(terms).sum(0)


def _one_mixture(means: Tensor, values: Tensor, weights: RowWeights, debias: bool) -> Tensor:
    means = weights.merged(means)
    inner = weights.merged(values) * means.mT if means.shape[-1] == 1 else weights.merged(values) @ means.mT
    logits = inner - 0.5 * means.square().sum(-1).unsqueeze(-2)
    ratio, partners = _ratios(logits, weights)
    own = weights.mean(ratio.diagonal(dim1=-2, dim2=-1).unsqueeze(-1))
    if not debias:
        return own - 1
    deviations = (ratio - 1).square()
    by_row = deviations.mean(-1, keepdim=True) if partners is None else (deviations * partners).sum(-1, keepdim=True)
    return _rescaled_bound(own, weights.mean(by_row))


def _ratios(logits: Tensor, weights: RowWeights) -> tuple[Tensor, Tensor | None]:
    """r for every pair, and the share of row j in the mixture for row i. That is None if all shares are equal."""
    if weights.values is None:
        shifted = logits - logits.detach().amax(-1, keepdim=True)
        return logits.shape[-1] * shifted.clamp(min=_LEAST_LOGIT).softmax(-1), None
    is_partner = weights.same_stratum()
    shares = weights.merged(weights.values / weights.total)
    partners = is_partner * shares.mT
    highest = torch.where(is_partner, logits.detach(), -math.inf).amax(-1, keepdim=True)
    densities = (logits - highest).clamp(_LEAST_LOGIT, 1).exp()
    mixture = (densities * partners).sum(-1, keepdim=True)
    return densities / (mixture + (shares == 0)), partners
