"""Ridge regressions with a free mean in each stratum, and the choice of their penalties by marginal likelihood."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# The priors need be right only within a factor of two or so, which takes few steps.
_EVIDENCE_STEPS = 6
# A block of terms that takes fewer degrees of freedom than this is out of the model.
_LEAST_FREEDOM = 0.1
# Signal over noise, for one term. The cap keeps the equations solvable when there is no noise.
_MOST_PRIOR = 1e6
# The weight of a direction that is taken out whole.
UNPENALISED = 1e9
# A direction with less weight than this is shrunk to nothing.
_LEAST_WEIGHT = 1e-2
# A residual that keeps less of its error than this is next to zero anyway, and is widened no further.
LEAST_RESIDUAL_SHARE = 0.05
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Strata:
    """The rows' strata, as ``codes`` (rows,) from 0, and the ``sizes`` of those strata."""

    codes: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, labels: Tensor) -> "Strata":
        _, codes, sizes = labels.unique(return_inverse=True, return_counts=True)
        return cls(codes, sizes)

    @property
    def free_rows(self) -> int:
        return len(self.codes) - len(self.sizes)

    def means(self, values: Tensor, prior_rows: float = 0.0) -> Tensor:
        """Each row's stratum mean of (rows, k), as if every stratum had ``prior_rows`` more rows of zeros."""
        if len(self.sizes) == 1:
            return (values.sum(0) / (len(values) + prior_rows)).expand_as(values)
        sums = values.new_zeros(len(self.sizes), values.shape[1]).index_add_(0, self.codes, values)
        return (sums / (self.sizes[:, None] + prior_rows))[self.codes]

    def centred(self, values: Tensor) -> Tensor:
        return values - self.means(values)

    def centred_blocks(self, blocks: list[Tensor]) -> list[Tensor]:
        """Without those that the strata hold already."""
        centred = (self.centred(block) for block in blocks if block.shape[1])
        return [block for block in centred if block.abs().max() > _ROUNDING]


@dataclass(frozen=True)
class Smoother:
    """The hat matrix U diag(λ / (1 + λ)) Uᵀ, beside the strata's means.

    Attributes:
        axes: U, (rows, rank), orthonormal and centred in each stratum.
        weights: λ, (rank,), ascending: the prior variance of the signal along each axis, in units of the noise.
    """

    strata: Strata
    axes: Tensor
    weights: Tensor

    @classmethod
    def of(cls, strata: Strata, terms: Tensor) -> "Smoother":
        """From centred terms (rows, k) whose coefficients are standard normal a priori."""
        weights, rotation = torch.linalg.eigh(terms.T @ terms)
        kept = weights > _LEAST_WEIGHT
        return cls(strata, terms @ (rotation[:, kept] / weights[kept].sqrt()), weights[kept])

    @classmethod
    def of_blocks(cls, strata: Strata, blocks: list[Tensor]) -> "Smoother":
        """The same from blocks of terms, of which there may be none."""
        nothing = torch.zeros(len(strata.codes), 1, dtype=torch.float64, device=strata.codes.device)
        return cls.of(strata, torch.cat([nothing, *blocks], 1))

    @property
    def terms(self) -> Tensor:
        return self.axes * self.weights.sqrt()

    def on(self, rows: Tensor) -> "Smoother":
        """The same model for some of the rows."""
        strata = Strata.of(self.strata.codes[rows])
        return Smoother.of(strata, strata.centred(self.terms[rows]))

    def curve(self, values: Tensor) -> Tensor:
        """The fit of (rows, k) without the strata's means."""
        shrinkage = self.weights / (1 + self.weights)
        return self.axes @ (shrinkage[:, None] * (self.axes.T @ values))

    def fitted(self, values: Tensor) -> Tensor:
        return self.strata.means(values) + self.curve(values)

    @cached_property
    def leverage(self) -> Tensor:
        """The diagonal of the hat matrix, (rows,)."""
        shrinkage = self.weights / (1 + self.weights)
        return 1 / self.strata.sizes[self.strata.codes].double() + self.axes.square() @ shrinkage

    @property
    def residual_share(self) -> Tensor:
        """The share of each row's error variance that stays in its residual, (rows,)."""
        return (1 - self.leverage).clamp(min=LEAST_RESIDUAL_SHARE)


def weighted_terms(blocks: list[Tensor], targets: Tensor, free_rows: int) -> list[Tensor]:
    """The blocks that help to predict the targets, each scaled by the prior deviation of its coefficients.

    Each block has one prior variance, in units of a target's noise and shared by the targets. MacKay's (1992)
    fixed-point steps raise the marginal likelihood: variance = Σ coefficient² / the block's degrees of freedom.

    Args:
        blocks: Centred terms, each (rows, any).
        targets: (rows, k), centred.
        free_rows: The rows, less the means that were taken out.
    """
    design = torch.cat(blocks, 1)
    widths = torch.tensor([block.shape[1] for block in blocks], device=design.device)
    owner = torch.repeat_interleave(widths)
    gram = design.T @ design
    moments = design.T @ targets
    totals = targets.square().sum(0)
    priors = design.new_ones(len(blocks))
    for _ in range(_EVIDENCE_STEPS):
        live = (priors[owner] > 0).nonzero()[:, 0]
        scale = priors[owner[live]].sqrt()[:, None]
        precision = gram.index_select(0, live).index_select(1, live).mul_(scale).mul_(scale.T)
        precision.diagonal().add_(1)
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(precision))
        coefficients = covariance @ (scale * moments[live])
        penalised_error = totals - (coefficients * scale * moments[live]).sum(0)
        noise = torch.maximum(penalised_error, totals / _MOST_PRIOR**2) / free_rows
        signal = (coefficients.square() / noise).nan_to_num().mean(1)
        freedom = torch.zeros_like(priors).index_add_(0, owner[live], 1 - covariance.diagonal())
        growth = torch.zeros_like(priors).index_add_(0, owner[live], signal) / freedom
        is_fading = (freedom < _LEAST_FREEDOM) & ~(growth > 1)
        priors = (priors * growth).nan_to_num().clamp(max=_MOST_PRIOR).masked_fill(is_fading, 0)
    return [block * prior**0.5 for block, prior in zip(blocks, priors.tolist(), strict=True) if prior > 0]
