"""Base models of the log density ratio T(x, y), and their weighted sum.

A base model is fitted once for each fold, and scores every pairing of x and y within a block of rows. The real pairs
are on the diagonal, and the others stand for draws from p(x) p(y). From those scores comes the InfoNCE bound,

    mean_i [T_ii − log mean_j exp T_ij].

The ensemble is T = Σ w_k T_k with w ≥ 0. The bound is concave in w, so Newton's method finds the best weights. Models
that saw separate parts of the dependence get a weight of about 1 each, and models that saw the same part share it. A
model stays only if it gains more than chance would, so on independent data the ensemble is mostly empty.

The models first *race*: each is fitted to as few folds as hold 500 rows out, and only those that add to an ensemble
there are fitted to the other folds.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from depbench.core.progress import steps
from depbench.estimators.groups import variance_inflation
from depbench.estimators.models.validation import Fold, Folds

FOLD_COUNT = 4
# Any function gives a bound, a clamped one too. Beyond this a score only risks overflow, or slow underflow.
MAX_SCORE = 40.0

# Blocks as (size, rows in all). Small ones are quick. Large ones tell several nats apart, as the bound is below
# log(size): they take over within so many nats of that ceiling.
_SMALL_BLOCKS = (96, 6000)
_LARGE_BLOCKS = (640, 2560)
_NEAR_CEILING = 2.0
# A model stays if it adds more than this to the sum over independent rows, in nats: a one-sided test at about 1%.
_PRICE = 2.7

# From row numbers (blocks, size) to scores (blocks, size, size): x of the i-th row against y of the j-th.
Critic = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Product:
    """The critic T = left(x) · right(y), from the embeddings of all rows, each (n, rank)."""

    left: Tensor
    right: Tensor

    def __call__(self, blocks: Tensor) -> Tensor:
        return self.left[blocks] @ self.right[blocks].mT


@dataclass(frozen=True, eq=False)
class BaseModel:
    """One model, which is fitted to a fold when that is first scored.

    Attributes:
        name: What ``details`` calls it.
        fit: From some folds to their critics.
        is_slow: Whether a fit takes long, so that the race asks more of it.
        fitted: The critics so far.
    """

    name: str
    fit: Callable[[Folds], Sequence[Critic]]
    is_slow: bool = False
    fitted: dict[Fold, Critic] = field(default_factory=dict)

    @classmethod
    def by_fold(cls, name: str, fit: Callable[[Fold], Critic], is_slow: bool = False) -> "BaseModel":
        return cls(name, lambda folds: [fit(fold) for fold in steps(folds)], is_slow)

    def critics(self, folds: Folds) -> list[Critic]:
        missing = Folds([fold for fold in folds if fold not in self.fitted], folds.groups)
        if missing:
            self.fitted.update(zip(missing, self.fit(missing), strict=True))
        return [self.fitted[fold] for fold in folds]

    def scores(self, folds: Folds, blocks: Tensor) -> Tensor:
        """From rows (folds, blocks, size) to (folds × blocks, size, size)."""
        return torch.cat([_clamped(critic(rows)) for critic, rows in zip(self.critics(folds), blocks, strict=True)])

    def held_out_bound(self, folds: Folds) -> float:
        """On a part of the rows, for a quick comparison with other models."""
        return infonce(self.scores(folds, folds.test_blocks(*_LARGE_BLOCKS)))


@dataclass(frozen=True)
class Ensemble:
    """T = Σ weight × a model's T. With no model it is independence."""

    models: Sequence[BaseModel] = ()
    weights: Sequence[float] = ()

    def scores(self, folds: Folds, blocks: Tensor) -> Iterator[Tensor]:
        """One (size, size) matrix after another, so that memory does not grow with the rows."""
        for critic, own_blocks in zip(self.critics(folds), blocks, strict=True):
            for rows in own_blocks:
                yield critic(rows[None])[0]

    def critics(self, folds: Folds) -> list[Critic]:
        of_models = [model.critics(folds) for model in self.models]
        return [partial(self._total, [own[place] for own in of_models]) for place in range(len(folds))]

    def _total(self, critics: Sequence[Critic], blocks: Tensor) -> Tensor:
        total = torch.zeros(*blocks.shape, blocks.shape[-1], dtype=torch.float32)
        for critic, weight in zip(critics, self.weights, strict=True):
            total.add_(_clamped(critic(blocks)), alpha=weight)
        return total


