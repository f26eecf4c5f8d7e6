"""Gaussian mixtures fitted to normal scores by EM, with their size chosen by held-out likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture, log_sum_exp
from depbench.core.randomness import Random
from depbench.estimators.models.low_rank import low_rank
from depbench.estimators.models.validation import Fold, choosing_folds, is_better

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24)
_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SHRINKAGES = (0.1, 0.5, 0.9, 0.99)
_MAX_MIXTURE_COLUMNS = 24
# Each component is pulled towards this variance by a few imagined rows, so that none gets thin in a tail.
_PRIOR_VARIANCE = 0.1


@dataclass(frozen=True)
class MixtureRecipe:
    """With a ``rank``, one Gaussian keeps only so many canonical pairs of its first ``x_width`` columns and the rest."""

    components: int
    shrinkage: float = 0.0
    rank: int | None = None
    x_width: int = 0

    def fit(self, scores: Tensor, random: Random) -> GaussianMixture:
        if self.components == 1:
            whole = _single_gaussian(scores, self.shrinkage)
            return whole if self.rank is None else low_rank(whole, self.x_width, self.rank)
        return _expectation_maximization(scores, self.components, random)


def choose_mixture(scores: Tensor, folds: Sequence[Fold], widths: tuple[int, int], random: Random) -> MixtureRecipe:
    """Try one Gaussian at lower ranks, then grow the mixture until three sizes in a row bring nothing.

    The columns are those of x and y, with these ``widths``, and then any of z.
    """

    def held_out(recipe: MixtureRecipe) -> Tensor:
        parts = [recipe.fit(scores[f.train], random).log_prob(scores[f.test]) for f in choosing_folds(folds)]
        return torch.cat(parts)

    best = MixtureRecipe(1)
    best_scores = held_out(best)
    width, misses = scores.shape[1], 0
    if len(scores) < 10 * width:  # Shrinkage biases the answer, so it is only for when rows are too few anyway.
        for recipe in (MixtureRecipe(1, shrinkage) for shrinkage in _SHRINKAGES):
            if is_better(challenger := held_out(recipe), best_scores):
                best, best_scores = recipe, challenger
    if width == sum(widths) and len(scores) >= 10 * width:
        lower = [MixtureRecipe(1, rank=rank, x_width=widths[0]) for rank in _RANKS if 2 * rank <= min(widths)]
        tried = [(held_out(recipe), recipe) for recipe in lower]
        # The full rank has no bias, so it yields only to a clear winner.
        if tried and is_better((top := max(tried, key=lambda pair: float(pair[0].mean())))[0], best_scores):
            best_scores, best = top
    for size in _SIZES:
        if misses == 3 or width > _MAX_MIXTURE_COLUMNS or len(scores) < 4 * size * (width + 1) * (width + 2):
            break
        misses += 1
        if is_better(challenger := held_out(MixtureRecipe(size)), best_scores):
            best, best_scores, misses = MixtureRecipe(size), challenger, 0
    return best


def _single_gaussian(scores: Tensor, shrinkage: float) -> GaussianMixture:
    # Normal scores have mean 0 and variance 1 by construction: only the correlations are unknown.
    moments = scores.double().T @ scores.double()
    scales = moments.diagonal().clamp(min=1e-12).rsqrt()
    shrinkage = max(shrinkage, 0.1 / len(scores))
    identity = torch.eye(len(moments)).to(moments)
    covariance = (1 - shrinkage) * moments * scales * scales[:, None] + shrinkage * identity
    return GaussianMixture(moments.new_ones(1), moments.new_zeros(1, len(moments)), covariance[None])


def _expectation_maximization(scores: Tensor, size: int, random: Random) -> GaussianMixture:
    rows, width = scores.shape
    extended = torch.cat([scores, scores.new_ones(rows, 1)], 1)
    first, second = torch.triu_indices(width + 1, width + 1, device=scores.device)
    # With every product of two columns at hand, each step of EM is one matrix product.
    products = (extended[:, first] * extended[:, second]).T.contiguous()
    twice = 1 + (first != second)
    prior = (width + 2) * _PRIOR_VARIANCE * torch.eye(width, dtype=torch.float64, device=scores.device)

    def maximize(shares: Tensor) -> GaussianMixture:
        moments = prior.new_empty(size, width + 1, width + 1)
        moments[:, first, second] = moments[:, second, first] = (shares @ products.T).double()
        counts = moments[:, -1, -1] + 1e-3
        means = moments[:, :-1, -1] / counts[:, None]
        scatter = moments[:, :-1, :-1] - counts[:, None, None] * means[:, :, None] * means[:, None]
        return GaussianMixture(counts / counts.sum(), means, (scatter + prior) / (counts + width + 2)[:, None, None])

    def improve(model: GaussianMixture, steps: int) -> tuple[float, GaussianMixture]:
        likelihood = -math.inf
        for _ in range(steps):
            affine = torch.cat([model.whiteners, -model.means[:, None] @ model.whiteners], 1)
            quadratic = (affine @ affine.mT)[:, first, second] * twice
            log_joint = torch.addmm(model.log_peaks[:, None].to(scores), quadratic.to(scores), products, alpha=-0.5)
            totals = log_sum_exp(log_joint)
            previous, likelihood = likelihood, float(totals.mean())
            if likelihood - previous < 2e-5:
                break
            model = maximize((log_joint - totals).clamp(min=-30).exp())
        return likelihood, model

    # One start groups rows by place, and one by direction, which finds components that overlap.
    seeds = scores[random.permutation(rows)[:size]]
    directions = torch.linalg.qr(random.normal(width, width)).Q[:size]
    directions = torch.cat([directions, torch.nn.functional.normalize(seeds[len(directions) :], dim=1)])
    starts = (torch.cdist(seeds, scores).argmin(0), (directions @ scores.T).abs().argmax(0))
    members = torch.arange(size, device=scores.device)[:, None]
    trials = [improve(maximize((members == start).to(scores)), 15) for start in starts]
    return improve(max(trials, key=lambda trial: trial[0])[1], 120)[1]
