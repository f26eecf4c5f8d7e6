"""Separable networks as members of the pool."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member, Product, trial_bound
from depbench.estimators.models.ratios.kernels import kernel_features, kernel_variates
from depbench.estimators.models.ratios.survey import Linear, Survey
from depbench.estimators.models.ratios.views import View, tied_scores
from depbench.estimators.neural.bounds import Contrastive
from depbench.estimators.neural.critics import Separable
from depbench.estimators.neural.fitting import BATCH, fit, training

_EPOCHS = 20
_MOST_STEPS = 2000
_MOST_NETWORKS = 2
# Fewer training rows leave a network nothing to learn that its Gaussian start lacks.
_LEAST_ROWS = 150
# Kernel variates get a network if their Gaussian has this share of the best one's bound, and more than a trifle.
_PROMISING_SHARE = 0.8
_NEGLIGIBLE_NATS = 0.05
# The best network is trained again on a few directions if it has so many inputs and beats the Gaussian by both.
_LEAST_FOCUSED = 8
_NEGLIGIBLE_GAIN = 0.01
_LEAST_GAIN_SHARE = 0.03
# A direction is kept if its squared slope is this share of the steepest one's, on so many rows.
_LEAST_SLOPE_SHARE = 0.08
_MOST_DIRECTIONS = 6
_SLOPE_ROWS = 800
# Kernel features take 3 kB a row and side.
_MOST_KERNEL_ROWS = 100_000


def networks(survey: Survey, random: Random) -> Iterator[Member]:
    """On the views that suit a Gaussian best, or failing that the compact ones, and on the screened ones."""
    if survey.folds.trains.shape[1] < _LEAST_ROWS:
        return
    choices = [survey.compact, survey.screened or survey.compact]
    if survey.linear.bound > _NEGLIGIBLE_NATS:
        choices.insert(0, survey.linear_views)
    trained = []
    for both in list(dict.fromkeys(choices))[:_MOST_NETWORKS]:
        sides = [(_with_radius(both.x), _with_radius(both.y))] * FOLDS
        trained.append(_Network.fit(f"network on {both.name}", sides, survey.folds, random))
        yield trained[-1].member

    best = max(trained, key=lambda each: each.bound)
    is_curved = best.bound > _NEGLIGIBLE_GAIN + (1 + _LEAST_GAIN_SHARE) * survey.linear.bound
    if is_curved and max(best.x.shape[2], best.y.shape[2]) >= _LEAST_FOCUSED:
        yield _Network.fit(f"focused {best.member.name}", best.focused(survey.folds), survey.folds, random).member


def _with_radius(view: View) -> Tensor:
    """A shared scale shows in a row's length, which a small network learns poorly from many columns."""
    if view.numbers.shape[1] < 2:
        return view.inputs
    return torch.cat([view.inputs, tied_scores(view.numbers.square().sum(1, keepdim=True))], 1)


def kernel_networks(survey: Survey, random: Random) -> Iterator[Member]:
    """For a side whose many columns move together, as an image's do."""
    rows = survey.folds.trains.shape[1]
    if survey.compact == survey.plain or rows < _LEAST_ROWS or len(survey.x.continuous) > _MOST_KERNEL_ROWS:
        return
    x = kernel_features(survey.x, survey.plain.x, random)
    y = kernel_features(survey.y, survey.plain.y, random)
    linear = Linear.of("kernel variates", kernel_variates(x, y, survey.folds), survey.folds)
    if linear.bound > max(_NEGLIGIBLE_NATS, _PROMISING_SHARE * survey.linear.bound):
        sides = [(each.x, each.y) for each in linear.fits]
        yield _Network.fit("network on kernel variates", sides, survey.folds, random).member


@dataclass(frozen=True)
class _Network:
    """One critic for each fold, with that fold's inputs ``x`` and ``y`` of all rows, and their held-out ``bound``."""

    critic: Separable
    weights: Tensor
    x: Tensor
    y: Tensor
    member: Member
    bound: float

    @classmethod
    def fit(cls, name: str, sides: Sequence[tuple[Tensor, Tensor]], folds: Folds, random: Random) -> "_Network":
        """It starts at the inputs' Gaussian, and some training rows decide when it stops."""
        steps = min(_MOST_STEPS, math.ceil(_EPOCHS * folds.trains.shape[1] / BATCH))
        with training():
            x, y = (torch.stack(side) for side in zip(*sides, strict=True))
            critic = Separable(x.shape[2], y.shape[2])
            pools = [train + fold * x.shape[1] for fold, train in enumerate(folds.trains)]
            weights = fit(critic, Contrastive(), x.flatten(0, 1), y.flatten(0, 1), pools, steps, True, random).weights
        member = Member(name, list(map(Product, *critic.embed(weights, x, y))))
        return cls(critic, weights, x, y, member, trial_bound(member, folds))

    def focused(self, folds: Folds) -> list[tuple[Tensor, Tensor]]:
        """Each fold's inputs along the few directions that its score depends on: their active subspace.

        A network on many columns spends most of its rows on learning which to ignore. A second one is spared that.
        """
        with training():
            rows = folds.trains[:, :_SLOPE_ROWS, None].clone()
            x = self.x.take_along_dim(rows, 1).requires_grad_()
            y = self.y.take_along_dim(rows, 1).requires_grad_()
            left, right = self.critic.embed(self.weights.clone(), x, y)
            slopes = torch.autograd.grad((left @ right.mT).log_softmax(2).diagonal(dim1=1, dim2=2).sum(), [x, y])
        return list(zip(_along(self.x, slopes[0]), _along(self.y, slopes[1]), strict=True))


def _along(inputs: Tensor, slopes: Tensor) -> Tensor:
    """Inputs (folds, n, d) on the leading axes of their slopes, with unit spread."""
    if inputs.shape[2] < _LEAST_FOCUSED:
        return inputs
    sizes, axes = torch.linalg.eigh(slopes.mT @ slopes)
    sizes = sizes.mean(0)
    count = int((sizes >= _LEAST_SLOPE_SHARE * sizes[-1]).sum())
    projected = inputs @ axes[..., -min(count, _MOST_DIRECTIONS) :]
    return torch.nn.functional.normalize(projected, dim=1) * math.sqrt(inputs.shape[1])