@dataclass(frozen=True)
class RatioFit:
    """The ensembles of a sample, from which ``bounds`` computes the estimates.

    Attributes:
        folds: Those that every model was fitted and is scored on.
        whole: The ensemble for y against x and z together.
        given: The ensemble for y against z alone. Without a z, it is empty.
        bounds: The held-out bound of each base model that survived the race, alone, by its name.
        correlations: The canonical correlations of the best Gaussian. Empty if a variable has categorical columns,
            which have no tails.
        effective_rows: How many independent rows the sample is worth.
        width: The columns of x, y and z.
    """

    folds: Folds
    whole: Ensemble
    given: Ensemble
    bounds: Mapping[str, float]
    correlations: Tensor
    effective_rows: int
    width: int


def _clamped(scores: Tensor) -> Tensor:
    return scores.float().nan_to_num_(0.0).clamp_(-MAX_SCORE, MAX_SCORE)


def real_pairs(scores: Tensor) -> Tensor:
    return scores.diagonal(dim1=-2, dim2=-1)


def log_softmax(scores: Tensor) -> Tensor:
    """For each x, the log probability of each y of its block, kept above the range where exp is slow."""
    below_best = scores - scores.amax(-1, keepdim=True)
    return below_best.clamp_(min=-MAX_SCORE).log_softmax(-1)


def infonce_terms(scores: Tensor) -> Tensor:
    """Each row's term of the InfoNCE bound, from the scores (..., size, size) of its block. Flattened."""
    return real_pairs(log_softmax(scores)).flatten() + math.log(scores.shape[-1])


def infonce(scores: Tensor) -> float:
    return float(infonce_terms(scores).mean())


def race_folds(folds: Folds) -> Folds:
    return folds.for_selection(enough_rows=500)


def race(models: Sequence[BaseModel], folds: Folds, min_share: float = 0.003, if_slow: float = 0.02) -> list[BaseModel]:
    """The models that are worth fitting to all folds: those that add such a share to the bound on the first ones."""
    first = race_folds(folds)
    if len(first) == len(folds):
        return list(models)
    shares = torch.tensor([if_slow if model.is_slow else min_share for model in models], dtype=torch.float32)
    leaders, _ = fit_ensemble(models, first, price=1.0, min_shares=shares, stage="racing models")
    return [model for model in models if model in leaders.models or folds[-1] in model.fitted]


def fit_ensemble(
    models: Sequence[BaseModel],
    folds: Folds,
    price: float = _PRICE,
    min_shares: Tensor | float = 0.0,
    stage: str = "fitting models",
    finalists: int = 3,
) -> tuple[Ensemble, dict[str, float]]:
    """The ensemble, with the model that scores best alone in first place; and each model's bound alone.

    The weights are fitted on small blocks. If the bound nears their ceiling, the models that have any weight and the
    few best ``finalists`` meet again on large blocks. A model stays if it adds ``price`` to the sum over independent
    rows, and its ``min_shares`` of the best one's bound. ``stage`` is what the progress display calls this.
    """
    if not models:
        return Ensemble(), {}
    for model in steps(models, stage):
        model.critics(folds)
    blocks = folds.test_blocks(*_SMALL_BLOCKS)
    scores, alone, rows = _scored(models, blocks, folds)
    min_gains = min_shares * alone.max().expand_as(alone)
    weights = torch.zeros_like(alone)
    weights[alone.argmax()] = float(alone.max() > 0)
    weights, bound = _best_weights(scores, weights, min_gains.clamp(min=price / rows))

    large_blocks = folds.test_blocks(*_LARGE_BLOCKS)
    if bound > math.log(blocks.shape[-1]) - _NEAR_CEILING and large_blocks.shape[-1] > blocks.shape[-1]:
        is_finalist = weights > 0
        is_finalist[alone.argsort(descending=True)[:finalists]] = True
        remaining = [model for model, stays in zip(models, is_finalist, strict=True) if stays]
        scores, alone[is_finalist], rows = _scored(remaining, large_blocks, folds)
        prices = min_gains[is_finalist].clamp(min=price / rows)
        weights[is_finalist], _ = _best_weights(scores, weights[is_finalist], prices)

    kept = [place for place in alone.argsort(descending=True, stable=True).tolist() if weights[place] > 0]
    bounds = {model.name: float(own) for model, own in zip(models, alone, strict=True)}
    return Ensemble([models[place] for place in kept], weights[kept].tolist()), bounds


