"""Importance sampling of CHI2 Eq. 3 for continuous x and y, by ``log_prob`` and ``sample`` alone."""

import math
from dataclasses import dataclass

import torch
from scipy import special, stats
from torch import Tensor
from torch.quasirandom import SobolEngine

from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.chi2.integrals import Band, Integral, log_integrand, rounding, within_band
from depbench.estimators.chi2.weights import diagnose, effective_sample_size

REPLICATES = 8
_FREEDOM = 8  # A Student-t with the fitted covariance as its scale has 4/3 of the variance, and safe tails.
_PILOT_ROUNDS = 24
_PILOT_EFFICIENCY = 0.2
_CHUNK = 2**16


def marginal_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """CHI2 Eq. 8 with q(y) = p(y), the paper's plain form. For Gaussians, ρ ≥ ½ makes its variance infinite."""
    sizes = [min(_CHUNK, draws - start) for start in range(0, draws, _CHUNK)]
    log_weights = torch.cat([model.log_ratio(*model.sample(size, random)) for size in sizes]).double()
    terms = log_weights.exp() * (1 if band is None else within_band(log_weights, band))
    details, doubts = diagnose(log_weights)
    value = float(terms.mean())
    margin = Z_95 * float(terms.std()) / math.sqrt(draws) + rounding(value, random)
    return Integral(value, margin, details | {"pilot_draws": 0}, doubts)


def adaptive_integral(model: Conditionals, random: Random, band: Band | None, draws: int) -> Integral:
    """Eq. 7 with a proposal fitted to the integrand on pilot draws, then ``draws`` fresh ones.

    The proposal mixes two parts. One is a Student-t over (z, y, x), which suits a compact integrand. The
    other is the paper's q(y) p(x | y) with that t's margin as q, which follows any curve that x | y takes.
    """
    proposal, pilot, pilot_draws, settled = _adapt(model, random)
    share = min((1 / 8, 1 / 2, 7 / 8), key=pilot.log_second_moment)
    # p(x, y) integrates to 1, and near independence it is the integrand itself: a free control variate.
    slope = 0.0 if band is not None else pilot.control_slope()
    means, all_weights = [], []
    for replicate in range(REPLICATES):
        size = len(range(replicate, draws, REPLICATES))
        with torch.device("cpu"):  # The engine takes no device.
            engine = SobolEngine(len(proposal.mean) + 1, scramble=True, seed=random.seed())
        total = 0.0
        for start in range(0, size, _CHUNK):
            with torch.device("cpu"):
                uniforms = engine.draw(min(_CHUNK, size - start), dtype=torch.float64)
            batch = _draw(model, proposal, uniforms, share, random)
            terms = batch.log_weights.exp() * (1 if band is None else within_band(batch.log_ratio, band))
            total += float((terms - slope * (batch.control() - 1)).sum())
            all_weights.append(batch.log_weights)
        means.append(total / size)
    details, doubts = diagnose(torch.cat(all_weights))
    if not settled:
        doubts += ("The proposal did not settle on the integrand: the true value may be far larger, or infinite.",)
    values = torch.tensor(means, dtype=torch.float64, device="cpu")
    margin = stats.t.ppf(0.975, REPLICATES - 1) * float(values.std()) / math.sqrt(REPLICATES)
    value = float(values.mean())
    return Integral(value, float(margin) + rounding(value, random), details | {"pilot_draws": pilot_draws}, doubts)


@dataclass(frozen=True)
class _StudentT:
    """Over the columns (z, y, x). The root is lower triangular, so leading columns form its margins."""

    mean: Tensor
    root: Tensor

    @staticmethod
    def matching(points: Tensor, log_weights: Tensor) -> "_StudentT":
        weights, points = log_weights.softmax(0), points.double()
        mean = weights @ points
        covariance = ((points - mean).T * weights) @ (points - mean)
        return _StudentT(mean, torch.linalg.cholesky(covariance + 1e-9 * covariance.diagonal().diag()))

    def transform(self, uniforms: Tensor) -> Tensor:
        uniforms = uniforms.clamp(1e-12, 1 - 1e-12)
        squares = torch.from_numpy(special.chdtri(_FREEDOM, uniforms[:, -1:].numpy()))
        white = torch.special.ndtri(uniforms[:, :-1]) * (_FREEDOM / squares).sqrt()
        return self.mean + white.to(self.mean) @ self.root.T

    def log_prob(self, points: Tensor) -> Tensor:
        width = points.shape[1]
        root = self.root[:width, :width]
        white = torch.linalg.solve_triangular(root.T, points.double() - self.mean[:width], upper=True, left=False)
        power = (_FREEDOM + width) / 2
        constant = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - width / 2 * math.log(_FREEDOM * math.pi)
        return constant - root.diagonal().log().sum() - power * torch.log1p(white.square().sum(1) / _FREEDOM)


