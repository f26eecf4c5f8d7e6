"""A trained critic's bounds on given rows, as it is and tamed.

A row unlike any that it trained on can get a score in the thousands, and decide the mean alone. A tamed critic is a
critic too, so every bound still holds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.neural.bounds import Bound
from depbench.estimators.neural.critics import Critic

# Taming is tried once a real pair scores this far below its x's best partner, or the bound is negative.
_WILD_SHORTFALL = 15.0
# A tamer critic is taken only if it gains so many nats, so that chance does not choose.
_LEAST_GAIN = 0.01


class Taming(NamedTuple):
    """Scores are multiplied by ``scale``, normalised over each x's partners, and held above ``floor``."""

    scale: float
    floor: float

    def __call__(self, scores: Tensor) -> Tensor:
        return _log_ratios(self.scale * scores).clamp_(min=self.floor)


_TAMINGS = (Taming(1.0, -5.0), Taming(1.0, -2.0), Taming(0.3, -2.0))


class Scored(NamedTuple):
    """One copy of a critic, with the inputs of the rows that it is to score."""

    critic: Critic
    weights: Tensor
    x: Tensor
    y: Tensor


def bound_terms(kinds: Sequence[Bound], part: Scored, taming: Taming | None = None) -> tuple[Tensor, bool]:
    """Each bound's term for each row, shape (bounds, rows), and whether any row's score was wild."""
    terms = []
    is_wild = False
    blocks = math.ceil(len(part.x) / part.critic.block_rows)
    for x, y in zip(part.x.tensor_split(blocks), part.y.tensor_split(blocks), strict=True):
        scores = part.critic.scores(part.weights[None], x[None], y[None])[0]
        is_wild |= bool((scores.amax(1) - scores.diagonal()).max() > _WILD_SHORTFALL)
        if taming is not None:
            scores = taming(scores)
        terms.append(torch.stack([kind.terms(scores) for kind in kinds]))
    return torch.cat(terms, 1).double(), is_wild


def held_out_terms(kinds: Sequence[Bound], parts: Sequence[Scored]) -> tuple[Tensor, Taming | None]:
    """The terms of all parts in turn, under the taming that is best for the last of the bounds, a lower one."""
    plain = [bound_terms(kinds, part) for part in parts]
    best = torch.cat([terms for terms, _ in plain], 1)
    chosen = None
    if best[-1].mean() > -_LEAST_GAIN and not any(is_wild for _, is_wild in plain):
        return best, chosen
    for taming in _TAMINGS:
        terms = torch.cat([bound_terms(kinds, part, taming)[0] for part in parts], 1)
        if not terms[-1].mean() < best[-1].mean() + _LEAST_GAIN:
            best = terms
            chosen = taming
    return best, chosen


def _log_ratios(scores: Tensor) -> Tensor:
    return scores.log_softmax(-1) + math.log(scores.shape[-1])
