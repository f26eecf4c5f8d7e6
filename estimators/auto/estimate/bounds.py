"""From the fitted ensembles to mutual information and chi-square information.

Mutual information
    It starts from the held-out InfoNCE bound. That cannot exceed the log of the block size, so near this ceiling
    Donsker and Varadhan's bound, E_joint T − log E_product exp T, takes over. A held-out bound is low by the models'
    fitting error, so the value adds back a part of their optimism: how much better they score their own rows.

Chi-square information
    For any function r, chi2 ≥ (E_joint r − E_product r)² / Var_product r (Hammersley 1950; Chapman and Robbins 1951),
    with equality at the true ratio. Rows can confirm that only up to a cap on r. A Gaussian holds much of its chi2
    above any such cap, and there 1 + chi2 = exp(2 mi). That form is used if the rows confirm just what they would of a
    Gaussian.

Intervals
    The lower end is a confidence bound. The upper end adds the sampling noise and the ``shortfall``, an allowance for
    what the bound misses. It is set in one place, ``mutual_information``, and chi2's upper end follows from it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.estimate.ensemble import (
    FOLD_COUNT,
    MAX_SCORE,
    BaseModel,
    Ensemble,
    Product,
    RatioFit,
    fit_ensemble,
    infonce,
    log_softmax,
    real_pairs,
)
from depbench.estimators.groups import margin_of_mean, variance_inflation
from depbench.estimators.models.gaussian import LowRankGaussian
from depbench.estimators.models.validation import Folds, make_folds

# Each row is set against a block of others. The larger is for a bound within so many nats of the smaller's ceiling.
_BLOCK = 420
_LARGE_BLOCK = 1250
_NEAR_CEILING = 4.0
# A regular model loses half of its optimism on new rows (Takeuchi 1976). One that memorises rows loses less, so less
# is added back, and never more than this share of the bound.
_OPTIMISM_SHARE = 1 / 3
_MAX_ADDED_SHARE = 0.15
# A dependence of up to this, divided by the rows, is too weak for any model to learn.
_UNLEARNABLE = 10.0

_MIN_VARIANCE = 1e-12
_MIN_RATIO = 1e-10


class Information(NamedTuple):
    """Mutual information, in nats.

    Attributes:
        value: ``bound``, and a part of what fitting cost it.
        bound: The held-out bound. Given z, the difference of two.
        interval: From the bound less its noise, to the bound plus its noise and all that fitting may have cost.
        optimism: How much better the models score their own rows.
        headroom: How far the bound is below the most that these rows could show.
        block: How many rows were set against each other.
    """

    value: float
    bound: float
    interval: tuple[float, float]
    optimism: float
    headroom: float
    block: int
    raw: dict


class _InformationBound(NamedTuple):
    """``terms`` has one for each held-out row, and their mean is the bound. It cannot exceed ``ceiling``.

    ``block_bias`` is what it would gain on endless blocks, to first order.
    """

    terms: Tensor
    ceiling: float
    block_bias: float = 0.0

    @property
    def value(self) -> float:
        return float(self.terms.mean())


def mutual_information(fit: RatioFit) -> Information:
    """I(x, z; y) − I(z; y). Both are scored on the same blocks, so their noise largely cancels."""
    size = _block_size(fit.whole, fit.folds)
    blocks = fit.folds.test_blocks(size)
    groups = fit.folds.groups_of(blocks)
    whole = _information_bound(fit.whole, fit.folds, blocks)
    given = _information_bound(fit.given, fit.folds, blocks)
    terms = whole.terms - given.terms
    # The ensemble's weights were fitted on the held-out rows, and each gains about this by chance (Akaike 1974).
    bound = float(terms.mean()) - len(fit.whole.models) * variance_inflation(terms, groups) / len(terms)

    optimism = _optimism(fit.whole, fit.folds, size)
    optimism_given = _optimism(fit.given, fit.folds, size)
    correction = _OPTIMISM_SHARE * max(0.0, optimism - optimism_given) + max(0.0, whole.block_bias - given.block_bias)
    value = bound + min(correction, _MAX_ADDED_SHARE * max(0.0, bound))

    noise = margin_of_mean(terms, groups)
    excess = optimism_given / 2  # What the model of z alone misses, the difference gains.
    shortfall = whole.block_bias + max(optimism / 2, _UNLEARNABLE / fit.effective_rows)
    interval = (bound - noise - excess, bound + noise + shortfall)
    rises = _rise(fit.whole, fit.folds, size)
    rises_given = _rise(fit.given, fit.folds, size)
    raw = dict(bound=bound, w=whole.value, g=given.value, ow=optimism, og=optimism_given, bw=whole.block_bias, bg=given.block_bias, noise=noise, rw=float(rises.mean()), rg=float(rises_given.mean()), rn=margin_of_mean(rises - rises_given, None), head=whole.ceiling - whole.value)
    return Information(value, bound, interval, optimism, whole.ceiling - whole.value, size, raw)


def _rise(ensemble: Ensemble, folds: Folds, size: int, max_rows: int = 5040) -> Tensor:
    """What each of some held-out rows gains as the ensemble's training rows grow from a third to all."""
    folds = folds.for_selection(enough_rows=2000)
    thinned = folds.thinned(1 / 3)
    refitted, _ = fit_ensemble(ensemble.models, thinned)
    blocks = folds.test_blocks(size, max_rows)
    return _information_bound(ensemble, folds, blocks).terms - _information_bound(refitted, thinned, blocks).terms


