"""From the fitted ensembles to chi-square information, with its interval.

For any function r, chi2 ≥ (E_joint r − E_product r)² / Var_product r (Hammersley 1950; Chapman and Robbins 1951), with
equality at the true ratio. Rows can confirm that only up to a cap on r, and the way in which the bound grows with the
cap shows what lies beyond:

- If it stops growing, the rows have shown all.
- If it has the level and the growth that a Gaussian with the same mi would give, the Gaussian's closed form is used:
  1 + chi2 = exp(2 mi). A Gaussian holds much of its chi2 above any cap.
- If more of it rests on the rows at the cap than a Gaussian's would, chi2 may be far larger, or infinite.

What the value and the upper end of mi add to its bound, those of log(1 + chi2) add in proportion.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.estimate.bounds import Information, pairing_noise
from depbench.estimators.auto.estimate.ensemble import MAX_SCORE, RatioFit, log_softmax, real_pairs
from depbench.estimators.groups import margin_of_mean

# In multiples of the typical ratio, exp(mi). Under these two caps the rows are precise.
_LOW_CAPS = (3, 12)
_MIN_VARIANCE = 1e-12
_MIN_RATIO = 1e-10


class ChiSquare(NamedTuple):
    """Chi-square information.

    Attributes:
        confirmed: The held-out bound.
        is_gaussian: Whether ``value`` is the Gaussian's closed form.
        capped_share: The share of the bound that rests on the few rows at the highest cap.
        is_heavy: Whether the ratio has a clearly heavier tail than a Gaussian's.
    """

    value: float
    confirmed: float
    interval: tuple[float, float]
    is_gaussian: bool
    capped_share: float
    is_heavy: bool


class _Bound(NamedTuple):
    """Under one cap: the bound, its sampling noise, and the share of it that rests on the rows at the cap."""

    value: float
    margin: float
    capped_share: float

    @property
    def log(self) -> float:
        return math.log1p(max(0.0, self.value))

    @property
    def log_margin(self) -> float:
        return self.margin / (1 + max(0.0, self.value))


def chi_square(fit: RatioFit, mi: Information, random: Random) -> ChiSquare:
    """The best held-out bound, raised like ``mi``; or a Gaussian's closed form, where the rows agree with it."""
    blocks = fit.folds.test_blocks(mi.block)
    nats = max(0.0, mi.bound)
    caps = [math.exp(nats) * factor for factor in (*_LOW_CAPS, math.sqrt(blocks.numel()))]
    bounds = _bounds(fit, blocks, mi.bound, caps)
    expected = _bounds_of_a_gaussian(fit.correlations, nats, caps[:2], random)
    confirmed = max(bounds, key=lambda bound: bound.value)
    # A variance within a block is low by about one part in its size, and a row's own normaliser adds as much again.
    of_blocks = pairing_noise(max(0.0, confirmed.value), blocks) + 2 / blocks.shape[-1]
    low = confirmed.value - confirmed.margin - of_blocks * max(0.0, confirmed.value)
    if fit.given.models:
        low = min(low, math.expm1(mi.interval[0]))

    is_heavy = _is_heavy(bounds, expected)
    is_gaussian = not is_heavy and _is_gaussian(bounds, expected, fit.correlations, nats)
    if is_gaussian:
        log_value = 2 * mi.value
        log_high = 2 * mi.interval[1]
        low = min(low, math.expm1(2 * mi.interval[0]))
    else:
        # The proportion is 1 to 1 for a flat ratio, and 2 to 1 for a Gaussian.
        proportion = min(2.0, confirmed.log / max(nats, _MIN_VARIANCE))
        log_value = max(confirmed.log + proportion * (mi.value - mi.bound), mi.value)  # By Jensen's inequality.
        log_high = log_value + math.hypot(confirmed.log_margin, max(1.0, proportion) * mi.allowance)
    value = math.expm1(log_value)
    interval = (min(low, value), math.expm1(log_high))
    return ChiSquare(value, confirmed.value, interval, is_gaussian, bounds[-1].capped_share, is_heavy)


def _growth(bounds: Sequence[_Bound]) -> float:
    """Of log(1 + chi2), from the first cap to the second."""
    return bounds[1].log - bounds[0].log


def _is_heavy(
    seen: Sequence[_Bound], expected: Sequence[_Bound], factor: float = 1.5, negligible: float = 0.05
) -> bool:
    """Whether the share at the second cap, or the growth up to it, is ``factor`` times a Gaussian's."""
    has_many_at_cap = seen[1].capped_share > factor * expected[1].capped_share + negligible
    return has_many_at_cap or _growth(seen) > factor * _growth(expected) + negligible


