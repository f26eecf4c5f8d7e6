"""Mutual information from pooled models: a lower bound on held-out rows, and what fitting took from it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.results import Z_95
from depbench.estimators.models.ratios.critics import Folds, Pool, contrast, log_chances, on_the_cpu, real_pairs
from depbench.estimators.models.ratios.fitting import RatioFit

# Each row is set against a block of others. The larger is for a bound within so many nats of the smaller's ceiling.
_BLOCK = 420
_LARGE_BLOCK = 1250
_NEAR_CEILING = 4.0
# In-sample and held-out bounds are compared on so many rows.
_COMPARED_ROWS = 5040
# Ratios are capped where one pair would be this share of the sum over all pairs.
_LARGEST_PAIR_SHARE = 1 / 30
_MIN_EXPONENT = -40.0
# A regular model loses half of its optimism on new rows (Takeuchi 1976). One that learns rows by heart loses less, so
# less is given back, and never more than this share of the bound.
_SHARE_GIVEN_BACK = 1 / 3
_MOST_GIVEN_BACK = 0.15
# Over the rows: how far a dependence too weak for any model to learn may lie above 0.
_UNSEEN = 10.0


class Information(NamedTuple):
    """In nats.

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


class _Bound(NamedTuple):
    """``terms`` has one for each held-out row, and their mean is the bound. It cannot exceed ``ceiling``.

    ``shortfall`` is what it would gain on endless blocks, to first order.
    """

    terms: Tensor
    ceiling: float
    shortfall: float = 0.0

    @property
    def value(self) -> float:
        return float(self.terms.mean())


@on_the_cpu()
def mutual_information(fit: RatioFit) -> Information:
    size = _block_size(fit.whole, fit.folds)
    blocks = fit.folds.blocks(size)
    whole = _held_out_bound(fit.whole, blocks)
    given = _held_out_bound(fit.given, blocks)
    terms = whole.terms - given.terms
    rows = len(terms)
    # The pool's weights were fitted on the held-out rows, and each gains about this by chance (Akaike 1974).
    bound = float(terms.mean()) - len(fit.whole.members) / rows
    optimism = _optimism(fit.whole, fit.folds, size)
    optimism_given = _optimism(fit.given, fit.folds, size)

    given_back = _SHARE_GIVEN_BACK * max(0.0, optimism - optimism_given) + max(0.0, whole.shortfall - given.shortfall)
    value = bound + min(given_back, _MOST_GIVEN_BACK * max(0.0, bound))
    noise = Z_95 * float(terms.std()) / math.sqrt(rows)
    # What the model of z alone misses, the difference gains.
    low = bound - noise - optimism_given / 2
    high = bound + noise + whole.shortfall + max(optimism / 2, _UNSEEN / rows)
    return Information(value, bound, (low, high), optimism, whole.ceiling - whole.value, size)


def _block_size(pool: Pool, folds: Folds) -> int:
    scores = next(pool.scores(folds.blocks(_BLOCK)))
    return _LARGE_BLOCK if contrast(scores) > math.log(_BLOCK) - _NEAR_CEILING else _BLOCK


def _held_out_bound(pool: Pool, blocks: Tensor) -> _Bound:
    """InfoNCE, or near its ceiling Donsker and Varadhan's bound over all pairs, if that is higher."""
    size = blocks.shape[-1]
    if not pool.members:
        return _Bound(torch.zeros(blocks.numel(), dtype=torch.float64), math.log(size))
    cap = math.log(_LARGEST_PAIR_SHARE * blocks.numel() * size)
    by_row = []
    guessed = []
    reals = []
    ratios = []
    for scores in pool.scores(blocks):
        chances = log_chances(scores)
        # The last part sums to 0. It is what a row adds to the noise as the other rows' y.
        by_row.append(real_pairs(chances) + math.log(size) - (chances.exp().sum(0) - 1))
        guessed.append(real_pairs(chances).exp())
        capped = scores.clamp_(_MIN_EXPONENT, cap)
        reals.append(real_pairs(capped).clone())
        unpaired = capped.exp_().fill_diagonal_(0)
        ratios.append((unpaired.sum(0) + unpaired.sum(1)) / (2 * (size - 1)))
    shortfall = max(0.0, float(torch.cat(guessed).mean()) - 1 / size) / 2
    contrastive = _Bound(torch.cat(by_row).double(), math.log(size), shortfall)
    if contrastive.value < contrastive.ceiling - _NEAR_CEILING or size < _BLOCK / 2:
        return contrastive
    shares = torch.cat(ratios).double()
    terms = torch.cat(reals).double() - shares.mean().log() - 2 * (shares / shares.mean() - 1)
    return max(contrastive, _Bound(terms, cap), key=lambda bound: bound.value)


def _optimism(pool: Pool, folds: Folds, size: int) -> float:
    if not pool.members:
        return 0.0
    seen = [contrast(scores) for scores in pool.scores(folds.seen_blocks(size, _COMPARED_ROWS))]
    unseen = [contrast(scores) for scores in pool.scores(folds.blocks(size, _COMPARED_ROWS))]
    return max(0.0, (sum(seen) - sum(unseen)) / len(seen))
