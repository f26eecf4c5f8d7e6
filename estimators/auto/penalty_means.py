"""What ``penalty("auto")`` adds in a wide representation: it removes a lasting difference of the means, as LEACE does.

The other terms fail at that on real embeddings, for three reasons:

- The difference lies along principal components that have many times the mean variance. Removing it costs a squared
  error so much more than in a narrow representation that the multipliers would need thousands of steps.
- Whitening undoes any invertible linear map. So a linear encoder gains nothing by shrinking the direction that holds s,
  until that direction is gone altogether.
- A network learns the labels of a few thousand rows by heart. It then equalises their means, and not those of new rows.

So the differences δ = Cov(b(s), y) are summed over batches, in the representation's own axes. Once a sum λ has outgrown
both its noise and what the other terms need for their work, the *projection* sets in, with the value

    rate · (‖λ‖ − threshold) · sd(⟨λ / ‖λ‖, y⟩) + gain · ⟨recent white δ, white δ⟩.

The first term is the most that ⟨λ, δ⟩ could be under any labels, so its gradient has no labels to learn. As with a
lasso, its minimum is at exactly 0, where the direction is projected out. If that leaves a difference, the sum turns
towards it. The second term holds the means together in the thin directions, where the sum is slow.

An encoder that is given s can move the groups together at less cost, and if it does so in time, nothing sets in.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.auto.penalty_features import Contrasts, inner
from depbench.estimators.penalties.strata import Strata

RATE = 0.01
GAIN = 1.0
# Of ‖λ‖, in mean standard deviations of a column. At the documented weight, the other terms have removed a difference
# of ordinary size by then. The projection is fully on ``_RAMP`` further.
ONSET = 80.0
_RAMP = 20.0
_DECAY = 1e-4  # Of the sum, in a step. Making up for it takes a lasting difference, so it is slow.
_RECENT_RATE = 0.1


class Means(NamedTuple):
    """Views of the state's ``means``, each (..., contrasts, d).

    Attributes:
        total: λ, the sum of δ.
        noise: The sampling variance of each of its entries.
        recent: A running mean of the white representation's δ.
    """

    total: Tensor
    noise: Tensor
    recent: Tensor

    @classmethod
    def of(cls, means: Tensor, strata: Strata) -> "Means":
        """Of a continuous s, only each column's first contrast counts. Every other would cost one more direction."""
        count = strata.s.shape[-1] if strata.s.is_floating_point() else None
        return cls(*means[..., :count, :].unbind(-3))

    def value(
        self, white: Tensor, strata: Strata, contrasts: Contrasts, margin: float = 1.5, smoothing: float = 0.03
    ) -> tuple[Tensor, Tensor]:
        """The projection's value, and how far it has set in, from 0 to 1. Both are (..., 1, 1).

        Args:
            margin: The threshold allows for so many times the sum's variance by chance.
            smoothing: The standard deviation is rounded off below this, so that its gradient vanishes at the minimum.
        """
        lengths = torch.linalg.vector_norm(self.total, dim=-1, keepdim=True)
        thresholds = (ONSET**2 + margin * self.noise.sum(-1, keepdim=True)).sqrt()
        excess = (lengths - thresholds).clamp(min=0)
        share_on = (excess.amax(-2, keepdim=True) / _RAMP).clamp(max=1)

        projections = _scaled(strata) @ (self.total / lengths.clamp(min=1)).mT
        spreads = (strata.weights.mean(projections.square()) + smoothing**2).sqrt() - smoothing
        together = inner(GAIN * share_on * self.recent, self._weighted(contrasts) @ white)
        return RATE * spreads @ excess + together, share_on

    def learn(self, white: Tensor, strata: Strata, contrasts: Contrasts, share: float) -> None:
        """Add a batch, which is this ``share`` of an optimiser step."""
        rows = _scaled(strata)
        weighted = self._weighted(contrasts)
        self.total.mul_(1 - share * _DECAY).add_(weighted @ rows, alpha=share)
        self.noise.mul_(1 - 2 * share * _DECAY).add_(weighted.square() @ rows.square(), alpha=share**2)
        self.recent.lerp_(weighted @ white, share * _RECENT_RATE)

    def _weighted(self, contrasts: Contrasts) -> Tensor:
        return contrasts.weighted[..., : self.total.shape[-2], :]


def _scaled(strata: Strata) -> Tensor:
    """The centred representation at a mean variance of 1. The scale has no gradient, or inflating it would pay."""
    centred = strata.weights.centred(strata.code.to(strata.dtype))
    variance = strata.weights.mean(centred.detach().square()).mean(-1, keepdim=True)
    return centred * (variance + torch.finfo(centred.dtype).tiny).rsqrt()
