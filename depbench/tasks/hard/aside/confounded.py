"""Three columns of z that act together. A variant is named for the correlation that is left given z."""

from functools import partial

from torch import Tensor

from depbench.tasks.base import Task
from depbench.tasks.gaussian import Gaussian
from depbench.tasks.parts.confounding import Confounded


def _x_action(values: Tensor, z: Tensor) -> Tensor:
    first, second, third = z.split(1, 1)
    return first * second + third.abs() + (0.7 * (first + third).tanh()).exp() * values


def _y_action(values: Tensor, z: Tensor) -> Tensor:
    first, second, third = z.split(1, 1)
    return 2 * (first * second).tanh() + third.square() / 2 + (0.7 * (second + third).tanh()).exp() * values


def _surface(rho: float) -> Task:
    return Confounded(Gaussian(rho=rho), 3, _x_action, _y_action)


SURFACE = {"0": partial(_surface, 0.0), "0.7": partial(_surface, 0.7)}