def _is_gaussian(
    seen: Sequence[_Bound],
    expected: Sequence[_Bound],
    correlations: Tensor,
    mi: float,
    tolerance: float = 0.06,
    min_growth: float = 0.55,
) -> bool:
    """Whether the bounds under the two low caps are a Gaussian's.

    Their logs must agree within the noise, plus the share ``tolerance``, and grow with the cap by ``min_growth`` of
    what the Gaussian's does.
    """
    # Under 0.2 nats the cap hides nothing of a Gaussian. With under 30% of the mi, the fitted one is not the story.
    if mi < 0.2 or _nats(correlations).sum() < 0.3 * mi:
        return False
    if expected[1].log > 0.95 * 2 * mi:  # The cap hides too little to need the closed form.
        return False
    is_level = abs(seen[1].log - expected[1].log) < seen[1].log_margin + tolerance * expected[1].log
    return is_level and _growth(seen) > min_growth * _growth(expected)


def _nats(correlations: Tensor) -> Tensor:
    return -0.5 * torch.log1p(-correlations.square())


def _bounds_of_a_gaussian(
    correlations: Tensor, mi: float, caps: Sequence[float], random: Random, draws: int = 40_000
) -> list[_Bound]:
    """What the true ratio would confirm under each cap, if these canonical pairs (or else one) held ``mi``.

    On real pairs, log r = mi + Σ ρ_k a_k b_k for independent standard normals. And E_product f = E_joint f / r.
    """
    nats = _nats(correlations) if _nats(correlations).sum() > 0 else torch.ones(1, dtype=torch.float64)
    stretched = (-torch.expm1(-2 * nats * mi / nats.sum())).sqrt()
    first, second = Random(random.seed()).normal(2, draws, len(nats))
    ratios = (mi + first * second @ stretched).exp()
    bounds = []
    for cap in caps:
        capped = ratios.clamp(max=cap)
        mean = (capped / ratios).mean()
        variance = (capped.square() / ratios).mean() - mean.square()
        value = (capped.mean() - mean).square() / variance.clamp(min=_MIN_VARIANCE)
        bounds.append(_Bound(float(value), 0.0, float(capped[ratios >= cap].sum() / capped.sum())))
    return bounds


def _bounds(fit: RatioFit, blocks: Tensor, mi: float, caps: Sequence[float]) -> list[_Bound]:
    """One for each cap. Given z, a row meets the others' y in proportion to the ratio that z alone gives them."""
    if not fit.whole.models:
        return [_Bound(0.0, 0.0, 0.0) for _ in caps]
    folds = fit.folds
    # A row's ratios are normalised within its block, if that is likely to hold 30 values of y that suit the row.
    has_neighbours = mi < math.log(blocks.shape[-1] / 30)
    parts = torch.empty(len(caps), 4, blocks[..., 0].numel(), blocks.shape[-1], dtype=torch.float32)
    both = zip(fit.whole.scores(folds, blocks), fit.given.scores(folds, blocks), strict=True)
    for block, (scores, base) in enumerate(both):
        weights = log_softmax(base).exp_().fill_diagonal_(0)
        weights /= weights.sum(1, keepdim=True)
        log_ratios = scores - base
        if has_neighbours:
            ratios = _normalised(log_ratios, weights)
        else:
            ratios = (log_ratios - real_pairs(log_ratios).mean() + mi).clamp_(-MAX_SCORE, MAX_SCORE).exp_()
        for cap, own in zip(caps, parts, strict=True):
            own[:, block] = _moments(ratios.clamp(_MIN_RATIO, cap), weights)
    pairs = blocks.numel() * blocks.shape[-1]
    moments = parts.flatten(2).double()
    return [_bound(own, folds.groups_of(blocks), cap, pairs) for cap, own in zip(caps, moments, strict=True)]


def _normalised(log_ratios: Tensor, weights: Tensor) -> Tensor:
    """Each ratio over the mean of its row's other unpaired ones, so that real and unpaired rows are treated alike."""
    ratios = log_softmax(log_ratios).exp_()
    weighted = weights * ratios
    others = weighted.sum(1, keepdim=True) - weighted
    return ratios * (1 - weights) / others.clamp_(min=_MIN_RATIO**2)


def _moments(ratios: Tensor, weights: Tensor) -> Tensor:
    """For each row: its real pair's ratio, the mean and mean square of its others, and the latter as the others' y."""
    first = weights * ratios
    second = first * ratios
    return torch.stack([real_pairs(ratios), first.sum(1), second.sum(1), second.sum(0)])


def _bound(moments: Tensor, groups: Tensor | None, cap: float, pairs: int) -> _Bound:
    real, mean, square, as_y = moments
    # One real pair counts among the unpaired ones, so that no more is confirmed than so many pairs can show.
    variances = square - mean.square() + real.square().mean() / pairs
    scale = max(0.0, float((real - mean).mean() / variances.mean().clamp(min=_MIN_VARIANCE)))
    terms = 2 * scale * (real - mean) - scale**2 * (variances + as_y - as_y.mean())
    capped_share = float(real[real.float() >= cap].sum() / real.sum())
    return _Bound(float(terms.mean()), margin_of_mean(terms, groups), capped_share)
