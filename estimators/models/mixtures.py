"""Gaussian mixtures of x and y together: fitting by EM, the search for their size, and their density ratio.

A mixture's margins and conditionals are mixtures too, so one fit gives r = p(x, y) / (p(x) p(y)) in closed form. A few
components follow clusters, and many trace a curve. The columns are expected to be normal scores.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.conditionals import GaussianMixture, log_sum_exp
from depbench.core.randomness import Random
from depbench.estimators.models.validation import Model, Trial, select

# Each component is pulled towards this variance by a few imagined rows, so that none gets thin in a tail.
_PRIOR_VARIANCE = 0.1
# Every component holds this share of a row, so that an empty one still has a mean.
_MIN_COUNT = 1e-3
# A step of EM that gains less, in nats a row, is the last.
_MIN_GAIN = 2e-5
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -30


def search_mixtures(
    tried: Callable[[int], Trial[Model]], sizes: Sequence[int], patience: int, baseline: Trial[Model] | None = None
) -> Trial[Model]:
    """Grow a mixture for as long as its held-out score clearly gains.

    Args:
        tried: Fits a mixture of so many components, and scores it.
        sizes: The numbers of components to try, from the smallest.
        patience: The search ends after so many sizes in a row that do not win.
        baseline: A simpler model, which a mixture must beat.
    """
    baselines = [] if baseline is None else [baseline]
    return select(chain(baselines, map(tried, sizes)), patience)


def affordable_sizes(sizes: Sequence[int], rows: int, width: int, rows_per_parameter: int) -> list[int]:
    """The numbers of components that so many rows of so many columns can fit."""
    per_component = (width + 1) * (width + 2) // 2  # A weight, a mean and a covariance.
    return [size for size in sizes if rows >= rows_per_parameter * size * per_component]


class MixtureRatio:
    """log r = log Σ_k p(k, x, y) − log p(x) − log p(y), for any pairing of the rows of ``x`` and ``y``."""

    def __init__(self, model: GaussianMixture, x: Tensor, y: Tensor) -> None:
        self.model = model
        self.x = x
        self.y = y
        columns = list(range(model.means.shape[1]))
        self.x_margin = model.marginal(columns[: x.shape[1]])
        self.y_margin = model.marginal(columns[x.shape[1] :])

    def __call__(self, blocks: Tensor) -> Tensor:
        """From row numbers (blocks, size) to (blocks, size, size): x of the i-th row against y of the j-th."""
        return torch.stack([self.of_block(rows) for rows in blocks])

    def of_block(self, rows: Tensor, max_exponent: float = 40.0) -> Tensor:
        """A component's exponent is −½ ‖a + b‖², where a is x's share of the white coordinates and b is y's.

        So all pairs cost one matrix product a component. Beyond ``max_exponent`` either way, exp is slow or overflows.
        """
        width = self.x.shape[1]
        whiteners = self.model.whiteners.to(self.x)
        means = self.model.means.to(self.x)[:, None]
        x = self.x[rows]
        y = self.y[rows]
        a = (x - means[..., :width]) @ whiteners[:, :width]
        b = (y - means[..., width:]) @ whiteners[:, width:]
        x_alone = self.model.log_peaks.to(self.x)[:, None] - 0.5 * a.square().sum(2) - self.x_margin.log_prob(x)
        y_alone = -0.5 * b.square().sum(2) - self.y_margin.log_prob(y)
        ones = torch.ones_like(x_alone)[..., None]
        left = torch.cat([-a, x_alone[..., None], ones], 2)
        right = torch.cat([b, ones, y_alone[..., None]], 2)
        ratios = left.new_zeros(len(rows), len(rows))
        for own_left, own_right in zip(left, right, strict=True):
            ratios += (own_left @ own_right.T).clamp_(-max_exponent, max_exponent).exp_()
        return ratios.log_()


def fit_gaussian(scores: Tensor, shrinkage: float = 0.0, min_shrinkage_rows: float = 0.1) -> GaussianMixture:
    """One Gaussian, shrunk towards independence.

    Normal scores have mean 0 and variance 1 by construction, so only the correlations are fitted. They are shrunk by at
    least a share of one row, so that duplicate columns still have a density.
    """
    moments = scores.double().T @ scores.double()
    scales = moments.diagonal().clamp(min=1e-12).rsqrt()
    shrinkage = max(shrinkage, min_shrinkage_rows / len(scores))
    identity = torch.eye(len(moments), dtype=moments.dtype, device=moments.device)
    covariance = (1 - shrinkage) * moments * scales * scales[:, None] + shrinkage * identity
    return GaussianMixture(moments.new_ones(1), moments.new_zeros(1, len(moments)), covariance[None])


class _Fit(NamedTuple):
    likelihood: float
    model: GaussianMixture


def fit_mixture(
    scores: Tensor, size: int, random: Random, trial_steps: int = 15, final_steps: int = 120
) -> GaussianMixture:
    """Fit ``size`` components to (n, d) by EM. Two starts get ``trial_steps`` each, and the better one the rest."""
    steps = _Steps(scores)
    components = torch.arange(size, device=scores.device)[:, None]
    trials = []
    for start in _starts(scores, size, random):
        model = steps.maximize((components == start).to(scores))
        trials.append(steps.improve(model, trial_steps))
    best = max(trials, key=lambda trial: trial.likelihood)
    return steps.improve(best.model, final_steps).model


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
            if likelihood - previous < _MIN_GAIN:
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

        counts = moments[:, -1, -1] + _MIN_COUNT
        means = moments[:, :-1, -1] / counts[:, None]
        scatter = moments[:, :-1, :-1] - counts[:, None, None] * means[:, :, None] * means[:, None]
        covariances = (scatter + self.prior) / (counts + self.width + 2)[:, None, None]
        return GaussianMixture(counts / counts.sum(), means, covariances)