def _block_size(ensemble: Ensemble, folds: Folds) -> int:
    scores = next(ensemble.scores(folds, folds.test_blocks(_BLOCK)))
    return _LARGE_BLOCK if infonce(scores) > math.log(_BLOCK) - _NEAR_CEILING else _BLOCK


def _information_bound(ensemble: Ensemble, folds: Folds, blocks: Tensor, max_pair_share: float = 1 / 30) -> _InformationBound:
    """InfoNCE, or near its ceiling Donsker and Varadhan's bound, if that is higher.

    The latter's ratios are capped where one pair would be ``max_pair_share`` of the sum over all pairs.
    """
    size = blocks.shape[-1]
    if not ensemble.models:
        return _InformationBound(torch.zeros(blocks.numel(), dtype=torch.float64), math.log(size))
    cap = math.log(max_pair_share * blocks.numel() * size)
    infonce_parts = []
    hit_parts = []
    real_parts = []
    unpaired_parts = []
    for scores in ensemble.scores(folds, blocks):
        log_probabilities = log_softmax(scores)
        # This sums to 0. It is what a row adds to the noise as the other rows' y.
        as_negative = log_probabilities.exp().sum(0) - 1
        infonce_parts.append(real_pairs(log_probabilities) + math.log(size) - as_negative)
        hit_parts.append(real_pairs(log_probabilities).exp())
        capped = scores.clamp_(-MAX_SCORE, cap)
        real_parts.append(real_pairs(capped).clone())
        unpaired = capped.exp_().fill_diagonal_(0)
        unpaired_parts.append((unpaired.sum(0) + unpaired.sum(1)) / (2 * max(1, size - 1)))

    block_bias = max(0.0, float(torch.cat(hit_parts).mean()) - 1 / size) / 2
    contrastive = _InformationBound(torch.cat(infonce_parts).double(), math.log(size), block_bias)
    if contrastive.value < contrastive.ceiling - _NEAR_CEILING or size < _BLOCK / 2:
        return contrastive
    ratios = torch.cat(unpaired_parts).double()
    terms = torch.cat(real_parts).double() - ratios.mean().log() - 2 * (ratios / ratios.mean() - 1)
    return max(contrastive, _InformationBound(terms, cap), key=lambda bound: bound.value)


def _optimism(ensemble: Ensemble, folds: Folds, size: int, max_rows: int = 5040) -> float:
    if not ensemble.models:
        return 0.0
    seen = [infonce(scores) for scores in ensemble.scores(folds, folds.seen_blocks(size, max_rows))]
    unseen = [infonce(scores) for scores in ensemble.scores(folds, folds.test_blocks(size, max_rows))]
    return max(0.0, (sum(seen) - sum(unseen)) / len(seen))


class ChiSquare(NamedTuple):
    """Chi-square information.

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


class _ChiSquareBound(NamedTuple):
    value: float
    margin: float
    capped_share: float


def chi_square(fit: RatioFit, mi: Information, random: Random, extrapolate: bool = True) -> ChiSquare:
    """The held-out bound, raised like ``mi``. If it may ``extrapolate``, a Gaussian's closed form where if it fits."""
    blocks = fit.folds.test_blocks(mi.block)
    typical_ratio = math.exp(max(0.0, mi.bound))
    # The rows can check the first cap. Under the second, both they and a simulated Gaussian are precise.
    cap = typical_ratio * math.sqrt(blocks.numel())
    low_cap = typical_ratio * 12
    confirmed, under_low_cap = _chi_square_bounds(fit.whole, fit.given, fit.folds, blocks, mi.bound, [cap, low_cap])
    low = confirmed.value - confirmed.margin
    if fit.given.models:
        low = min(low, math.expm1(mi.interval[0]))

    if extrapolate and _is_gaussian(under_low_cap, low_cap, fit.correlations, mi, random):
        value = math.expm1(2 * mi.value)
        interval = (min(low, math.expm1(2 * mi.interval[0])), math.expm1(2 * mi.interval[1]))
        return ChiSquare(value, confirmed.value, interval, True, confirmed.capped_share)
    # What was added to mi is added to log(1 + chi2) in proportion: 1 to 1 for a flat ratio, 2 to 1 for a Gaussian.
    proportion = min(2.0, math.log1p(confirmed.value) / max(mi.bound, _MIN_VARIANCE))
    value = (1 + confirmed.value) * math.exp(proportion * (mi.value - mi.bound)) - 1
    value = max(value, math.expm1(mi.value))  # By Jensen's inequality.
    high = (1 + confirmed.value + confirmed.margin) * math.exp(2 * (mi.interval[1] - mi.bound)) - 1
    return ChiSquare(value, confirmed.value, (min(low, value), max(high, value)), False, confirmed.capped_share)


