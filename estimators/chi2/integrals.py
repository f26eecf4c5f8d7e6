"""∫∫ p(x | y) p(y | x) dx dy (CHI2 Eq. 3): its integrand, and the cases that are sums over levels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.conditionals import Conditional, Conditionals
from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.estimators.base import rounding_margin
from depbench.estimators.strata import combine, stratum_weights


@dataclass(frozen=True)
class Integral:
    """A value with the half-width of its 95% interval. A doubt that did not fire is None."""

    value: float
    margin: float
    details: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[Doubt | None, ...] = ()

    def as_chi2(self) -> Estimate:
        value = self.value - 1
        interval = (value - self.margin, value + self.margin)
        return Estimate(value, "chi2", interval, details=dict(self.details)).doubted(*self.doubts)


class Band(NamedTuple):
    """A range of the density ratio r. Its part of the integral is E_product[(min(r, high) − low)₊²]."""

    low: float
    high: float


# Integrates a pair of continuous conditionals: wholly, or only the band that a sample cannot check.
Integrator = Callable[[Conditionals, Random, Band | None], Integral]


def log_integrand(model: Conditionals, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """log p(x | y, z) and log p(y | x, z). Outside the support both are −∞."""
    backward = model.x_given_y.log_prob(x, torch.cat([y, z], 1))
    forward = model.y_given_x.log_prob(y, torch.cat([x, z], 1))
    outside = backward.isneginf() | forward.isneginf()
    return backward.masked_fill(outside, -math.inf), forward.masked_fill(outside, -math.inf)


def within_band(log_ratio: Tensor, band: Band | None) -> Tensor | float:
    """The factor ((min(r, high) − low)₊ / r)², which restricts the integrand to the band; 1 without one."""
    if band is None:
        return 1.0
    capped = (math.log(band.high) - log_ratio).clamp(max=0).exp()
    kept = capped - band.low * (-log_ratio).exp()
    return kept.clamp(min=0).square().nan_to_num(0.0)


def known_chi2(model: Conditionals, integrate: Integrator, draws: int, weighting: str, random: Random) -> Estimate:
    """Average over a discrete z, sum over a discrete variable, and integrate the rest."""
    if model.z_marginal is not None and model.z_marginal.levels:
        shares = _level_shares(model.z_marginal, model.z_marginal.levels, random)
        parts = [known_chi2(model.at_level(level), integrate, draws, weighting, random) for level in shares]
        return combine(parts, stratum_weights(list(shares.values()), weighting))
    if model.y_given_x.levels:
        return _sum_over_levels(model, model.y_given_x.levels, draws, random).as_chi2()
    if model.x_given_y.levels:
        return _sum_over_levels(model.swapped(), model.x_given_y.levels, draws, random).as_chi2()
    return integrate(model, random, None).as_chi2()


def _level_shares(marginal: Conditional, count: int, random: Random) -> dict[int, float]:
    """The probability of each level that has any."""
    levels = random.place(torch.arange(count, device=random.device))[:, None]
    shares = marginal.log_prob(levels, levels[:, :0]).exp().tolist()
    return {level: share for level, share in enumerate(shares) if share > 0}


def _sum_over_levels(model: Conditionals, y_levels: int, draws: int, random: Random) -> Integral:
    """A discrete y. With a discrete x and no z, nothing is drawn, and the sum is exact."""
    is_exact = model.x_given_y.levels is not None and model.z_marginal is None
    z = model.sample_z(1 if is_exact else max(2, draws // y_levels), random)
    totals = z.new_zeros(len(z))
    for level in range(y_levels):
        y = z.new_full((len(z), 1), level)
        possible = model.y_marginal.log_prob(y, z) > -math.inf
        totals += _over_x(model, y, z, random).where(possible, 0)

    value = float(totals.mean())
    noise = 0.0 if is_exact else Z_95 * float(totals.std()) / math.sqrt(len(z))
    return Integral(value, noise + rounding_margin(value, random.dtype))


def _over_x(model: Conditionals, y: Tensor, z: Tensor, random: Random) -> Tensor:
    """E_{x | y, z} p(y | x, z): a sum for a discrete x (CHI2 Eqs. 13, 14), otherwise one draw (Eqs. 16, 17)."""
    levels = model.x_given_y.levels
    if levels is None:
        x = model.x_given_y.sample(torch.cat([y, z], 1), random)
        return model.y_given_x.log_prob(y, torch.cat([x, z], 1)).exp()
    x = torch.arange(levels, dtype=z.dtype, device=z.device).repeat_interleave(len(z))[:, None]
    backward, forward = log_integrand(model, x, y.repeat(levels, 1), z.repeat(levels, 1))
    return (backward + forward).exp().view(levels, -1).sum(0)
