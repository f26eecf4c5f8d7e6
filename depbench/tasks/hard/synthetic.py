"""The development families of the ``hard`` suite that are made of numbers alone: three of each kind.

Each family is a table with its name in capitals, which maps each variant to a function that makes the task.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.linalg import block_diag
from torch import Tensor

from depbench.tasks.base import Simulated, Task
from depbench.tasks.distributions import Additive, Cross, Gaussian, Sinusoid
from depbench.tasks.hard.base import ImagePairs, Labelled, Tabulated, Unrelated, pairs_holding
from depbench.tasks.kernels import NORMAL_REACH, midpoints
from depbench.tasks.parts import Confounded, bend, confound, embed, mask, rotate, side_by_side
from depbench.tasks.transforms import Mapped

# High information: 4 to 10 nats over 20 or 40 columns. A variant is named for its nats.


def _bent(pairs: int, nats: float) -> Task:
    return rotate(bend(pairs_holding([nats / pairs] * pairs), seed=pairs), seed=pairs)


def _shear(values: Tensor, lag: int) -> Tensor:
    """Move each column of the second half by a parabola of one in the first. The first half undoes it."""
    half = values.shape[1] // 2
    sheared = values.clone()
    sheared[:, half:] += 0.5 * values[:, :half].roll(lag, 1).square()
    return sheared


def _sheared() -> Task:
    return rotate(Mapped(pairs_holding([0.6] * 10), partial(_shear, lag=0), partial(_shear, lag=1)))


BENT = {"4": partial(_bent, 10, 4.0), "10": partial(_bent, 20, 10.0)}
SHEARED = {"6": _sheared}


# High information, spread unevenly. A variant is named for its nats.


def _uneven(pairs: int, nats: float) -> Task:
    """The k-th pair holds 1/k as much as the first."""
    shares = 1 / np.arange(1, pairs + 1)
    return rotate(bend(pairs_holding(nats * shares / shares.sum()), seed=1), seed=1)


UNEVEN = {"5": partial(_uneven, 10, 5.0), "8": partial(_uneven, 20, 8.0)}


# Tail dependence and skewed scale mixtures. A variant is named for the columns of x.


@dataclass(frozen=True)
class Clayton(Simulated):
    """One Clayton copula over ``dim`` columns of x and as many of y: small values come together."""

    dim: int
    theta: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        frailty = generator.gamma(1 / self.theta, size=(n, 1))
        lomax = generator.exponential(size=(2, n, self.dim)) / frailty
        x, y = (1 + lomax) ** (-1 / self.theta)
        return x, y

    def _chi2(self) -> float:
        # With tail dependence, each halving of the corner at 0 adds the same to the integral.
        return math.inf

    def _mi(self) -> float:
        shape = 1 / self.theta

        def lomax_entropy(columns: int) -> float:
            mean_log = special.digamma(shape + columns) - special.digamma(shape)
            return (shape + columns) * mean_log + math.lgamma(shape) - math.lgamma(shape + columns)

        return 2 * lomax_entropy(self.dim) - lomax_entropy(2 * self.dim)


@dataclass(frozen=True)
class Skewed(Tabulated):
    """Every column is skew · w + √w · N(0, 1), where the scale w is shared and is any one of ``scales``."""

    dim: int
    skew: float = 0.4
    scales: tuple[float, ...] = (0.1, 0.3, 1.0, 3.0, 10.0)

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scale = generator.choice(self.scales, size=(n, 1))
        x, y = self.skew * scale + np.sqrt(scale) * generator.normal(size=(2, n, self.dim))
        return x, y

    def _weights(self) -> np.ndarray:
        # A variable bears on w through its squared length alone, which over w is a non-central chi-square.
        scales = np.array(self.scales)[:, None]
        edges = np.geomspace(1e-6, 1e3, 1500)
        below = special.chndtr(edges / scales, self.dim, self.dim * self.skew**2 * scales)
        cells = np.diff(below, prepend=0, append=1).clip(min=0)
        return cells.T @ cells


COPULA = {"1": partial(Clayton, 1, 4.0), "3": partial(Clayton, 3, 2.0)}
SKEWED = {"3": partial(Skewed, 3)}


# Uniform noise in several columns. A variant is named for the columns of x.

SLAB = {"3": partial(side_by_side, *[Additive(0.25)] * 3), "5": partial(side_by_side, *[Additive(0.75)] * 5)}


# Curves and patterns in the plane of two scalars.


@dataclass(frozen=True)
class Board(Tabulated):
    """Uniform on the dark squares of a chessboard with an even number of ``squares`` per variable."""

    squares: int

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rank = generator.integers(self.squares, size=n)
        file = 2 * generator.integers(self.squares // 2, size=n) + rank % 2
        return (rank + generator.random(n)) / self.squares, (file + generator.random(n)) / self.squares

    def _weights(self) -> np.ndarray:
        colours = np.arange(self.squares) % 2
        return colours[:, None] == colours


@dataclass(frozen=True)
class Rings(Tabulated):
    """A point on one of several circles about 0, which are equally likely, plus normal ``noise``."""

    radii: tuple[float, ...]
    noise: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        radius = generator.choice(self.radii, size=n)
        angle = generator.uniform(0, 2 * math.pi, size=n)
        x_noise, y_noise = self.noise * generator.normal(size=(2, n))
        return radius * np.cos(angle) + x_noise, radius * np.sin(angle) + y_noise

    def _weights(self) -> np.ndarray:
        # Signs tell nothing, so one quadrant will do. Each ring has Rice's density.
        nodes = midpoints(0, max(self.radii) + NORMAL_REACH * self.noise, 300) / self.noise
        distance = np.hypot(nodes[:, None], nodes)
        radii = np.array(self.radii)[:, None, None] / self.noise
        return (np.exp(-((distance - radii) ** 2) / 2) * special.i0e(distance * radii)).sum(0)


BOARD = {"8": partial(Board, 8)}
RING = {"1": partial(Rings, (1.0,), 0.1), "2": partial(Rings, (0.5, 1.0), 0.04)}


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


# Uncorrelated blocks side by side, then rotated. A variant is named for the number of blocks.


@dataclass(frozen=True)
class Parabola(Tabulated):
    """x ~ U(−1, 1), and y = x² plus normal ``noise``."""

    noise: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.uniform(-1, 1, size=n)
        return x, x**2 + self.noise * generator.normal(size=n)

    def _weights(self) -> np.ndarray:
        x = midpoints(0, 1, 300)
        y = midpoints(-NORMAL_REACH * self.noise, 1 + NORMAL_REACH * self.noise, 300)
        return np.exp(-(((y - x[:, None] ** 2) / self.noise) ** 2) / 2)


def _rotated(block: Task, count: int) -> Task:
    return rotate(side_by_side(*[block] * count), seed=count)


PARABOLAS = {"4": partial(_rotated, Parabola(0.15), 4)}
WAVES = {"2": partial(_rotated, Sinusoid(2), 2), "3": partial(_rotated, Sinusoid(1), 3)}


# Crosses side by side, then rotated. A variant is named for the number of blocks.


def _crosses(count: int, rho: float) -> Task:
    return rotate(side_by_side(*[Cross(rho)] * count), seed=count)


CROSSES = {"2": partial(_crosses, 2, 0.9), "4": partial(_crosses, 4, 0.85)}


# A small signal in many columns with private noise. A variant is named for the columns of x.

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


# A signal that is no larger than the noise in any other direction. A variant is named for the columns of x.


def _haystack(columns: int, nats: tuple[float, ...]) -> Task:
    return embed(pairs_holding(nats), columns, private=columns - len(nats), seed=2)


HAYSTACK = {"100": partial(_haystack, 100, (0.8, 0.7)), "200": partial(_haystack, 200, (0.8,))}


# Pairs of images of one class. A variant is named for the number of classes.

_CANVAS = 11
_GLYPH = 7
# Ink is always brighter than this and paper never is, so an image tells its shape.
INK = 0.5


@cache
def bundled_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 1,797 digits that scikit-learn ships, as whole grey levels (1797, 64), and their classes."""
    from sklearn.datasets import load_digits  # Here, because listing the tasks imports this module.

    return load_digits(return_X_y=True)


