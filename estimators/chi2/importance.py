"""``chi2-mc``'s integral for continuous x and y: importance sampling, by ``log_prob`` and ``sample`` alone.

CHI2 Eq. 7 writes 1 + chi2 as the mean of p(x | y) p(y | x) / q(x, y) over draws from a proposal q. The paper takes
q = p(y) p(x | y) (Eq. 8), whose weights have infinite variance for Gaussians from ρ = ½ on.

The adaptive proposal is fitted to the integrand on pilot draws, by tempered moment matching. It mixes two parts. The
joint part is a Student-t over (z, y, x), which suits a compact integrand. The chain part is the paper's q(y) p(x | y)
with that t's margin as q, which follows any curve that x | y takes.

Either way the weights are then diagnosed, by their effective sample size and the Pareto index of their tail.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy import special, stats
from torch import Tensor
from torch.quasirandom import SobolEngine

from depbench.core.conditionals import Conditionals
from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.base import rounding_margin
from depbench.estimators.chi2.integrals import Band, Integral, log_integrand, within_band

# The threshold is the tail index: above ½ the weights have no finite variance.
HEAVY_WEIGHTS = Doubt(
    "heavy-weights",
    "The importance weights are heavy-tailed (tail index {index:.2f}, above {threshold}): "
    "the estimate is probably too low and its interval too narrow.",
    threshold=0.5,
)
# The threshold is the effective sample size: with fewer draws, no normal interval holds.
FEW_DRAWS = Doubt("few-draws", "The effective sample size is only {size:.0f} of {draws} draws.", threshold=50)
# The threshold is the power to which the pilot's last weights were tempered: 1 for a proposal that fits.
UNSETTLED_PROPOSAL = Doubt(
    "unsettled-proposal",
    "The proposal did not settle on the integrand: the true value may be far larger, or infinite.",
    threshold=0.5,
)

# Independent scramblings of the Sobol points, whose spread gives the interval.
REPLICATES = 8
# The shares of the proposal's joint part from which the pilot chooses. Neither part is ever left out.
_SHARES = (1 / 8, 1 / 2, 7 / 8)
# Draws held in memory at once.
_CHUNK = 2**16

# A Student-t with the fitted covariance as its scale has 4/3 of the variance, and safe tails.
_FREEDOM = 8
# This share of each variance is added, so that weights on few draws still give a positive covariance.
_JITTER = 1e-9
# Uniforms are kept this far from 0 and 1, where the quantiles are infinite.
_EDGE = 1e-12

# A round has enough draws to fit a covariance, and half of them from each part.
_MIN_PILOT_DRAWS = 1024
_PILOT_DRAWS_PER_COLUMN = 128
_PILOT_SHARE = 0.5
# The pilot ends after so many rounds without tempering, or else after the most rounds.
_UNTEMPERED_ROUNDS = 2
_MAX_ROUNDS = 24
# Weights are tempered by this factor at a time until this share of the draws is effective, or the power is spent.
_COOLING = 0.85
_PILOT_EFFICIENCY = 0.2
_MIN_POWER = 1e-4
# Under strong dependence the control's own weights are wild, and it only adds noise. It needs this effective share.
_CONTROL_EFFICIENCY = 0.4

# The shape of the tail is of no concern unless the largest weight is so many times the mean.
_LOPSIDED = 4

# The tail is the largest 3√n weights, at most a fifth of all, and needs a few to be fitted.
_TAIL_PER_ROOT = 3
_MAX_TAIL_DIVISOR = 5
_MIN_TAIL = 5
# A tail that spans less than this share of the largest weight is flat but for rounding.
_FLAT_TAIL = 1e-9
_GRID_POINTS = 60


def marginal_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """CHI2 Eq. 8 with q(y) = p(y), the paper's plain form. For Gaussians, ρ ≥ ½ makes its variance infinite."""
    chunks = [model.log_ratio(*model.sample(size, random)) for size in _chunk_sizes(draws)]
    log_weights = torch.cat(chunks).double()
    terms = log_weights.exp() * within_band(log_weights, band)

    value = float(terms.mean())
    margin = Z_95 * float(terms.std()) / math.sqrt(draws) + rounding_margin(value, random.dtype)
    details, doubts = diagnose(log_weights)
    return Integral(value, margin, details | {"pilot_draws": 0}, doubts)


def adaptive_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """Eq. 7 with a proposal fitted to the integrand on pilot draws, then ``draws`` fresh ones."""
    pilot = run_pilot(model, random)
    share = min(_SHARES, key=pilot.last.log_second_moment)
    # The control variate follows the whole integrand, not a band of it.
    slope = pilot.last.control_slope() if band is None else 0.0

    means = []
    log_weights = []
    for replicate in range(REPLICATES):
        size = len(range(replicate, draws, REPLICATES))
        total = 0.0
        for uniforms in _sobol_chunks(size, len(pilot.proposal.mean) + 1, random.seed()):
            batch = draw(model, pilot.proposal, uniforms, share, random)
            terms = batch.log_weights.exp() * within_band(batch.log_ratio, band)
            total += float((terms - slope * (batch.control() - 1)).sum())
            log_weights.append(batch.log_weights)
        means.append(total / size)

    value, margin = _mean_and_margin(means)
    details, doubts = diagnose(torch.cat(log_weights))
    return Integral(
        value,
        margin + rounding_margin(value, random.dtype),
        details | {"pilot_draws": pilot.total_draws},
        (*doubts, UNSETTLED_PROPOSAL.if_below(pilot.power)),
    )


