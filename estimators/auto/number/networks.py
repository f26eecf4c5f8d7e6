"""Separable networks as members of the pool."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member, Product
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
# Their features take 3 kB a row and side.
_MOST_KERNEL_ROWS = 100_000


def networks(survey: Survey, random: Random) -> Iterator[Member]:
    """On the views that suit a Gaussian best, or failing that the compact ones, and on the screened ones."""
    if survey.folds.trains.shape[1] < _LEAST_ROWS:
        return
    choices = [survey.compact, survey.screened or survey.compact]
    if survey.linear.bound > _NEGLIGIBLE_NATS:
        choices.insert(0, survey.linear_views)
    for both in list(dict.fromkeys(choices))[:_MOST_NETWORKS]:
        yield _network(
            f"network on {both.name}", [(_with_radius(both.x), _with_radius(both.y))] * FOLDS, survey.folds, random
        )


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
        yield _network("network on kernel variates", [(each.x, each.y) for each in linear.fits], survey.folds, random)


def _network(name: str, sides: Sequence[tuple[Tensor, Tensor]], folds: Folds, random: Random) -> Member:
    """From each fold's inputs of all rows. It starts at their Gaussian, and some training rows decide when it stops."""
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * folds.trains.shape[1] / BATCH))
    with training():
        x, y = (torch.stack(side) for side in zip(*sides, strict=True))
        critic = Separable(x.shape[2], y.shape[2])
        pools = [train + fold * x.shape[1] for fold, train in enumerate(folds.trains)]
        weights = fit(critic, Contrastive(), x.flatten(0, 1), y.flatten(0, 1), pools, steps, True, random).weights
    return Member(name, list(map(Product, *critic.embed(weights, x, y))))
