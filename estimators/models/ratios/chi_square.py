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
_LEAST_GAUSSIAN_SHARE = 0.3
# Below this mi, the cap hides nothing of a Gaussian.
_LEAST_GAUSSIAN_NATS = 0.2
# The closed form is needed only if the cap hides this share of the Gaussian's log(1 + chi2).
_LEAST_HIDDEN_SHARE = 0.05
# A row's ratios are normalised within its block if that is likely to hold so many ys that suit it.
_LEAST_NEIGHBOURS = 30
_LEAST_VARIANCE = 1e-12
_LEAST_RATIO = 1e-10
_MIN_EXPONENT = -40.0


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
    confirmed, compared = _bounds(fit.whole, fit.given, blocks, mi.bound, caps)
    low = confirmed.value - Z_95 * confirmed.error
    if fit.given.members:
        low = min(low, math.expm1(mi.interval[0]))
    if _is_gaussian(compared, caps[1], fit.correlations, mi, random):
        value = math.expm1(2 * mi.value)
        interval = (min(low, math.expm1(2 * mi.interval[0])), math.expm1(2 * mi.interval[1]))
        return ChiSquare(value, confirmed.value, interval, True, confirmed.capped_share)
    # What is given back to mi is given to log(1 + chi2) in proportion: 1 to 1 for a flat ratio, 2 to 1 for a Gaussian.
    proportion = min(2.0, math.log1p(confirmed.value) / max(mi.bound, _LEAST_VARIANCE))
    value = (1 + confirmed.value) * math.exp(proportion * (mi.value - mi.bound)) - 1
    value = max(value, math.expm1(mi.value))  # By Jensen's inequality.
    high = (1 + confirmed.value + Z_95 * confirmed.error) * math.exp(2 * (mi.interval[1] - mi.bound)) - 1
    return ChiSquare(value, confirmed.value, (min(low, value), max(high, value)), False, confirmed.capped_share)


def _is_gaussian(seen: _Bound, cap: float, correlations: Tensor, mi: Information, random: Random) -> bool:
    """Would a Gaussian with the same mi, and the same shape of spectrum as the fitted one, confirm as much?"""
    nats = -0.5 * torch.log1p(-correlations.square())
    if mi.bound < _LEAST_GAUSSIAN_NATS or nats.sum() < _LEAST_GAUSSIAN_SHARE * mi.bound:
        return False
    stretched = (-torch.expm1(-2 * nats * mi.bound / nats.sum())).sqrt()
    random = Random(random.seed())
    u = random.normal(_SIMULATED_ROWS, len(stretched))
    v = stretched * u + (1 - stretched.square()).sqrt() * random.normal(*u.shape)
    model = Pool([Member("", [gaussian_critic(Variates(u, v, stretched))] * FOLDS)], [1.0])
    (expected,) = _bounds(model, Pool(), Folds.of(_SIMULATED_ROWS, random).blocks(mi.block), mi.bound, [cap])
    if math.log1p(expected.value) > (1 - _LEAST_HIDDEN_SHARE) * 2 * mi.bound:
        return False
    gap = abs(math.log1p(seen.value) - math.log1p(expected.value))
    noise = math.hypot(seen.error / (1 + seen.value), expected.error / (1 + expected.value))
    return gap < Z_95 * noise + _TOLERANCE * math.log1p(expected.value)


def _bounds(whole: Pool, given: Pool, blocks: Tensor, mi: float, caps: list[float]) -> list[_Bound]:
    """One for each cap. Given z, a row meets the others' y in proportion to the ratio that z alone gives them."""
    if not whole.members:
        return [_Bound(0.0, 0.0, 0.0) for _ in caps]
    has_neighbours = mi < math.log(blocks.shape[-1] / _LEAST_NEIGHBOURS)
    parts: list[list[Tensor]] = [[] for _ in caps]
    for scores, base in zip(whole.scores(blocks), given.scores(blocks), strict=True):
        weights = log_chances(base).exp_().fill_diagonal_(0)
        weights /= weights.sum(1, keepdim=True)
        log_ratios = scores - base
        if has_neighbours:
            ratios = _normalised(log_ratios, weights)
        else:
            ratios = (log_ratios - real_pairs(log_ratios).mean() + mi).clamp_(_MIN_EXPONENT, -_MIN_EXPONENT).exp_()
        for cap, own in zip(caps, parts, strict=True):
            own.append(_moments(ratios.clamp(_LEAST_RATIO, cap), weights))
    pairs = blocks.numel() * blocks.shape[-1]
    return [_bound(torch.cat(own, 1).double(), cap, pairs) for cap, own in zip(caps, parts, strict=True)]


def _normalised(log_ratios: Tensor, weights: Tensor) -> Tensor:
    """Each ratio over the mean of its row's other unpaired ones, so that real and unpaired rows are treated alike."""
    ratios = log_chances(log_ratios).exp_()
    weighted = weights * ratios
    others = weighted.sum(1, keepdim=True) - weighted
    return ratios * (1 - weights) / others.clamp_(min=_LEAST_RATIO**2)


def _moments(ratios: Tensor, weights: Tensor) -> Tensor:
    """For each row: its real pair's ratio, the mean and mean square of its others, and the latter as the others' y."""
    first = weights * ratios
    second = first * ratios
    return torch.stack([real_pairs(ratios), first.sum(1), second.sum(1), second.sum(0)])


def _bound(moments: Tensor, cap: float, pairs: int) -> _Bound:
    real, mean, square, as_y = moments
    # One real pair counts among the unpaired ones, so that no more is confirmed than so many pairs can show.
    variances = square - mean.square() + real.square().mean() / pairs
    scale = max(0.0, float((real - mean).mean() / variances.mean().clamp(min=_LEAST_VARIANCE)))
    terms = 2 * scale * (real - mean) - scale**2 * (variances + as_y - as_y.mean())
    capped_share = float(real[real.float() >= cap].sum() / real.sum())
    return _Bound(float(terms.mean()), float(terms.std()) / math.sqrt(len(terms)), capped_share)
