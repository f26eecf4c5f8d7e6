"""∫∫ p(x | y) p(y | x) dx dy (CHI2 Eq. 3): its integrand, and the cases that are sums over levels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.estimators.strata import combine, stratum_weights


@dataclass(frozen=True)
class Integral:
    """A value with the half-width of its 95% interval."""

    value: float
    margin: float
    details: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()

    def as_chi2(self) -> Estimate:
        value = self.value - 1
        interval = (value - self.margin, value + self.margin)
        return Estimate(value, "chi2", interval, details=dict(self.details)).doubted(*self.doubts)


Band = tuple[float, float]

# Integrates a pair of continuous conditionals. Given a band (a, b) of the ratio r, it returns
# E_product[(min(r, b) − a)₊²] instead: the part of the integral that a sample cannot check.
Integrator = Callable[[Conditionals, Random, Band | None], Integral]


def log_integrand(model: Conditionals, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """log p(x | y, z) and log p(y | x, z). Outside the support both are −∞."""
    backward = model.x_given_y.log_prob(x, torch.cat([y, z], 1))
    forward = model.y_given_x.log_prob(y, torch.cat([x, z], 1))
    outside = backward.isneginf() | forward.isneginf()
    return backward.masked_fill(outside, -math.inf), forward.masked_fill(outside, -math.inf)


def within_band(log_ratio: Tensor, band: Band) -> Tensor:
    """The factor ((min(r, b) − a)₊ / r)², which restricts the integrand to the band (a, b)."""
    kept = (math.log(band[1]) - log_ratio).clamp(max=0).exp() - band[0] * (-log_ratio).exp()
    return kept.clamp(min=0).square().nan_to_num(0.0)


def known_chi2(model: Conditionals, integrate: Integrator, draws: int, weighting: str, random: Random) -> Estimate:
    """Dispatch on which of x, y and z are discrete."""
    if model.z_marginal is not None and model.z_marginal.levels:
        levels = random.place(torch.arange(model.z_marginal.levels, device=random.device))[:, None]
        shares = model.z_marginal.log_prob(levels, levels[:, :0]).exp().tolist()
        present = [level for level, share in enumerate(shares) if share > 0]
        parts = [known_chi2(model.at_level(level), integrate, draws, weighting, random) for level in present]
        return combine(parts, stratum_weights([shares[level] for level in present], weighting))
    if model.y_given_x.levels or model.x_given_y.levels:
        return _sum_over_levels(model if model.y_given_x.levels else model.swapped(), draws, random).as_chi2()
    return integrate(model, random, None).as_chi2()


def _sum_over_levels(model: Conditionals, draws: int, random: Random) -> Integral:
    """A discrete y: CHI2 Eqs. 13 and 14 if x is discrete too, otherwise Eqs. 16 and 17."""
    y_levels, x_levels = model.y_given_x.levels, model.x_given_y.levels
    assert y_levels is not None
    exact = x_levels is not None and model.z_marginal is None
    z = model.sample_z(1 if exact else max(2, draws // y_levels), random)
    totals = z.new_zeros(len(z))
    for level in range(y_levels):
        y = z.new_full((len(z), 1), level)
        possible = model.y_marginal.log_prob(y, z) > -math.inf
        if x_levels is None:
            x = model.x_given_y.sample(torch.cat([y, z], 1), random)
            totals += model.y_given_x.log_prob(y, torch.cat([x, z], 1)).exp().where(possible, 0)
        else:
            x = torch.arange(x_levels, dtype=z.dtype, device=z.device).repeat_interleave(len(z))[:, None]
            backward, forward = log_integrand(model, x, y.repeat(x_levels, 1), z.repeat(x_levels, 1))
            totals += (backward + forward).exp().view(x_levels, -1).sum(0).where(possible, 0)
    noise = 0.0 if exact else Z_95 * float(totals.std()) / math.sqrt(len(z))
    return Integral(float(totals.mean()), noise + rounding(float(totals.mean()), random))


def rounding(value: float, random: Random) -> float:
    """The least margin that the working precision allows."""
    return 64 * torch.finfo(random.dtype).eps * abs(value)
