"""A continuous z that acts on both sides. A variant is named for the correlation that is left given z."""

from functools import partial

import torch
from torch import Tensor

from depbench.tasks.base import Task
from depbench.tasks.gaussian import Gaussian
from depbench.tasks.parts.confounding import Confounded, confound

# How many times as long as wide a side of ``turning`` is.
_ELONGATION = 3.0


def _drift(rho: float) -> Task:
    return confound(Gaussian(rho=rho))


def _turned(values: Tensor, z: Tensor, speed: float) -> Tensor:
    """An ellipse off the origin, turned about the origin by an angle that grows with z."""
    point = torch.complex(_ELONGATION * values[:, 0], 2 + values[:, 1])
    return torch.view_as_real(point * torch.exp(1j * speed * z[:, 0]))


def _turning(rho: float) -> Task:
    return Confounded(Gaussian(2, rho), 1, partial(_turned, speed=1.0), partial(_turned, speed=-0.7))


DRIFT = {"0": partial(_drift, 0.0), "0.7": partial(_drift, 0.7)}
TURNING = {"0": partial(_turning, 0.0), "0.7": partial(_turning, 0.7)}
