"""The Gaussian copula of low rank."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.estimators.models.canonical import canonical
from depbench.estimators.models.ratios.critics import Product

# One pair then holds 6.9 nats. Nearer to 1, float32 scores hold only rounding.
_LARGEST_CORRELATION = 1 - 5e-7


class Variates(NamedTuple):
    """One fold's canonical variates of all rows, each (n, k), and the correlations (k,) to expect on new rows."""

    x: Tensor
    y: Tensor
    correlations: Tensor


def variates(x: Tensor, y: Tensor, train: Tensor) -> Variates:
    """The canonical pairs that stand out from chance on the training rows."""
    x = (x - x[train].mean(0)).double()
    y = (y - y[train].mean(0)).double()
    found = canonical(x[train], y[train])
    x_share = min(1.0, x.shape[1] / len(train))
    y_share = min(1.0, y.shape[1] / len(train))
    # The largest correlation between independent sides (Wachter 1980).
    by_chance = math.sqrt(x_share * (1 - y_share)) + math.sqrt(y_share * (1 - x_share))
    if x_share + y_share >= 1:
        by_chance = 1.0
    fitted = found.correlations[found.correlations > by_chance]
    # To first order, fitting the directions adds half of this on their own rows, and takes half away on others.
    excess = (x_share + y_share - 2 / len(train)) * (1 - fitted.square()) / fitted
    expected = (fitted - excess).clamp(0, _LARGEST_CORRELATION)
    count = len(fitted)
    return Variates((x @ found.left[:, :count]).float(), (y @ found.right[:, :count]).float(), expected)


def gaussian_critic(fit: Variates) -> Product:
    """T = Σ [ρ u v − ρ² (u² + v²) / 2] / (1 − ρ²) − ½ log(1 − ρ²)."""
    rho = fit.correlations
    residual = 1 - rho.square()
    slope = rho / residual
    u = fit.x.double()
    v = fit.y.double()
    x_alone = -0.5 * u.square() @ (rho * slope) - 0.5 * residual.log().sum()
    y_alone = -0.5 * v.square() @ (rho * slope)
    ones = torch.ones_like(x_alone)
    return Product(torch.column_stack([u * slope, x_alone, ones]), torch.column_stack([v, ones, y_alone]))
