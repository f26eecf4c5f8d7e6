"""A small signal in many columns with private noise. A variant is named for the columns of a side."""

from functools import partial

import numpy as np
import torch
from scipy.linalg import block_diag

from depbench.tasks.base import Task
from depbench.tasks.gaussian import Gaussian
from depbench.tasks.hard.pairs import pairs_holding
from depbench.tasks.parts.maps import embed
from depbench.tasks.transforms import Mapped

_HIDDEN_COLUMNS = 24


def _factors(columns: int) -> Task:
    """Each column is a log-normal reading of six factors and of noise. Two of the factors hold 1.5 nats."""
    factors = pairs_holding([1.0, 0.5, 0, 0, 0, 0]).covariance
    loadings = block_diag(*np.random.default_rng(0).normal(scale=0.2, size=(2, columns, 6)))
    covariance = loadings @ factors @ loadings.T + 0.25 * np.eye(2 * columns)
    return Mapped(Gaussian(columns, covariance=covariance), torch.exp, torch.exp)


def _manifold(columns: int, nats: tuple[float, ...]) -> Task:
    """The pairs and eight columns of noise, through two layers of a random injective network."""
    hidden = embed(pairs_holding(nats), _HIDDEN_COLUMNS, private=8, seed=0)
    return embed(hidden, columns, private=0, seed=1)


FACTORS = {"100": partial(_factors, 100)}
MANIFOLD = {"100": partial(_manifold, 100, (1.0, 1.0)), "200": partial(_manifold, 200, (0.5, 0.3, 0.2))}
