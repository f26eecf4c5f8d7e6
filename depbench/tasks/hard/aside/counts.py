"""Log-normal amounts with a point mass at zero. A variant is named for the columns of a side."""

from functools import partial

import torch
from numpy.typing import ArrayLike

from depbench.tasks.base import Task
from depbench.tasks.gaussian import Gaussian
from depbench.tasks.parts.blocks import side_by_side
from depbench.tasks.parts.masking import mask
from depbench.tasks.transforms import Mapped


def _amounts(rho: float, weights: ArrayLike) -> Task:
    return mask(Mapped(Gaussian(rho=rho), torch.exp, torch.exp), weights)


def _three_accounts() -> Task:
    """The zeros of the first are independent, those of the second come together, and those of the third apart."""
    first = _amounts(0.8, [[1, 3], [3, 9]])
    second = _amounts(0.6, [[6, 1], [1, 2]])
    third = _amounts(0.7, [[1, 3], [3, 3]])
    return side_by_side(first, second, third)


AMOUNTS = {"1": partial(_amounts, 0.8, [[7, 2], [2, 9]]), "3": _three_accounts}
