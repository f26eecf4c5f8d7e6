"""Weights for the members' log ratios, by the held-out contrastive bound, which is concave in them.

Members that saw separate parts of the dependence get a weight of about 1 each. Those that saw one part share it.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from depbench.estimators.models.ratios.critics import Folds, Member, Pool, contrast, log_chances, real_pairs

# Weights are fitted on small blocks. If the bound nears their ceiling, the best members meet again on large ones.
_SMALL = (96, 6000)
_LARGE = (640, 2560)
_NEAR_CEILING = 2.0
_FINALISTS = 3
_NEWTON_STEPS = 12
_HALVINGS = 8
_LEAST_GAIN = 2e-4
# The curvature is read from so many pairs at most. It only sets the length of a step.
_CURVATURE_PAIRS = 400_000
_DAMPING = 1e-4
# A member stays if it adds more than this over the rows, in nats: a one-sided test at about 1%.
_PRICE = 2.7


def pool(members: Sequence[Member], folds: Folds) -> tuple[Pool, dict[str, float]]:
    """The pool, with the member that scores best alone in first place; and each member's bound alone."""
    if not members:
        return Pool(), {}
    blocks = folds.blocks(*_SMALL)
    scores = torch.stack([member.scores(blocks) for member in members])
    alone = torch.tensor([contrast(own) for own in scores])
    weights, bound = _weights(scores, alone)
    if bound > math.log(blocks.shape[-1]) - _NEAR_CEILING and folds.tests.shape[1] > _SMALL[0]:
        is_finalist = weights > 0
        is_finalist[alone.argsort(descending=True)[:_FINALISTS]] = True
        blocks = folds.blocks(*_LARGE)
        scores = torch.stack([members[place].scores(blocks) for place in is_finalist.nonzero()[:, 0].tolist()])
        alone[is_finalist] = torch.tensor([contrast(own) for own in scores])
        weights[is_finalist], _ = _weights(scores, alone[is_finalist], weights[is_finalist])
    kept = [place for place in alone.argsort(descending=True, stable=True).tolist() if weights[place] > 0]
    bounds = {member.name: float(own) for member, own in zip(members, alone, strict=True)}
    return Pool([members[place] for place in kept], weights[kept].tolist()), bounds


def _weights(scores: Tensor, alone: Tensor, start: Tensor | None = None) -> tuple[Tensor, float]:
    """Newton's method with weights of 0 or more, from scores (members, blocks, size, size); and their bound."""
    price = _PRICE / scores[0, ..., 0].numel()
    weights = start
    if weights is None:
        weights = scores.new_zeros(len(scores))
        weights[alone.argmax()] = float(alone.max() > 0)
    bound = _bound(scores, weights)
    for _ in range(_NEWTON_STEPS):
        step = _newton_target(scores, weights, price) - weights
        before = bound - price * int((weights > 0).sum())
        gain = 0.0
        for halving in range(_HALVINGS):
            trial = weights + step / 2**halving
            trial_bound = _bound(scores, trial)
            gain = trial_bound - price * int((trial > 0).sum()) - before
            if gain > 0:
                weights = trial
                bound = trial_bound
                break
        if gain < _LEAST_GAIN:
            break
    return weights, bound


def _bound(scores: Tensor, weights: Tensor) -> float:
    return contrast(torch.tensordot(weights, scores, 1))


def _newton_target(scores: Tensor, weights: Tensor, price: float) -> Tensor:
    """The best weights under a quadratic model of the bound, without the members that are not worth their price."""
    chances = log_chances(torch.tensordot(weights, scores, 1)).exp_()
    rows = chances[..., 0].numel()
    slope = real_pairs(scores).flatten(1).mean(1) - scores.flatten(1) @ chances.flatten() / rows
    curvature = _curvature(scores, chances).numpy()
    linear = slope.double().numpy() + curvature @ weights.double().numpy()

    target = np.zeros(len(scores))
    places = np.arange(len(scores))
    while len(places):
        root = np.linalg.cholesky(curvature[np.ix_(places, places)])
        solution, _ = nnls(root.T, np.linalg.solve(root, linear[places]))
        places = places[solution > 0]
        solution = solution[solution > 0]
        worth = solution**2 / (2 * np.linalg.inv(curvature[np.ix_(places, places)]).diagonal())
        if (worth > price).all():
            target[places] = solution
            break
        places = np.delete(places, worth.argmin())
    return torch.from_numpy(target).float()


def _curvature(scores: Tensor, chances: Tensor) -> Tensor:
    """The mean over rows of the covariance of the members' scores, when y is drawn by its chances."""
    lines = max(1, _CURVATURE_PAIRS // scores.shape[-1])
    scores = scores.flatten(1, 2)[:, :lines]
    chances = chances.flatten(0, 1)[:lines]
    centred = scores - (scores * chances).sum(-1, keepdim=True)
    # On labels, the members are all but equal. So long a sum in float32 would then err by more than the damping.
    weighted = centred.mul_(chances.sqrt()).flatten(1).double()
    covariance = weighted @ weighted.T / len(chances)
    return covariance + torch.diag(_DAMPING * (covariance.diagonal() + _DAMPING))