def _chunk_sizes(count: int) -> list[int]:
    return [min(_CHUNK, count - start) for start in range(0, count, _CHUNK)]


def _sobol_chunks(count: int, width: int, seed: int) -> Iterator[Tensor]:
    """Scrambled Sobol points on the CPU, in float64."""
    with torch.device("cpu"):  # The engine takes no device.
        engine = SobolEngine(width, scramble=True, seed=seed)
    for size in _chunk_sizes(count):
        with torch.device("cpu"):
            uniforms = engine.draw(size, dtype=torch.float64)
        yield uniforms


def _mean_and_margin(replicates: list[float]) -> tuple[float, float]:
    """With the half-width of Student's 95% interval."""
    values = torch.tensor(replicates, dtype=torch.float64, device="cpu")
    margin = stats.t.ppf(0.975, len(values) - 1) * float(values.std()) / math.sqrt(len(values))
    return float(values.mean()), float(margin)


@dataclass(frozen=True)
class StudentT:
    """Over the columns (z, y, x). The root is lower triangular, so leading columns form its margins."""

    mean: Tensor
    root: Tensor

    @staticmethod
    def matching(points: Tensor, log_weights: Tensor) -> "StudentT":
        """Located at the weighted mean, and scaled by the weighted covariance.

        In many columns one point can take all the weight. The points' own variance then keeps the covariance regular.
        """
        weights = log_weights.softmax(0)
        mean = weights @ points.double()
        centred = points.double() - mean
        covariance = (centred.T * weights) @ centred
        jitter = _JITTER * (covariance.diagonal() + points.double().var(0))
        return StudentT(mean, torch.linalg.cholesky(covariance + jitter.diag()))

    def transform(self, uniforms: Tensor) -> Tensor:
        """Draws (n, d) from uniforms (n, d + 1) on the CPU. The last column sets the radius."""
        uniforms = uniforms.clamp(_EDGE, 1 - _EDGE)
        chi_squares = torch.from_numpy(special.chdtri(_FREEDOM, uniforms[:, -1:].numpy()))
        white = torch.special.ndtri(uniforms[:, :-1]) * (_FREEDOM / chi_squares).sqrt()
        return self.mean + white.to(self.mean) @ self.root.T

    def log_prob(self, points: Tensor) -> Tensor:
        """Of as many leading columns as ``points`` has."""
        width = points.shape[1]
        root = self.root[:width, :width]
        white = torch.linalg.solve_triangular(root.T, points.double() - self.mean[:width], upper=True, left=False)
        power = (_FREEDOM + width) / 2
        constant = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - width / 2 * math.log(_FREEDOM * math.pi)
        return constant - root.diagonal().log().sum() - power * torch.log1p(white.square().sum(1) / _FREEDOM)


@dataclass(frozen=True)
class Draws:
    """Points (z, y, x) with the logs of the integrand, of r, and of each part; and the joint part's share of them."""

    points: Tensor
    log_target: Tensor
    log_ratio: Tensor
    log_joint_part: Tensor
    log_chain_part: Tensor
    share: float

    @property
    def log_weights(self) -> Tensor:
        return self._log_weights_at(self.share)

    def log_second_moment(self, share: float) -> float:
        """Of the weights, had the joint part been given this share."""
        return float((self.log_weights + self._log_weights_at(share)).logsumexp(0))

    def control(self) -> Tensor:
        """The weights of p(x, y, z), whose mean is 1. Near independence they are the integrand's own."""
        return (self.log_weights - self.log_ratio).exp().nan_to_num(0.0)

    def control_slope(self) -> float:
        """The regression of the weights on that control variate, or 0 where it would not help."""
        control = self.control()
        if not effective_sample_size(control.log()) > _CONTROL_EFFICIENCY * len(control):
            return 0.0
        weights = self.log_weights.exp()
        covariance = ((weights - weights.mean()) * (control - control.mean())).mean()
        return float(covariance / control.var(correction=0))

    def _log_weights_at(self, share: float) -> Tensor:
        log_proposal = torch.logaddexp(self.log_joint_part + math.log(share), self.log_chain_part + math.log1p(-share))
        return self.log_target - log_proposal


class Pilot(NamedTuple):
    """The fitted proposal, the last round's draws and the power that tempered them, and the draws of all rounds."""

    proposal: StudentT
    last: Draws
    power: float
    total_draws: int


