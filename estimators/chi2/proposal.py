"""The adaptive proposal for CHI2 Eq. 7, fitted to the integrand on pilot draws.

It mixes two parts. The joint part is a Student-t over (z, y, x), which suits a compact integrand. The chain part is the
paper's q(y) p(x | y) with that t's margin as q, which follows any curve that x | y takes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy import special
from torch import Tensor

from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.estimators.chi2.integrals import log_integrand
from depbench.estimators.chi2.weights import effective_sample_size

# A Student-t with the fitted covariance as its scale has 4/3 of the variance, and safe tails.
_FREEDOM = 8
# This share of each variance is added, so that weights on few draws still give a positive covariance.
_JITTER = 1e-9
# Uniforms are kept this far from 0 and 1, where the quantiles are infinite.
_EDGE = 1e-12

# A round has enough draws to fit a covariance, and half of them from each part.
_LEAST_PILOT_DRAWS = 1024
_PILOT_DRAWS_PER_COLUMN = 128
_PILOT_SHARE = 0.5
# The pilot ends after so many rounds without tempering, or else after the most rounds.
_UNTEMPERED_ROUNDS = 2
_MAX_ROUNDS = 24
# Weights are tempered by this factor at a time until this share of the draws is effective, or the power is spent.
_COOLING = 0.85
_PILOT_EFFICIENCY = 0.2
_LEAST_POWER = 1e-4
# Under strong dependence the control's own weights are wild, and it only adds noise. It needs this effective share.
_CONTROL_EFFICIENCY = 0.4


@dataclass(frozen=True)
class StudentT:
    """Over the columns (z, y, x). The root is lower triangular, so leading columns form its margins."""

    mean: Tensor
    root: Tensor

    @staticmethod
    def matching(points: Tensor, log_weights: Tensor) -> "StudentT":
        """Located at the weighted mean, and scaled by the weighted covariance."""
        weights = log_weights.softmax(0)
        mean = weights @ points.double()
        centred = points.double() - mean
        covariance = (centred.T * weights) @ centred
        return StudentT(mean, torch.linalg.cholesky(covariance + _JITTER * covariance.diagonal().diag()))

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
    size = max(_LEAST_PILOT_DRAWS, _PILOT_DRAWS_PER_COLUMN * width)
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
    while power > _LEAST_POWER and effective_sample_size(power * log_weights) < wanted:
        power *= _COOLING
    return power
