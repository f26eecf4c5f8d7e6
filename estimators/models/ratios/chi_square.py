"""Chi-square information from pooled models.

For any function r, chi2 ≥ (E_joint r − E_product r)² / Var_product r (Hammersley 1950; Chapman and Robbins 1951), with
equality at the true ratio. Rows can confirm that only up to a cap on r. A Gaussian holds much of its chi2 above any
such cap, and there 1 + chi2 = exp(2 mi). That form is used if the rows confirm just what they would of a Gaussian.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member, Pool, log_chances, on_the_cpu, real_pairs
from depbench.estimators.models.ratios.fitting import RatioFit
from depbench.estimators.models.ratios.gaussian import Variates, gaussian_critic
from depbench.estimators.models.ratios.information import Information

# The ratio is capped at this times √rows times its typical size on real pairs, exp(mi).
_CAP = 1.0
# Rows are compared with a Gaussian's under a lower cap, where both are precise: this many times the typical size.
_COMPARED_CAP = 12.0
_SIMULATED_ROWS = 15_000
# They agree if the logs of their 1 + chi2 are within two standard errors, plus this share of the Gaussian's.
_TOLERANCE = 0.06
# The Gaussian's spectrum is stretched to the pool's mi, if it has this share of that already.
_LEAST_GAUSSIAN_SHARE = 0.4
_LEAST_VARIANCE = 1e-12


class ChiSquare(NamedTuple):
    """The estimate.

    Attributes:
        confirmed: The held-out bound.
        is_gaussian: Whether ``value`` is the Gaussian's closed form.
        capped_share: The share of the bound that rests on the few rows at the cap.
    """

    value: float
    confirmed: float
    interval: tuple[float, float]
    is_gaussian: bool
    capped_share: float


class _Bound(NamedTuple):
    value: float
    error: float
    capped_share: float


@on_the_cpu()
def chi_square(fit: RatioFit, mi: Information, random: Random) -> ChiSquare:
    blocks = fit.folds.blocks(mi.block)
    typical = math.exp(max(0.0, mi.bound))
    caps = [typical * _CAP * math.sqrt(blocks.numel()), typical * _COMPARED_CAP]
    confirmed, compared = _bounds(fit.whole, fit.given, blocks, caps)
    low = confirmed.value - Z_95 * confirmed.error
    if fit.given.members:
        low = min(low, math.expm1(mi.interval[0]))
    if _is_gaussian(compared, caps[1], fit.correlations, mi, random):
        value = math.expm1(2 * mi.value)
        interval = (min(low, math.expm1(2 * mi.interval[0])), math.expm1(2 * mi.interval[1]))
        return ChiSquare(value, confirmed.value, interval, True, confirmed.capped_share)
    # An error in the log ratio that costs mi so much costs 1 + chi2 about twice that share. And 1 + chi2 ≥ exp(mi).
    value = max((1 + confirmed.value) * math.exp(2 * (mi.value - mi.bound)) - 1, math.expm1(mi.value))
    high = (1 + confirmed.value + Z_95 * confirmed.error) * math.exp(2 * (mi.interval[1] - mi.bound)) - 1
    return ChiSquare(value, confirmed.value, (min(low, value), max(high, value)), False, confirmed.capped_share)


def _is_gaussian(seen: _Bound, cap: float, correlations: Tensor, mi: Information, random: Random) -> bool:
    """Would a Gaussian with the same mi, and the same shape of spectrum as the fitted one, confirm as much?"""
    nats = -0.5 * torch.log1p(-correlations.square())
    if mi.bound <= 0 or nats.sum() < _LEAST_GAUSSIAN_SHARE * mi.bound:
        return False
    stretched = (-torch.expm1(-2 * nats * mi.bound / nats.sum())).sqrt()
    random = Random(random.seed())
    u = random.normal(_SIMULATED_ROWS, len(stretched))
    v = stretched * u + (1 - stretched.square()).sqrt() * random.normal(*u.shape)
    model = Pool([Member("", [gaussian_critic(Variates(u, v, stretched))] * FOLDS)], [1.0])
    (expected,) = _bounds(model, Pool(), Folds.of(_SIMULATED_ROWS, random).blocks(mi.block), [cap])
    gap = abs(math.log1p(seen.value) - math.log1p(expected.value))
    noise = math.hypot(seen.error / (1 + seen.value), expected.error / (1 + expected.value))
    return gap < Z_95 * noise + _TOLERANCE * math.log1p(expected.value)


def _bounds(whole: Pool, given: Pool, blocks: Tensor, caps: list[float]) -> list[_Bound]:
    """One for each cap. Given z, a row meets the others' y in proportion to the ratio that z alone gives them."""
    parts: list[list[Tensor]] = [[] for _ in caps]
    for scores, base in zip(whole.scores(blocks), given.scores(blocks), strict=True):
        log_base = log_chances(base)
        log_whole = log_chances(scores)
        weights = log_base.exp().fill_diagonal_(0)
        unpaired = log_whole.exp().fill_diagonal_(0)
        total = weights.sum(1, keepdim=True)
        ratios = (log_whole - log_base).exp_() * (total / unpaired.sum(1, keepdim=True))
        weights /= total
        for cap, own in zip(caps, parts, strict=True):
            capped = ratios.clamp(_LEAST_VARIANCE, cap)
            own.append(_moments(capped, weights))
    return [_bound(torch.cat(own, 1).double(), cap) for cap, own in zip(caps, parts, strict=True)]


def _moments(ratios: Tensor, weights: Tensor) -> Tensor:
    """For each row: its real pair's ratio, the mean and mean square of its others, and the latter as the others' y."""
    first = weights * ratios
    second = first * ratios
    return torch.stack([real_pairs(ratios), first.sum(1), second.sum(1), second.sum(0)])


def _bound(moments: Tensor, cap: float) -> _Bound:
    real, mean, square, as_y = moments
    variances = square - mean.square()
    scale = max(0.0, float((real - mean).mean() / variances.mean().clamp(min=_LEAST_VARIANCE)))
    terms = 2 * scale * (real - mean) - scale**2 * (variances + as_y - as_y.mean())
    capped_share = float(real[real >= 0.999 * cap].sum() / real.sum())
    return _Bound(float(terms.mean()), float(terms.std()) / math.sqrt(len(terms)), capped_share)
