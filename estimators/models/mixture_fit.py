"""Gaussian mixtures fitted to normal scores, with their size chosen by held-out likelihood."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.mixture import GaussianMixture
from depbench.core.randomness import Random
from depbench.estimators.models.em import expectation_maximization
from depbench.estimators.models.low_rank import low_rank
from depbench.estimators.models.validation import Fold, choosing_folds, is_better

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24)
_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SHRINKAGES = (0.1, 0.5, 0.9, 0.99)

# With fewer rows a column, one Gaussian is tried with shrinkage. That biases the answer, so with more it is not.
_ROWS_PER_COLUMN = 10
# A mixture is tried with so many rows for each parameter, on at most so many columns: beyond that EM finds little.
_ROWS_PER_PARAMETER = 8
_MAX_MIXTURE_COLUMNS = 24
# The mixture stops growing when so many sizes in a row bring nothing.
_PATIENCE = 3
# Every Gaussian is shrunk by this share of a row, so that a perfect correlation still has a density.
_LEAST_SHRINKAGE_ROWS = 0.1


@dataclass(frozen=True)
class MixtureRecipe:
    """With a ``rank``, one Gaussian keeps so many canonical pairs of its first ``x_width`` columns and the rest."""

    components: int
    shrinkage: float = 0.0
    rank: int | None = None
    x_width: int = 0

    def fit(self, scores: Tensor, random: Random) -> GaussianMixture:
        if self.components > 1:
            return expectation_maximization(scores, self.components, random)
        whole = _single_gaussian(scores, self.shrinkage)
        if self.rank is None:
            return whole
        return low_rank(whole, self.x_width, self.rank)


class _Trial(NamedTuple):
    recipe: MixtureRecipe
    held_out: Tensor  # Each held-out row's log-likelihood.

    def beats(self, other: "_Trial") -> bool:
        return is_better(self.held_out, other.held_out)


def choose_mixture(scores: Tensor, folds: Sequence[Fold], widths: tuple[int, int], random: Random) -> MixtureRecipe:
    """Try one Gaussian, then shrunk or at lower ranks, then mixtures of growing size.

    The columns are those of x and y, with these ``widths``, and then any of z.
    """

    def tried(recipe: MixtureRecipe) -> _Trial:
        parts = [recipe.fit(scores[fold.train], random).log_prob(scores[fold.test]) for fold in choosing_folds(folds)]
        return _Trial(recipe, torch.cat(parts))

    rows, width = scores.shape
    best = tried(MixtureRecipe(1))
    if rows < _ROWS_PER_COLUMN * width:
        best = _best_of(best, [tried(MixtureRecipe(1, shrinkage)) for shrinkage in _SHRINKAGES])
    elif width == sum(widths):
        # The full rank has no bias, so only the strongest of the lower ones gets to challenge it.
        lower = [tried(MixtureRecipe(1, rank=rank, x_width=widths[0])) for rank in _RANKS if 2 * rank <= min(widths)]
        lower.sort(key=lambda trial: -float(trial.held_out.mean()))
        best = _best_of(best, lower[:1])
    return _grown(best, _affordable_sizes(rows, width), tried).recipe


def _best_of(holder: _Trial, challengers: Iterable[_Trial]) -> _Trial:
    for challenger in challengers:
        if challenger.beats(holder):
            holder = challenger
    return holder


def _affordable_sizes(rows: int, width: int) -> list[int]:
    if width > _MAX_MIXTURE_COLUMNS:
        return []
    per_component = (width + 1) * (width + 2) // 2  # A weight, a mean and a covariance.
    return [size for size in _SIZES if rows >= _ROWS_PER_PARAMETER * size * per_component]


def _grown(best: _Trial, sizes: Sequence[int], tried: Callable[[MixtureRecipe], _Trial]) -> _Trial:
    misses = 0
    for size in sizes:
        challenger = tried(MixtureRecipe(size))
        if challenger.beats(best):
            best = challenger
            misses = 0
        else:
            misses += 1
        if misses == _PATIENCE:
            break
    return best


def _single_gaussian(scores: Tensor, shrinkage: float) -> GaussianMixture:
    # Normal scores have mean 0 and variance 1 by construction: only the correlations are unknown.
    moments = scores.double().T @ scores.double()
    scales = moments.diagonal().clamp(min=1e-12).rsqrt()
    shrinkage = max(shrinkage, _LEAST_SHRINKAGE_ROWS / len(scores))
    identity = torch.eye(len(moments), dtype=moments.dtype, device=moments.device)
    covariance = (1 - shrinkage) * moments * scales * scales[:, None] + shrinkage * identity
    return GaussianMixture(moments.new_ones(1), moments.new_zeros(1, len(moments)), covariance[None])
