"""The network: a base model with a separable critic, T = f(x) · g(y), that starts at its inputs' Gaussian."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from depbench.core.randomness import Random
from depbench.estimators.auto.estimate.ensemble import BaseModel
from depbench.estimators.models.validation import Fold, Folds
from depbench.estimators.neural.bounds import Contrastive
from depbench.estimators.neural.critics import Separable
from depbench.estimators.neural.fitting import BATCH, fit, training

# From a fold to its inputs x and y of all rows.
FoldInputs = Callable[[Fold], tuple[Tensor, Tensor]]

# A network with fewer inputs gains nothing from dropping some.
MIN_FOCUSED_WIDTH = 8


@dataclass(frozen=True)
class _BothWays(Contrastive):
    """InfoNCE over the batch's y and over its x.

    The first alone leaves T free to drift by any function of x. Scoring takes that out, unless the nats are so many
    that a block holds no other y that suits a row.
    """

    def slope(self, scores: Tensor, memory: Tensor) -> Tensor:
        return (super().slope(scores, memory) + super().slope(scores.mT.contiguous(), memory).mT) / 2


@dataclass(frozen=True)
class Network:
    """One fold's critic, with its ``weights`` (1, size) and its inputs of all rows."""

    critic: Separable
    weights: Tensor
    x: Tensor
    y: Tensor

    @property
    def width(self) -> int:
        return max(self.x.shape[1], self.y.shape[1])

    def __call__(self, blocks: Tensor) -> Tensor:
        rows = blocks.flatten()[None]
        left, right = self.critic.embed(self.weights, self.x[rows], self.y[rows])
        return left.view(*blocks.shape, -1) @ right.view(*blocks.shape, -1).mT

    def focused_inputs(self, train: Tensor, max_rows: int = 800) -> tuple[Tensor, Tensor]:
        """The inputs along the few directions that the score depends on: their active subspace.

        A network on many columns spends most of its rows on learning which to ignore. A second one is spared that.
        """
        with training():
            x = self.x[train[None, :max_rows]].requires_grad_()
            y = self.y[train[None, :max_rows]].requires_grad_()
            scores = self.critic.scores(self.weights.clone(), x, y)[0]
            slopes = torch.autograd.grad(scores.log_softmax(1).trace(), [x, y])
        return _along(self.x, slopes[0][0]), _along(self.y, slopes[1][0])


def fit_networks(
    inputs: FoldInputs, folds: Folds, random: Random, epochs: int = 20, max_steps: int = 2000
) -> list[Network]:
    """One for each fold, trained in one pass. Some of the training rows decide when each stops."""
    size = folds.train_size
    steps = min(max_steps, math.ceil(epochs * size / BATCH))
    with training():
        xs, ys = (_of_one_width(part) for part in zip(*map(inputs, folds), strict=True))
        critic = Separable(xs[0].shape[1], ys[0].shape[1])
        x = torch.cat([own[fold.train[:size]] for own, fold in zip(xs, folds, strict=True)])
        y = torch.cat([own[fold.train[:size]] for own, fold in zip(ys, folds, strict=True)])
        can_hold_many_nats = min(x.shape[1], y.shape[1]) >= MIN_FOCUSED_WIDTH
        loss = _BothWays() if can_hold_many_nats else Contrastive()
        weights = fit(critic, loss, x, y, torch.arange(len(x)).split(size), steps, True, random).weights
    return [Network(critic, *own) for own in zip(weights.split(1), xs, ys, strict=True)]


def fit_focused(parent: BaseModel, folds: Folds, random: Random) -> list[Network]:
    """For each fold, a new network on the ``focused_inputs`` of the ``parent``'s."""
    of_fold = dict(zip(folds, cast(list[Network], parent.critics(folds)), strict=True))
    return fit_networks(lambda fold: of_fold[fold].focused_inputs(fold.train), folds, random)


def _of_one_width(inputs: tuple[Tensor, ...]) -> list[Tensor]:
    width = max(own.shape[1] for own in inputs)
    return [own if own.shape[1] == width else pad(own, (0, width - own.shape[1])) for own in inputs]


def _along(inputs: Tensor, slopes: Tensor, min_share: float = 0.08, max_count: int = 6) -> Tensor:
    """Inputs (n, d), with unit spread, on the axes whose squared slope is ``min_share`` of the steepest's."""
    if inputs.shape[1] < MIN_FOCUSED_WIDTH:
        return inputs
    sizes, axes = torch.linalg.eigh(slopes.double().T @ slopes.double())
    count = int((sizes >= min_share * sizes[-1]).sum())
    return normalize(inputs @ axes[:, -min(count, max_count) :].float(), dim=0) * math.sqrt(len(inputs))
