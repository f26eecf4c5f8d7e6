"""The held-out families of the ``hard`` suite, one of each kind. Develop no estimator on them: run them to publish.

Each family is a table with its name in capitals, which maps each variant to a function that makes the task.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from depbench.tasks.base import Task
from depbench.tasks.distributions import Additive, Cross, Gaussian
from depbench.tasks.hard.base import ImagePairs, Labelled, Tabulated, Unrelated, pairs_holding
from depbench.tasks.kernels import midpoints
from depbench.tasks.parts import Confounded, bend, embed, mask, rotate, side_by_side
from depbench.tasks.transforms import Mapped

# High information, spread unevenly. A variant is named for its nats.


def _uneven(pairs: int, nats: float) -> Task:
    """The k-th pair holds 1/k as much as the first."""
    shares = 1 / np.arange(1, pairs + 1)
    return rotate(bend(pairs_holding(nats * shares / shares.sum()), seed=1), seed=1)


UNEVEN = {"5": partial(_uneven, 10, 5.0), "8": partial(_uneven, 20, 8.0)}


# Uniform noise in several columns. A variant is named for the columns of x.

SLAB = {"3": partial(side_by_side, *[Additive(0.25)] * 3), "5": partial(side_by_side, *[Additive(0.75)] * 5)}


# Noise whose size depends on x.


@dataclass(frozen=True)
class Fan(Tabulated):
    """x ~ U(−1, 1), and y is normal about 0 with the standard deviation ``spread`` of x."""

    spread: Callable[[np.ndarray], np.ndarray]

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.uniform(-1, 1, size=n)
        return x, self.spread(x) * generator.normal(size=n)

    def _weights(self) -> np.ndarray:
        edges = np.geomspace(1e-3, 30, 600)  # Of |y|, since its sign tells nothing.
        above = special.ndtr(-edges / self.spread(midpoints(-1, 1))[:, None])
        return -np.diff(above, prepend=0.5, append=0)


def _bow_tie(x: np.ndarray) -> np.ndarray:
    return 0.05 + np.abs(x)


def _beats(x: np.ndarray) -> np.ndarray:
    return np.exp(1.2 * np.sin(3 * math.pi * x))


FAN = {"bow": partial(Fan, _bow_tie), "beats": partial(Fan, _beats)}


# Crosses side by side, then rotated. A variant is named for the number of blocks.


def _crosses(count: int, rho: float) -> Task:
    return rotate(side_by_side(*[Cross(rho)] * count), seed=count)


CROSSES = {"2": partial(_crosses, 2, 0.9), "4": partial(_crosses, 4, 0.85)}


# A signal that is no larger than the noise in any other direction. A variant is named for the columns of x.


def _haystack(columns: int, nats: tuple[float, ...]) -> Task:
    return embed(pairs_holding(nats), columns, private=columns - len(nats), seed=2)


HAYSTACK = {"100": partial(_haystack, 100, (0.8, 0.7)), "200": partial(_haystack, 200, (0.8,))}


# Pairs of striped images with one orientation. A variant is named for the number of orientations.

PIXELS = 12
CYCLES = (1.5, 2.5)
# Gratings of two classes differ by more than twice this in some pixel, so an image tells its class.
NOISE = 0.4


def gratings(angles: np.ndarray, cycles: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """From three arrays (n,), n images of a sine wave: (n, PIXELS²)."""
    down, across = np.indices((PIXELS, PIXELS)).reshape(2, -1) / PIXELS
    along = np.outer(np.cos(angles), across) + np.outer(np.sin(angles), down)
    return np.sin(2 * math.pi * cycles[:, None] * along + phases[:, None])


def _paint(orientations: int, classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    cycles = generator.uniform(*CYCLES, size=len(classes))
    phases = generator.uniform(0, 2 * math.pi, size=len(classes))
    images = gratings(math.pi * classes / orientations, cycles, phases)
    return images + generator.uniform(-NOISE, NOISE, size=images.shape)


GRATINGS = {str(count): partial(ImagePairs, count, partial(_paint, count)) for count in (3, 6)}


# A label that depends on the distance from 0 in a few columns among many. A variant is named for those few.


def _shell(used: np.ndarray, shells: int, classes: int) -> np.ndarray:
    """Equally likely shells about 0, which take the classes in turn."""
    share_inside = special.chdtr(used.shape[1], (used**2).sum(1))
    return (shells * share_inside).astype(int) % classes


def _shells(columns: int, used: tuple[int, ...], shells: int, classes: int) -> Labelled:
    return Labelled(columns, used, partial(_shell, shells=shells, classes=classes), classes, noise=0.05)


SHELL = {
    "2": partial(_shells, columns=20, used=(3, 15), shells=4, classes=2),
    "4": partial(_shells, columns=15, used=(0, 5, 6, 12), shells=3, classes=3),
}


# Log-normal amounts with a point mass at zero. A variant is named for the columns of x.


def _amounts(rho: float, weights: ArrayLike) -> Task:
    return mask(Mapped(Gaussian(rho=rho), torch.exp, torch.exp), weights)


def _three_accounts() -> Task:
    """The zeros of the first are independent, those of the second come together, and those of the third apart."""
    first = _amounts(0.8, [[1, 3], [3, 9]])
    second = _amounts(0.6, [[6, 1], [1, 2]])
    third = _amounts(0.7, [[1, 3], [3, 3]])
    return side_by_side(first, second, third)


AMOUNTS = {"1": partial(_amounts, 0.8, [[7, 2], [2, 9]]), "3": _three_accounts}


# Three columns of z that act together. A variant is named for the correlation that is left given z.


def _x_action(values: Tensor, z: Tensor) -> Tensor:
    first, second, third = z.split(1, 1)
    return first * second + third.abs() + (0.7 * (first + third).tanh()).exp() * values


def _y_action(values: Tensor, z: Tensor) -> Tensor:
    first, second, third = z.split(1, 1)
    return 2 * (first * second).tanh() + third.square() / 2 + (0.7 * (second + third).tanh()).exp() * values


def _surface(rho: float) -> Task:
    return Confounded(Gaussian(rho=rho), 3, _x_action, _y_action)


SURFACE = {"0": partial(_surface, 0.0), "0.7": partial(_surface, 0.7)}


# Independent variables with many columns. A variant is named for the columns of x.


def _clusters(n: int, generator: np.random.Generator) -> np.ndarray:
    """Eight clusters in 100 columns."""
    centres = np.random.default_rng(0).normal(size=(8, 100))
    return centres[generator.integers(len(centres), size=n)] + generator.normal(size=(n, centres.shape[1]))


def _walks(n: int, generator: np.random.Generator) -> np.ndarray:
    """A random walk of 200 steps in each row."""
    return generator.laplace(size=(n, 200)).cumsum(1)


MANY = {"100": partial(Unrelated, _clusters), "200": partial(Unrelated, _walks)}
