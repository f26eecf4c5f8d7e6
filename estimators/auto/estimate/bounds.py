"""From the fitted ensembles to mutual information, with its interval.

The bound
    It starts from the held-out InfoNCE bound. That cannot exceed the log of the block size, so near this ceiling
    Donsker and Varadhan's bound, E_joint T − log E_product exp T, takes over.

The value
    A held-out bound is low by what the models have yet to learn. Two measurements say how much that is:

    - the *rise* of the learning curve: what the bound gains as the training rows grow from a third to all. If the error
      falls as rows^−α, then rise / (3^α − 1) of it is left: half the rise for a parametric model, and all of it at
      α = 0.63;
    - the *optimism*: how much better the models score their own rows. A parametric model has half of it left to gain
      (Takeuchi 1976), and one that is held back by a prior or by early stopping has more.

    Each can be far too high: the first if a model has only just found its pattern, the second if it memorises rows. So
    the value adds the lesser.

The interval
    The lower end is the bound less its sampling noise. The upper end adds to the value three separate errors, in
    squares: that noise, a learning curve that flattens more slowly, and what no model can express.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.progress import steps
from depbench.core.results import Z_95
from depbench.estimators.auto.estimate.ensemble import (
    MAX_SCORE,
    Ensemble,
    RatioFit,
    fit_ensemble,
    infonce,
    log_softmax,
    real_pairs,
)
from depbench.estimators.groups import margin_of_mean, variance_inflation
from depbench.estimators.models.validation import Folds

# Each row is set against a block of others. The larger is for a bound within so many nats of the smaller's ceiling.
_BLOCK = 420
_LARGE_BLOCK = 1250
_NEAR_CEILING = 4.0
# So many held-out rows measure the rise and the optimism well enough.
_CHECKED_ROWS = 5040

# What is left to learn, as a share of the optimism.
_OPTIMISM_SHARE = 0.75
# The upper end allows for so many more rises, which with the value's one is α = 0.3.
_MORE_RISES = 1.5
# A rise of over so many times the optimism holds a jump, where a model found its pattern. That will not come again.
_MAX_STEADY_RISE = 2.0
# And for this share of the bound, which is about the most that the models missed on any development task whose
# learning curve was flat.
_INEXPRESSIBLE_SHARE = 0.15
# A dependence of this many nats in all rows, and half a nat more for each column, is too weak for any model to learn.
_UNLEARNABLE = 10


class Information(NamedTuple):
    """Mutual information, in nats.

    Attributes:
        value: ``bound``, with ``shortfall`` and the bias of a finite block.
        bound: The held-out bound. Given z, the difference of two.
        interval: A 95% interval.
        shortfall: What the models are expected to learn from more rows.
        allowance: How much more than that they may have missed.
        rise: What the bound gained from a third of the training rows to all.
        optimism: How much better the models score their own rows.
        headroom: How far the bound is below the most that these rows could show.
        block: How many rows were set against each other.
    """

    value: float
    bound: float
    interval: tuple[float, float]
    shortfall: float
    allowance: float
    rise: float
    optimism: float
    headroom: float
    block: int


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
    folds = fit.folds
    size = _block_size(fit.whole, folds)
    blocks = folds.test_blocks(size)
    groups = folds.groups_of(blocks)
    whole = _information_bound(fit.whole, folds, blocks)
    given = _information_bound(fit.given, folds, blocks)
    terms = whole.terms - given.terms
    # The ensemble's weights were fitted on the held-out rows, and each gains about this by chance (Akaike 1974).
    bound = float(terms.mean()) - len(fit.whole.models) * variance_inflation(terms, groups) / len(terms)

    rise = _rise(fit.whole, folds, size)
    rise_given = _rise(fit.given, folds, size)
    optimism = _optimism(fit.whole, folds, size)
    optimism_given = _optimism(fit.given, folds, size)
    shortfall = max(0.0, min(rise - rise_given, _OPTIMISM_SHARE * (optimism - optimism_given)))
    value = bound + shortfall + max(0.0, whole.block_bias - given.block_bias)

    noise = math.hypot(margin_of_mean(terms, groups), pairing_noise(math.expm1(max(0.0, bound)), blocks))
    unlearnable = (_UNLEARNABLE + fit.width / 2) / fit.effective_rows
    steady_rise = min(rise, _MAX_STEADY_RISE * optimism)
    allowance = math.hypot(max(_MORE_RISES * steady_rise, unlearnable), _INEXPRESSIBLE_SHARE * bound)
    excess = max(rise_given, optimism_given / 2)  # What the model of z alone misses, the difference gains.
    interval = (bound - math.hypot(noise, excess), value + math.hypot(noise, allowance))
    return Information(value, bound, interval, shortfall, allowance, rise, optimism, whole.ceiling - whole.value, size)


def pairing_noise(chi2: float, blocks: Tensor) -> float:
    """The relative half-width of a mean ratio over the unpaired rows of these blocks, for a ratio with this variance.

    It is all the noise there is where each row tells its class for sure, since then every row's term is the same.
    """
    return Z_95 * math.sqrt(2 * chi2 / (blocks.numel() * blocks.shape[-1]))


def _block_size(ensemble: Ensemble, folds: Folds) -> int:
    scores = next(ensemble.scores(folds, folds.test_blocks(_BLOCK)))
    return _LARGE_BLOCK if infonce(scores) > math.log(_BLOCK) - _NEAR_CEILING else _BLOCK


def _information_bound(
    ensemble: Ensemble, folds: Folds, blocks: Tensor, max_pair_share: float = 1 / 30, min_block: int = 64
) -> _InformationBound:
    """InfoNCE, or near its ceiling Donsker and Varadhan's bound, if that is higher.

    The latter's ratios are capped where one pair would be ``max_pair_share`` of the sum over all pairs.
    """
    size = blocks.shape[-1]
    if not ensemble.models:
        return _InformationBound(torch.zeros(blocks.numel(), dtype=torch.float64), math.log(size))
    cap = math.log(max_pair_share * blocks.numel() * size)
    # Filled in place. Small results, kept between the large matrices, would fragment the heap by a gigabyte.
    results = torch.empty(4, blocks[..., 0].numel(), size, dtype=torch.float32)
    infonces, hits, reals, unpaired_means = results
    for block, scores in enumerate(steps(ensemble.scores(folds, blocks), "scoring", total=len(hits))):
        log_probabilities = log_softmax(scores)
        # This sums to 0. It is what a row adds to the noise as the other rows' y.
        as_negative = log_probabilities.exp().sum(0) - 1
        infonces[block] = real_pairs(log_probabilities) + math.log(size) - as_negative
        hits[block] = real_pairs(log_probabilities).exp()
        capped = scores.clamp_(-MAX_SCORE, cap)
        reals[block] = real_pairs(capped)
        unpaired = capped.exp_().fill_diagonal_(0)
        unpaired_means[block] = (unpaired.sum(0) + unpaired.sum(1)) / (2 * max(1, size - 1))

    block_bias = max(0.0, float(hits.mean()) - 1 / size) / 2
    contrastive = _InformationBound(infonces.flatten().double(), math.log(size), block_bias)
    if contrastive.value < contrastive.ceiling - _NEAR_CEILING or size < min_block:
        return contrastive
    ratios = unpaired_means.flatten().double()
    terms = reals.flatten().double() - ratios.mean().log() - 2 * (ratios / ratios.mean() - 1)
    return max(contrastive, _InformationBound(terms, cap), key=lambda bound: bound.value)


def _rise(ensemble: Ensemble, folds: Folds, size: int) -> float:
    """The models and their weights are fitted again on a third of the rows, and scored on the same held-out ones."""
    folds = folds.for_selection(enough_rows=2000)
    thinned = folds.thinned(1 / 3)
    refitted, _ = fit_ensemble(ensemble.models, thinned, stage="tracing the learning curve")
    blocks = folds.test_blocks(size, _CHECKED_ROWS)
    rise = _information_bound(ensemble, folds, blocks).value - _information_bound(refitted, thinned, blocks).value
    return max(0.0, rise)


def _optimism(ensemble: Ensemble, folds: Folds, size: int) -> float:
    if not ensemble.models:
        return 0.0
    seen = [infonce(scores) for scores in ensemble.scores(folds, folds.seen_blocks(size, _CHECKED_ROWS))]
    unseen = [infonce(scores) for scores in ensemble.scores(folds, folds.test_blocks(size, _CHECKED_ROWS))]
    return max(0.0, (sum(seen) - sum(unseen)) / len(seen))