def _digits(classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Noise below one grey level makes every row new, and rounding down gives the digit back."""
    images, labels = bundled_digits()
    by_class = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    starts = counts.cumsum() - counts
    chosen = by_class[starts[classes] + generator.integers(counts[classes])]
    return (images[chosen] + generator.random((len(classes), images.shape[1]))) / 17


def _glyphs() -> np.ndarray:
    """A square, a diamond, a plus and a cross: (4, 7, 7)."""
    reach = _GLYPH // 2
    down, across = np.abs(np.indices((_GLYPH, _GLYPH)) - reach)
    return np.stack([np.maximum(down, across) == reach, down + across == reach, down * across == 0, down == across])


def _shapes(classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The class's glyph, at any of 25 places and at any brightness, on noisy paper."""
    n = len(classes)
    images = generator.uniform(0, INK, size=(n, _CANVAS, _CANVAS))
    brightness = generator.uniform(INK, 2 * INK, size=(n, 1, 1))
    rows, columns = generator.integers(_CANVAS - _GLYPH + 1, size=(2, n, 1)) + np.arange(_GLYPH)
    images[np.arange(n)[:, None, None], rows[:, :, None], columns[:, None, :]] += brightness * _glyphs()[classes]
    return images


DIGITS = {"2": partial(ImagePairs, 2, _digits), "10": partial(ImagePairs, 10, _digits)}
SHAPES = {"4": partial(ImagePairs, 4, _shapes)}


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


# A label that depends on an interaction of a few columns among many. A variant is named for those few.


def _parity(used: np.ndarray) -> np.ndarray:
    return (used > 0).sum(1) % 2


def _gate(used: np.ndarray) -> np.ndarray:
    """The first column's third picks one of the other three, and that one's third is the label."""
    thirds = np.digitize(special.ndtr(used), [1 / 3, 2 / 3])
    return thirds[np.arange(len(used)), 1 + thirds[:, 0]]


GATE = {"4": partial(Labelled, columns=30, used=(17, 4, 22, 9), rule=_gate, classes=3, noise=0.1)}
PARITY = {
    "2": partial(Labelled, columns=20, used=(6, 13), rule=_parity, classes=2, noise=0.01),
    "3": partial(Labelled, columns=10, used=(1, 4, 8), rule=_parity, classes=2, noise=0.05),
}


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


# Counts with many levels. A variant is named for the columns of x.

# The sums stop here. What lies beyond changes no task's chi2 in its sixth digit.
_LEVELS = np.arange(400)


@dataclass(frozen=True)
class Overdispersed(Tabulated):
    """Two Poisson counts with one rate, which is gamma with this ``shape`` and ``scale``."""

    shape: float
    scale: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rate = generator.gamma(self.shape, self.scale, size=n)
        return generator.poisson(rate), generator.poisson(rate)

    def _weights(self) -> np.ndarray:
        x = _LEVELS[:, None]
        x_mass = stats.nbinom.pmf(x, self.shape, 1 / (1 + self.scale))
        return x_mass * stats.nbinom.pmf(_LEVELS, self.shape + x, (1 + self.scale) / (1 + 2 * self.scale))


@dataclass(frozen=True)
class Thinned(Tabulated):
    """x is a Poisson count of events, and y counts those that are ``kept``, each by chance."""

    mean: float
    kept: float

    def _rows(self, n: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = generator.poisson(self.mean, size=n)
        return x, generator.binomial(x, self.kept)

    def _weights(self) -> np.ndarray:
        y_mass = stats.poisson.pmf(_LEVELS, self.mean * self.kept)
        dropped_mass = stats.poisson.pmf(_LEVELS, self.mean * (1 - self.kept))
        dropped = _LEVELS[:, None] - _LEVELS
        return np.where(dropped >= 0, y_mass * dropped_mass[dropped], 0)


OVERDISPERSED = {"1": partial(Overdispersed, 2.0, 4.0)}
THINNED = {
    "1": partial(Thinned, 60.0, 0.65),
    "3": partial(side_by_side, Thinned(3.0, 0.5), Thinned(10.0, 0.4), Thinned(30.0, 0.3)),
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


# A continuous z that acts on both x and y. A variant is named for the correlation that is left given z.

# How many times as long as wide x and y of ``turning`` are.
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


# Independent variables with heavy tails. A variant is named for the columns of x.


def _pareto(n: int, generator: np.random.Generator) -> np.ndarray:
    """It has no mean."""
    return generator.pareto(0.7, size=n)


def _cauchy(n: int, generator: np.random.Generator) -> np.ndarray:
    """Five columns whose extremes come together."""
    return generator.normal(size=(n, 5)) / generator.normal(size=(n, 1))


def _purchases(n: int, generator: np.random.Generator) -> np.ndarray:
    """Thirty log-normal amounts, about a tenth of which are not zero. Busy rows have more of them, and larger."""
    activity = generator.lognormal(size=(n, 1))
    is_bought = generator.random((n, 30)) < activity / (activity + 12)
    return is_bought * activity * generator.lognormal(size=(n, 30))


HEAVY = {"1": partial(Unrelated, _pareto), "5": partial(Unrelated, _cauchy)}
SPARSE = {"30": partial(Unrelated, _purchases)}


# Independent variables with many columns. A variant is named for the columns of x.


def _clusters(n: int, generator: np.random.Generator) -> np.ndarray:
    """Eight clusters in 100 columns."""
    centres = np.random.default_rng(0).normal(size=(8, 100))
    return centres[generator.integers(len(centres), size=n)] + generator.normal(size=(n, centres.shape[1]))


def _walks(n: int, generator: np.random.Generator) -> np.ndarray:
    """A random walk of 200 steps in each row."""
    return generator.laplace(size=(n, 200)).cumsum(1)


MANY = {"100": partial(Unrelated, _clusters), "200": partial(Unrelated, _walks)}
