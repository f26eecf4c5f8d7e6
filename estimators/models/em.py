"""A Gaussian mixture of a given size, by expectation maximisation."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture, log_sum_exp
from depbench.core.randomness import Random

# Each component is pulled towards this variance by a few imagined rows, so that none gets thin in a tail.
_PRIOR_VARIANCE = 0.1
# Every component holds this share of a row, so that an empty one still has a mean.
_LEAST_COUNT = 1e-3
# Each start gets a few steps, and the better one the rest. A step that gains less, in nats a row, is the last.
_TRIAL_STEPS = 15
_FINAL_STEPS = 120
_LEAST_GAIN = 2e-5
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -30


class _Fit(NamedTuple):
    likelihood: float
    model: GaussianMixture


def expectation_maximization(scores: Tensor, size: int, random: Random) -> GaussianMixture:
    """Fit ``size`` components to normal scores (n, d), from the better of two starts."""
    steps = _Steps(scores)
    components = torch.arange(size, device=scores.device)[:, None]
    trials = []
    for start in _starts(scores, size, random):
        model = steps.maximize((components == start).to(scores))
        trials.append(steps.improve(model, _TRIAL_STEPS))
    best = max(trials, key=lambda trial: trial.likelihood)
    return steps.improve(best.model, _FINAL_STEPS).model


def _starts(scores: Tensor, size: int, random: Random) -> tuple[Tensor, Tensor]:
    """Each row's first component: by place, and by direction, which finds components that overlap."""
    rows, width = scores.shape
    seeds = scores[random.permutation(rows)[:size]]
    axes = torch.linalg.qr(random.normal(width, width)).Q[:size]
    directions = torch.cat([axes, torch.nn.functional.normalize(seeds[len(axes) :], dim=1)])
    by_place = torch.cdist(seeds, scores).argmin(0)
    by_direction = (directions @ scores.T).abs().argmax(0)
    return by_place, by_direction


class _Steps:
    """With every product of two columns of (scores, 1) at hand, each step of EM is one matrix product."""

    def __init__(self, scores: Tensor) -> None:
        rows, self.width = scores.shape
        extended = torch.cat([scores, scores.new_ones(rows, 1)], 1)
        self.first, self.second = torch.triu_indices(self.width + 1, self.width + 1, device=scores.device)
        self.products = (extended[:, self.first] * extended[:, self.second]).T.contiguous()
        self.multiplicity = 1 + (self.first != self.second)  # Of each product in a quadratic form.
        identity = torch.eye(self.width, dtype=torch.float64, device=scores.device)
        self.prior = (self.width + 2) * _PRIOR_VARIANCE * identity

    def improve(self, model: GaussianMixture, steps: int) -> _Fit:
        likelihood = -math.inf
        for _ in range(steps):
            log_joint = self.log_joint(model)
            totals = log_sum_exp(log_joint)
            previous = likelihood
            likelihood = float(totals.mean())
            if likelihood - previous < _LEAST_GAIN:
                break
            model = self.maximize((log_joint - totals).clamp(min=_MIN_EXPONENT).exp())
        return _Fit(likelihood, model)

    def log_joint(self, model: GaussianMixture) -> Tensor:
        """log p(component, row), shape (k, n)."""
        affine = torch.cat([model.whiteners, -model.means[:, None] @ model.whiteners], 1)
        quadratic = (affine @ affine.mT)[:, self.first, self.second] * self.multiplicity
        peaks = model.log_peaks[:, None].to(self.products)
        return torch.addmm(peaks, quadratic.to(self.products), self.products, alpha=-0.5)

    def maximize(self, shares: Tensor) -> GaussianMixture:
        """The mixture that best fits rows that belong to each component in these ``shares`` (k, n)."""
        sums = (shares @ self.products.T).double()
        moments = sums.new_empty(len(shares), self.width + 1, self.width + 1)
        moments[:, self.first, self.second] = sums
        moments[:, self.second, self.first] = sums

        counts = moments[:, -1, -1] + _LEAST_COUNT
        means = moments[:, :-1, -1] / counts[:, None]
        scatter = moments[:, :-1, :-1] - counts[:, None, None] * means[:, :, None] * means[:, None]
        covariances = (scatter + self.prior) / (counts + self.width + 2)[:, None, None]
        return GaussianMixture(counts / counts.sum(), means, covariances)