def _scored(models: Sequence[BaseModel], blocks: Tensor, folds: Folds) -> tuple[Tensor, Tensor, float]:
    """The scores (models, blocks, size, size), each model's bound alone, and how many independent rows were scored."""
    scores = torch.stack([model.scores(folds, blocks) for model in models])
    terms = torch.stack([infonce_terms(own) for own in scores])
    inflation = max(variance_inflation(own, folds.groups_of(blocks)) for own in terms)
    return scores, terms.mean(1), blocks.numel() / inflation


def _best_weights(
    scores: Tensor, weights: Tensor, prices: Tensor, max_steps: int = 12, max_halvings: int = 8, min_gain: float = 2e-4
) -> tuple[Tensor, float]:
    """From these weights on, maximise the bound less the price of each model in use. Also gives that bound."""
    bound = infonce(torch.tensordot(weights, scores, 1))
    for _ in range(max_steps):
        step = _newton_target(scores, weights, prices.numpy()) - weights
        before = bound - float(prices[weights > 0].sum())
        gain = 0.0
        for halving in range(max_halvings):
            trial = weights + step / 2**halving
            trial_bound = infonce(torch.tensordot(trial, scores, 1))
            gain = trial_bound - float(prices[trial > 0].sum()) - before
            if gain > 0:
                weights = trial
                bound = trial_bound
                break
        if gain < min_gain:
            break
    return weights, bound


def _newton_target(scores: Tensor, weights: Tensor, prices: np.ndarray) -> Tensor:
    """The best weights under a quadratic model of the bound, without the models that are not worth their price."""
    probabilities = log_softmax(torch.tensordot(weights, scores, 1)).exp_()
    rows = probabilities[..., 0].numel()
    slope = real_pairs(scores).flatten(1).mean(1) - scores.flatten(1) @ probabilities.flatten() / rows
    curvature = _curvature(scores, probabilities).numpy()
    linear = slope.double().numpy() + curvature @ weights.double().numpy()

    target = np.zeros(len(scores))
    places = np.arange(len(scores))
    while len(places):
        root = np.linalg.cholesky(curvature[np.ix_(places, places)])
        solution, _ = nnls(root.T, np.linalg.solve(root, linear[places]))
        places = places[solution > 0]
        solution = solution[solution > 0]
        worth = solution**2 / (2 * np.linalg.inv(curvature[np.ix_(places, places)]).diagonal())
        surplus = worth - prices[places]
        if (surplus > 0).all():
            target[places] = solution
            break
        places = np.delete(places, surplus.argmin())
    return torch.from_numpy(target).float()


def _curvature(scores: Tensor, probabilities: Tensor, max_pairs: int = 400_000, damping: float = 1e-4) -> Tensor:
    """The mean over rows of the covariance of the models' scores, when y is drawn with these probabilities.

    It only sets the length of a step, so a part of the pairs will do.
    """
    lines = max(1, max_pairs // scores.shape[-1])
    scores = scores.flatten(1, 2)[:, :lines]
    probabilities = probabilities.flatten(0, 1)[:lines]
    centred = scores - (scores * probabilities).sum(-1, keepdim=True)
    # On categories, the models are all but equal. So long a sum in float32 would then err by more than the damping.
    weighted = centred.mul_(probabilities.sqrt()).flatten(1).double()
    covariance = weighted @ weighted.T / len(probabilities)
    return covariance + torch.diag(damping * (covariance.diagonal() + damping))
