"""A separable network as a member of the pool."""

import math

from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member, Product
from depbench.estimators.neural.bounds import Contrastive
from depbench.estimators.neural.critics import Separable
from depbench.estimators.neural.fitting import BATCH, fit, training

_EPOCHS = 20
_MOST_STEPS = 2000


def network(name: str, x: Tensor, y: Tensor, folds: Folds, random: Random) -> Member:
    """Of inputs (n, a) and (n, b). It starts at their Gaussian, and some training rows decide when it stops."""
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * folds.trains.shape[1] / BATCH))
    critic = Separable(x.shape[1], y.shape[1])
    with training():
        weights = fit(critic, Contrastive(), x.clone(), y.clone(), list(folds.trains.clone()), steps, True, random).weights
    left, right = critic.embed(weights, x.expand(FOLDS, -1, -1), y.expand(FOLDS, -1, -1))
    return Member(name, list(map(Product, left, right)))