def draw(model: Conditionals, proposal: StudentT, uniforms: Tensor, share: float, random: Random) -> Draws:
    """The first ``share`` of the points come from the joint part. The others get their x from the chain."""
    points = random.place(proposal.transform(uniforms))
    outer_width = points.shape[1] - model.x_given_y.dim
    z, y, x = points.tensor_split([outer_width - model.y_given_x.dim, outer_width], 1)
    if len(points) == 1:
        joint_count = int(random.uniform(1) < share)
    else:  # Each part gets a point, and the weights use the share that came about.
        joint_count = min(len(points) - 1, max(1, round(share * len(points))))
        share = joint_count / len(points)
    x[joint_count:] = model.x_given_y.sample(torch.cat([y, z], 1)[joint_count:], random)  # x is a view of points.

    backward, forward = (part.double() for part in log_integrand(model, x, y, z))
    log_z = 0.0 if model.z_marginal is None else model.z_marginal.log_prob(z, z[:, :0])
    return Draws(
        points,
        log_target=backward + forward + log_z,
        log_ratio=forward - model.y_marginal.log_prob(y, z),
        log_joint_part=proposal.log_prob(points),
        log_chain_part=proposal.log_prob(points[:, :outer_width]) + backward,
        share=share,
    )


def run_pilot(model: Conditionals, random: Random) -> Pilot:
    """Tempered moment matching, starting from draws of the joint distribution."""
    z_width = model.z_marginal.dim if model.z_marginal else 0
    width = model.x_given_y.dim + model.y_given_x.dim + z_width
    size = max(_MIN_PILOT_DRAWS, _PILOT_DRAWS_PER_COLUMN * width)
    x, y, z = model.sample(size, random)
    log_weights = model.log_ratio(x, y, z).double()
    proposal = StudentT.matching(torch.cat([z, y, x], 1), _tempering_power(log_weights) * log_weights)

    powers: list[float] = []
    while powers.count(1) < _UNTEMPERED_ROUNDS and len(powers) < _MAX_ROUNDS:
        uniforms = random.uniform(size, width + 1).double().cpu()
        draws = draw(model, proposal, uniforms, _PILOT_SHARE, random)
        log_weights = draws.log_weights
        powers.append(_tempering_power(log_weights))
        proposal = StudentT.matching(draws.points, powers[-1] * log_weights)
    return Pilot(proposal, draws, powers[-1], size * (len(powers) + 1))


def _tempering_power(log_weights: Tensor) -> float:
    """The highest power of the weights that leaves enough effective draws to fit a covariance."""
    wanted = _PILOT_EFFICIENCY * int(log_weights.isfinite().sum())
    power = 1.0
    while power > _MIN_POWER and effective_sample_size(power * log_weights) < wanted:
        power *= _COOLING
    return power


def effective_sample_size(log_weights: Tensor) -> float:
    """(Σ w)² / Σ w²."""
    return float((2 * log_weights.logsumexp(0) - (2 * log_weights).logsumexp(0)).exp())


def tail_index(log_weights: Tensor) -> float:
    """The shape k of a generalised Pareto fit to the largest weights; their variance is finite if k < ½.

    The fit is a posterior mean over a grid of the scale parameter, with the shape profiled out.
    """
    size = int(min(len(log_weights) / _MAX_TAIL_DIVISOR, _TAIL_PER_ROOT * math.sqrt(len(log_weights))))
    rising = (log_weights.double().topk(size + 1).values - log_weights.max()).exp().flip(0)
    excess = rising[1:] - rising[0]
    if size < _MIN_TAIL or not excess[-1] > _FLAT_TAIL:
        return 0.0

    quartile = excess[size // 4].clamp(min=1e-12 * float(excess[-1]))
    steps = torch.arange(_GRID_POINTS, dtype=excess.dtype, device=excess.device) + 0.5
    grid = 1 / excess[-1] + (1 - (_GRID_POINTS / steps).sqrt()) / (3 * quartile)
    shapes = torch.log1p(-grid[:, None] * excess).mean(1)
    likelihoods = size * ((-grid / shapes).log() - shapes - 1)
    posterior_mean = likelihoods.softmax(0) @ grid
    return float(torch.log1p(-posterior_mean * excess).mean())


def diagnose(log_weights: Tensor) -> tuple[dict[str, float], tuple[Doubt | None, ...]]:
    """The diagnostics by name, and the doubts that they raise."""
    draws = len(log_weights)
    size = effective_sample_size(log_weights)
    index = tail_index(log_weights)
    log_largest_over_mean = float(log_weights.max() - log_weights.logsumexp(0)) + math.log(draws)
    is_heavy = index > HEAVY_WEIGHTS.limit and log_largest_over_mean > math.log(_LOPSIDED)
    is_enough = size >= FEW_DRAWS.limit  # False for NaN, when all weights are 0.
    doubts = (HEAVY_WEIGHTS.when(is_heavy, index=index), FEW_DRAWS.when(not is_enough, size=size, draws=draws))
    return {"effective_sample_size": size, "tail_index": index}, doubts