def _is_gaussian(
    seen: _ChiSquareBound, cap: float, correlations: Tensor, mi: Information, random: Random, tolerance: float = 0.06
) -> bool:
    """Would a Gaussian with the same mi, and the same shape of spectrum as the fitted one, confirm as much?

    The two agree if the logs of their 1 + chi2 are within their noise, plus the share ``tolerance``.
    """
    nats = -0.5 * torch.log1p(-correlations.square())
    # Under 0.2 nats the cap hides nothing of a Gaussian. With under 30% of the mi, the fitted one is not the story.
    if mi.bound < 0.2 or nats.sum() < 0.3 * mi.bound:
        return False
    stretched = (-torch.expm1(-2 * nats * mi.bound / nats.sum())).sqrt()
    expected = _bound_of_a_gaussian(stretched, cap, mi, Random(random.seed()))
    if math.log1p(expected.value) > 0.95 * 2 * mi.bound:  # The cap hides too little to need the closed form.
        return False
    gap = abs(math.log1p(seen.value) - math.log1p(expected.value))
    noise = math.hypot(seen.margin / (1 + seen.value), expected.margin / (1 + expected.value))
    return gap < noise + tolerance * math.log1p(expected.value)


def _bound_of_a_gaussian(
    correlations: Tensor, cap: float, mi: Information, random: Random, rows: int = 15_000
) -> _ChiSquareBound:
    """What the true ratio confirms under this cap, on simulated rows with these canonical correlations."""
    u = random.normal(rows, len(correlations))
    v = correlations * u + (1 - correlations.square()).sqrt() * random.normal(*u.shape)
    critic = Product(*LowRankGaussian(u, v, correlations).factors())
    ensemble = Ensemble([BaseModel.by_fold("true ratio", lambda fold: critic)], [1.0])
    folds = make_folds(rows, random, count=FOLD_COUNT)
    return _chi_square_bounds(ensemble, Ensemble(), folds, folds.test_blocks(mi.block), mi.bound, [cap])[0]


def _chi_square_bounds(
    whole: Ensemble, given: Ensemble, folds: Folds, blocks: Tensor, mi: float, caps: Sequence[float]
) -> list[_ChiSquareBound]:
    """One for each cap. Given z, a row meets the others' y in proportion to the ratio that z alone gives them."""
    if not whole.models:
        return [_ChiSquareBound(0.0, 0.0, 0.0) for _ in caps]
    # A row's ratios are normalised within its block, if that is likely to hold 30 values of y that suit the row.
    has_neighbours = mi < math.log(blocks.shape[-1] / 30)
    parts: list[list[Tensor]] = [[] for _ in caps]
    for scores, base in zip(whole.scores(folds, blocks), given.scores(folds, blocks), strict=True):
        weights = log_softmax(base).exp_().fill_diagonal_(0)
        weights /= weights.sum(1, keepdim=True)
        log_ratios = scores - base
        if has_neighbours:
            ratios = _normalised(log_ratios, weights)
        else:
            ratios = (log_ratios - real_pairs(log_ratios).mean() + mi).clamp_(-MAX_SCORE, MAX_SCORE).exp_()
        for cap, own in zip(caps, parts, strict=True):
            own.append(_moments(ratios.clamp(_MIN_RATIO, cap), weights))
    pairs = blocks.numel() * blocks.shape[-1]
    moments = [torch.cat(own, 1).double() for own in parts]
    return [_chi_square_bound(own, folds.groups_of(blocks), cap, pairs) for cap, own in zip(caps, moments, strict=True)]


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


def _chi_square_bound(moments: Tensor, groups: Tensor | None, cap: float, pairs: int) -> _ChiSquareBound:
    real, mean, square, as_y = moments
    # One real pair counts among the unpaired ones, so that no more is confirmed than so many pairs can show.
    variances = square - mean.square() + real.square().mean() / pairs
    scale = max(0.0, float((real - mean).mean() / variances.mean().clamp(min=_MIN_VARIANCE)))
    terms = 2 * scale * (real - mean) - scale**2 * (variances + as_y - as_y.mean())
    capped_share = float(real[real.float() >= cap].sum() / real.sum())
    return _ChiSquareBound(float(terms.mean()), margin_of_mean(terms, groups), capped_share)
