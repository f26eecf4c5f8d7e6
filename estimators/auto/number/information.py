"""Mutual information from a pool: a lower bound on held-out rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.models.ratios.critics import Folds, Pool, contrast, log_chances, real_pairs

# Each row is set against a block of others. The larger size is for a bound within so many nats of the smaller's ceiling.
_BLOCK = 420
_LARGE_BLOCK = 1250
_NEAR_CEILING = 4.0
# In-sample and held-out bounds are compared on so many rows.
_COMPARED_ROWS = 5040
# Ratios are capped where one pair would be this share of the sum over all pairs.
_LARGEST_PAIR_SHARE = 1 / 30
_MIN_EXPONENT = -40.0


class Bound(NamedTuple):
    """``terms`` has one for each held-out row, and their mean is the bound. It cannot exceed ``ceiling``."""

    terms: Tensor
    ceiling: float

    @property
    def value(self) -> float:
        return float(self.terms.mean())


def block_size(pool: Pool, folds: Folds) -> int:
    scores = next(pool.scores(folds.blocks(_BLOCK)))
    return _LARGE_BLOCK if contrast(scores) > math.log(_BLOCK) - _NEAR_CEILING else _BLOCK


def held_out_bound(pool: Pool, blocks: Tensor) -> Bound:
    """InfoNCE, or near its ceiling Donsker and Varadhan's bound over all pairs, if that is higher."""
    size = blocks.shape[-1]
    cap = math.log(max(size, _LARGEST_PAIR_SHARE * blocks.numel() * (size - 1)))
    by_row = []
    reals = []
    ratios = []
    for scores in pool.scores(blocks):
        chances = log_chances(scores)
        # The last part sums to 0. It is what a row adds to the noise as the other rows' y.
        by_row.append(real_pairs(chances) + math.log(size) - (chances.exp().sum(0) - 1))
        capped = scores.clamp_(_MIN_EXPONENT, cap)
        reals.append(real_pairs(capped).clone())
        unpaired = capped.exp_().fill_diagonal_(0)
        ratios.append((unpaired.sum(0) + unpaired.sum(1)) / (2 * (size - 1)))
    contrastive = Bound(torch.cat(by_row).double(), math.log(size))
    if contrastive.value < contrastive.ceiling - _NEAR_CEILING or size < _BLOCK // 2:
        return contrastive
    shares = torch.cat(ratios).double()
    terms = torch.cat(reals).double() - shares.mean().log() - 2 * (shares / shares.mean() - 1)
    return max(contrastive, Bound(terms, cap), key=lambda bound: bound.value)


def optimism(pool: Pool, folds: Folds, size: int) -> float:
    """How much better the pool scores the rows that it was fitted to. About half of that is what fitting cost it."""
    seen = [contrast(scores) for scores in pool.scores(folds.seen_blocks(size, _COMPARED_ROWS))]
    unseen = [contrast(scores) for scores in pool.scores(folds.blocks(size, _COMPARED_ROWS))]
    return max(0.0, (sum(seen) - sum(unseen)) / len(seen))