@dataclass(frozen=True)
class _Draws:
    """Points (z, y, x) with the logs of the integrand, of r, and of each part of the proposal."""

    points: Tensor
    log_target: Tensor
    log_ratio: Tensor
    log_joint_part: Tensor
    log_chain_part: Tensor
    share: float

    def _weights_at(self, share: float) -> Tensor:
        mixed = torch.logaddexp(self.log_joint_part + math.log(share), self.log_chain_part + math.log1p(-share))
        return self.log_target - mixed

    @property
    def log_weights(self) -> Tensor:
        return self._weights_at(self.share)

    def log_second_moment(self, share: float) -> float:
        """Of the weights, had the joint part been given this share."""
        return float((self.log_weights + self._weights_at(share)).logsumexp(0))

    def control(self) -> Tensor:
        """The weights of p(x, y, z), whose mean is 1."""
        return (self.log_weights - self.log_ratio).exp().nan_to_num(0.0)

    def control_slope(self) -> float:
        weights, control = self.log_weights.exp(), self.control()
        slope = ((weights - weights.mean()) * (control - control.mean())).mean() / control.var(correction=0)
        # Under strong dependence the control's own weights are wild, and it only adds noise.
        return float(slope) if effective_sample_size(control.log()) > 0.4 * len(control) else 0.0


def _draw(model: Conditionals, proposal: _StudentT, uniforms: Tensor, share: float, random: Random) -> _Draws:
    points = random.place(proposal.transform(uniforms))
    outer = points.shape[1] - model.x_given_y.dim
    z, y, x = points.tensor_split([outer - model.y_given_x.dim, outer], 1)
    joint = min(len(points) - 1, max(1, round(share * len(points))))
    if len(points) == 1:
        joint = int(random.uniform(1) < share)
    x[joint:] = model.x_given_y.sample(torch.cat([y, z], 1)[joint:], random)
    backward, forward = (part.double() for part in log_integrand(model, x, y, z))
    log_z = 0.0 if model.z_marginal is None else model.z_marginal.log_prob(z, z[:, :0])
    return _Draws(
        points,
        log_target=backward + forward + log_z,
        log_ratio=forward - model.y_marginal.log_prob(y, z),
        log_joint_part=proposal.log_prob(points),
        log_chain_part=proposal.log_prob(points[:, :outer]) + backward,
        share=joint / len(points) if len(points) > 1 else share,
    )


def _adapt(model: Conditionals, random: Random) -> tuple[_StudentT, _Draws, int, bool]:
    """Tempered moment matching. Returns the proposal, the last draws, their total, and whether it settled."""
    width = model.x_given_y.dim + model.y_given_x.dim + (model.z_marginal.dim if model.z_marginal else 0)
    size = max(1024, 128 * width)
    x, y, z = model.sample(size, random)
    proposal = _StudentT.matching(torch.cat([z, y, x], 1), _tempered(model.log_ratio(x, y, z).double())[0])
    untempered = rounds = 0
    while untempered < 2 and rounds < _PILOT_ROUNDS:
        draws = _draw(model, proposal, random.uniform(size, width + 1).double().cpu(), 0.5, random)
        log_weights, power = _tempered(draws.log_weights)
        proposal = _StudentT.matching(draws.points, log_weights)
        untempered, rounds = untempered + (power == 1), rounds + 1
    return proposal, draws, size * (rounds + 1), power > 0.5


def _tempered(log_weights: Tensor) -> tuple[Tensor, float]:
    """The weights to the highest power that leaves enough effective draws to fit a covariance."""
    wanted, power = _PILOT_EFFICIENCY * int(log_weights.isfinite().sum()), 1.0
    while power > 1e-4 and effective_sample_size(power * log_weights) < wanted:
        power *= 0.85
    return power * log_weights, power
