"""Tasks for losses: remove s from x while moving x as little as possible. Each knows the least error that can do so.

``penalty("auto")`` was designed on those in ``DEVELOPMENT``, and on no other.

Example:
    >>> from depbench.core.randomness import Random
    >>> task = erasure_task("mean")
    >>> task.draw(10, Random(0)).x.shape, round(task.optimum(), 2)
    (torch.Size([10, 4]), 1.41)
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Normal

from depbench.core.errors import unknown_name
from depbench.core.randomness import Random


class Rows(NamedTuple):
    """A sample of a task.

    Attributes:
        x: (n, d) float32.
        s: (n,) labels from 0, or a float32 number.
        z: (n,) labels given which s is to be removed, if there are any.
        y: (n,) labels that should stay predictable, if there are any.
    """

    x: Tensor
    s: Tensor
    z: Tensor | None = None
    y: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Rows":
        return self._replace(
            **{name: variable[rows] for name, variable in self._asdict().items() if variable is not None}
        )

    def to(self, device: str) -> "Rows":
        return self._replace(
            **{name: variable.to(device) for name, variable in self._asdict().items() if variable is not None}
        )


class ErasureTask(ABC):
    """A distribution of (x, s), and the least error of any output that is independent of s.

    For an edit of x that error is the variance of the groups about their Wasserstein barycentre (Agueh and Carlier,
    2011), and optimal transport reaches it. So an error below the optimum proves a leak, whatever a probe says.

    Attributes:
        columns: The width of x.
        levels: The number of labels of s, or None for a continuous s; and that of z, if there is a z.
    """

    columns: int
    levels: dict[str, int | None]

    @abstractmethod
    def optimum(self) -> float:
        """The least mean error a row. Squared errors are summed over the columns."""

    @abstractmethod
    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        """Fresh rows. If ``balanced``, all labels of s are equally likely, so that a rare group counts as any other."""


def random_axes(columns: int) -> Tensor:
    """A fixed rotation (d, d). It keeps distances, and so the optimum, and hides the axes on which groups differ."""
    axes, triangle = torch.linalg.qr(Random(columns).normal(columns, columns))
    return axes * triangle.diagonal().sign()


def diagonal_axes(columns: int) -> Tensor:
    """Each pair of axes turned by 45°, so that unequal spreads become a correlation between equal ones."""
    turn = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=torch.float64) / 2**0.5
    return torch.block_diag(*[turn] * (columns // 2))


# Shapes: distributions with mean 0 and variance 1, each as the increasing map that makes it from a standard normal

# Maps are tabulated at these normal scores. One draw in 500 million lies beyond them, and is moved to the edge.
SCORES = np.linspace(-6.0, 6.0, 4801)
SCORE_SHARES = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()


def _mixture_quantiles(centres: tuple[float, ...], width: float, probabilities: np.ndarray) -> np.ndarray:
    """The quantiles of an even mixture of normals."""
    grid = np.linspace(min(centres) - 7 * width, max(centres) + 7 * width, 20_001)
    below = stats.norm.cdf(grid[:, None], centres, width).mean(1)
    return np.interp(probabilities, below, grid)


def _left_skewed(probabilities: np.ndarray) -> np.ndarray:
    return -stats.gamma.isf(probabilities, 2)


_QUANTILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": stats.norm.ppf,
    "uniform": stats.uniform.ppf,
    "laplace": stats.laplace.ppf,
    "exponential": stats.expon.ppf,
    "right-skewed": stats.gamma(2).ppf,
    "left-skewed": _left_skewed,
    "two-humps": partial(_mixture_quantiles, (-0.9, 0.9), 0.436),
    "two-peaks": partial(_mixture_quantiles, (-0.95, 0.95), 0.3),
    "three-peaks": partial(_mixture_quantiles, (-1.2, 0.0, 1.2), 0.3),
}


@cache
def shape_table(name: str) -> np.ndarray:
    """The quantiles of a shape at ``SCORES``."""
    quantiles = _QUANTILES[name](stats.norm.cdf(SCORES))
    centred = quantiles - SCORE_SHARES @ quantiles
    return centred / np.sqrt(SCORE_SHARES @ centred**2)


# Groups whose columns are independent along axes that they all share


@dataclass(frozen=True)
class Group:
    """One label of s. Each sequence describes the first axes; the other axes are standard normal."""

    share: float
    means: Sequence[float] = ()
    scales: Sequence[float] = ()
    shapes: Sequence[str] = ()

    def quantiles(self, columns: int) -> np.ndarray:
        """Each axis's quantiles at ``SCORES``: (d, scores)."""
        table = np.tile(SCORES, (columns, 1))
        for axis, shape in enumerate(self.shapes):
            table[axis] = shape_table(shape)
        table[: len(self.scales)] *= np.reshape(self.scales, (-1, 1))
        table[: len(self.means)] += np.reshape(self.means, (-1, 1))
        return table


class Groups(ErasureTask):
    """Labelled groups. Transport between them moves each axis by itself, from quantile to quantile.

    With Q_gj the quantile function of group g on axis j, the optimum is Σ_j ∫ Var_g[Q_gj(u)] du.

    Args:
        groups: Their shares sum to 1.
        axes: Makes the rotation (d, d) whose rows are the axes.
    """

    def __init__(self, columns: int, groups: Sequence[Group], axes: Callable[[int], Tensor] = random_axes) -> None:
        self.columns = columns
        self.levels = {"s": len(groups)}
        self.shares = np.array([group.share for group in groups])
        self._quantiles = np.stack([group.quantiles(columns) for group in groups])
        self._axes = axes(columns)

    def optimum(self) -> float:
        barycentre = np.average(self._quantiles, axis=0, weights=self.shares)
        variance = np.average((self._quantiles - barycentre) ** 2, axis=0, weights=self.shares)
        return float(variance.sum(0) @ SCORE_SHARES)

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        shares = torch.from_numpy(self.shares)
        if balanced:
            shares = torch.full_like(shares, 1 / len(shares))
        s = random.categorical(shares.expand(rows, -1))
        return Rows(self.given(s, random), s)

    def given(self, s: Tensor, random: Random) -> Tensor:
        """One x for each label in s: (n,) -> (n, d). Normal scores are looked up in their groups' quantiles."""
        spacing = SCORES[1] - SCORES[0]
        places = (random.normal(len(s), self.columns).clamp(SCORES[0], SCORES[-2]) - SCORES[0]) / spacing
        below = places.long()
        tables = torch.from_numpy(self._quantiles)
        group = s[:, None]
        axis = torch.arange(self.columns)
        values = torch.lerp(tables[group, axis, below], tables[group, axis, below + 1], places - below)
        return (values @ self._axes).float()


class GivenLabel(ErasureTask):
    """Groups within each of equally likely labels z. s is removed given z, so the optimum is the mean of theirs."""

    def __init__(self, *by_label: Groups) -> None:
        self.columns = by_label[0].columns
        self.levels = {**by_label[0].levels, "z": len(by_label)}
        self.by_label = by_label

    def optimum(self) -> float:
        return float(np.mean([task.optimum() for task in self.by_label]))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        candidates = [task.draw(rows, random, balanced) for task in self.by_label]
        z = random.categorical(torch.full((rows, len(candidates)), 1 / len(candidates)))
        row = torch.arange(rows)
        x = torch.stack([candidate.x for candidate in candidates])[z, row]
        s = torch.stack([candidate.s for candidate in candidates])[z, row]
        return Rows(x, s, z)


# A continuous s that moves the means and the scales of normal columns

Curve = Callable[[Tensor], Tensor]


class Quantity(ErasureTask):
    """s is standard normal, and along shared axes x_j = m_j(s) + σ_j(s) ε_j. The optimum is Σ_j Var m_j + Var σ_j.

    Args:
        means: m_j of the first axes. The others have 0.
        scales: σ_j of the last axes. The others have 1.
    """

    def __init__(self, columns: int, means: Sequence[Curve], scales: Sequence[Curve]) -> None:
        self.columns = columns
        self.levels = {"s": None}
        self._means = means
        self._scales = scales
        self._axes = random_axes(columns)

    def optimum(self) -> float:
        shares = torch.from_numpy(SCORE_SHARES)
        curves = torch.cat(self._moments(torch.from_numpy(SCORES)), dim=1)
        deviations = curves - shares @ curves
        return float(shares @ deviations.square().sum(1))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        s = random.normal(rows)
        return Rows(self.given(s, random), s.float())

    def given(self, s: Tensor, random: Random) -> Tensor:
        """One x for each value of s: (n,) -> (n, d)."""
        means, scales = self._moments(s)
        values = means + scales * random.normal(len(s), self.columns)
        return (values @ self._axes).float()

    def _moments(self, s: Tensor) -> tuple[Tensor, Tensor]:
        means = s.new_zeros(len(s), self.columns)
        for axis, curve in enumerate(self._means):
            means[:, axis] = curve(s)
        scales = torch.ones_like(means)
        for axis, curve in enumerate(self._scales, start=self.columns - len(self._scales)):
            scales[:, axis] = curve(s)
        return means, scales


# A classification task whose most accurate classifier is known at every parity gap

# The four cells, in the order (y, s) = (0, 0), (0, 1), (1, 0), (1, 1). Each is normal on two axes.
_SHARES = torch.tensor([0.25, 0.28, 0.35, 0.12], dtype=torch.float64)
_MEANS = torch.tensor([[-0.8, -0.7], [-1.2, 0.8], [1.2, -0.5], [0.6, 1.0]], dtype=torch.float64)
_SCALES = torch.tensor([[1.0, 0.9], [0.8, 1.1], [0.9, 1.0], [1.1, 0.8]], dtype=torch.float64)
_Y = torch.tensor([0, 0, 1, 1])
_S = torch.tensor([0, 1, 0, 1])

_REACH = 6.5  # The plane is integrated this far from the origin,
_NODES = 401  # on so many nodes an axis. The frontier is then right to 1e-4.
_MULTIPLIERS = np.linspace(0.0, 0.5, 101)  # The gap changes sign well before the last.


class Stakes(NamedTuple):
    """What answering 1 does at each x, as (n,) tensors.

    Attributes:
        label: P(y = 1 | x). The answer is wrong with the remaining probability.
        parity: P(s = 0 | x) / P(s = 0) − P(s = 1 | x) / P(s = 1). The parity gap is its mean product with the answer.
    """

    label: Tensor
    parity: Tensor

    def error_and_gap(self, answers: Tensor, shares: Tensor) -> tuple[float, float]:
        """Of boolean answers (n,) at points with these shares (n,). The gap is signed."""
        wrong = torch.where(answers, 1 - self.label, self.label)
        return float(shares @ wrong), float(shares @ (answers * self.parity))


class FairClassification(ErasureTask):
    """Predict y from x alone, with equal rates of positive answers in both groups of s.

    Error and gap are both linear in the answers. So the most accurate classifier at any gap answers 1 where
    2 P(y = 1 | x) − 1 > λ · parity(x), for some λ (Menon and Williamson, 2018).
    """

    def __init__(self, columns: int = 6) -> None:
        self.columns = columns
        self.levels = {"s": 2}
        self._axes = random_axes(columns)

    def optimum(self) -> float:
        return self.least_error(0.0)

    def least_error(self, gap: float) -> float:
        """The error of the best classifier whose parity gap is at most ``gap``."""
        gaps, errors = self.frontier
        return float(np.interp(gap, gaps, errors))

    @cached_property
    def frontier(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising gaps, from 0 to that of the best classifier of all, and the least error at each."""
        line = torch.linspace(-_REACH, _REACH, _NODES, dtype=torch.float64)
        joint = _joint_densities(torch.cartesian_prod(line, line))
        shares = joint.sum(1) / joint.sum()
        stakes = _stakes(joint)
        points = []
        for multiplier in _MULTIPLIERS[::-1]:
            answers = 2 * stakes.label - 1 > multiplier * stakes.parity
            points.append(stakes.error_and_gap(answers, shares))
        errors, gaps = np.transpose(points)
        kept = np.append(0.0, gaps[gaps > 0])
        return kept, np.interp(kept, gaps, errors)

    def stakes(self, x: Tensor) -> Stakes:
        plane = x.double() @ self._axes[:2].T
        return _stakes(_joint_densities(plane))

    def draw(self, rows: int, random: Random, balanced: bool = False) -> Rows:
        shares = _SHARES
        if balanced:
            shares = _SHARES / (2 * _group_shares()[_S])
        cell = random.categorical(shares.expand(rows, -1))
        values = random.normal(rows, self.columns)
        values[:, :2] = _MEANS[cell] + _SCALES[cell] * values[:, :2]
        return Rows((values @ self._axes).float(), _S[cell], y=_Y[cell])


def _group_shares() -> Tensor:
    return _S.bincount(_SHARES)


def _joint_densities(plane: Tensor) -> Tensor:
    """p(x, y, s) on the two axes that matter: (n, 2) -> (n, 4)."""
    return _SHARES * Normal(_MEANS, _SCALES).log_prob(plane[:, None]).sum(2).exp()


def _stakes(joint: Tensor) -> Stakes:
    cells = joint / joint.sum(1, keepdim=True)
    signs = 1 - 2 * _S
    return Stakes(cells @ _Y.double(), cells @ (signs / _group_shares()[_S]))


# The tasks by name


def _moments() -> ErasureTask:
    """Two groups that differ in mean, spread and correlation."""
    first = Group(0.5, scales=(1, 1, 0.5, 1.5))
    second = Group(0.5, means=(1.5, 0.5), scales=(1, 1.5, 1.5, 0.6, 1, 0.7))
    return Groups(6, [first, second])


def _mean() -> ErasureTask:
    """Three groups that differ in mean alone."""
    return Groups(4, [Group(0.4, means=(1.2, 0)), Group(0.35, means=(-0.6, 1)), Group(0.25, means=(-0.6, -1, 0.5))])


def _spread() -> ErasureTask:
    """Two groups that differ in spread alone."""
    return Groups(8, [Group(0.5, scales=(0.5, 0.6, 1.8, 1.5)), Group(0.5, scales=(1.7, 1.6, 0.7, 0.5))])


def _correlation() -> ErasureTask:
    """Standard normal columns in both groups. Each pair has a correlation of 0.8 in one, and of −0.8 in the other."""
    scales = (1.8**0.5, 0.2**0.5)
    return Groups(6, [Group(0.5, scales=scales * 3), Group(0.5, scales=scales[::-1] * 3)], diagonal_axes)


def _rare() -> ErasureTask:
    """One row in twenty is of a group with another mean and spread."""
    return Groups(5, [Group(0.95), Group(0.05, means=(2, 1), scales=(1, 0.5, 2))])


def _wide() -> ErasureTask:
    """Differences of mean and spread on four axes of 64."""
    return Groups(64, [Group(0.5, scales=(1, 1, 0.5, 2)), Group(0.5, means=(2, 1), scales=(1, 1, 2, 0.6))])


def _embedding() -> ErasureTask:
    """Differences of mean and spread on three axes of 384."""
    return Groups(384, [Group(0.5, scales=(1, 0.5, 2)), Group(0.5, means=(2,), scales=(1, 2.5, 0.6))])


def _given_label() -> ErasureTask:
    """The label moves x and predicts s. The difference of the groups' means changes its sign with the label."""
    first = Groups(6, [Group(0.7, means=(-1, 0.6)), Group(0.3, means=(-1, -0.9), scales=(1, 1, 1.8))])
    second = Groups(6, [Group(0.3, means=(1, -0.9), scales=(1, 1, 1, 0.5)), Group(0.7, means=(1, 0.6))])
    return GivenLabel(first, second)


def _continuous() -> ErasureTask:
    """A continuous s moves one mean along a line and one along a wave, and stretches one axis."""
    return Quantity(5, means=[lambda s: 0.8 * s, lambda s: 0.7 * torch.sin(2 * s)], scales=[lambda s: (0.4 * s).exp()])


def _circle() -> ErasureTask:
    """A continuous s turns the mean round a circle, and moves spread from one axis to another."""
    means = [lambda s: 1.2 * torch.cos(1.5 * s), lambda s: 1.2 * torch.sin(1.5 * s)]
    scales = [lambda s: 1 + 0.5 * torch.tanh(s), lambda s: 1 - 0.5 * torch.tanh(s)]
    return Quantity(8, means, scales)


def _shape() -> ErasureTask:
    """Three groups with one mean and covariance, that differ in shape on two axes."""
    peaked = Group(1 / 3, shapes=("two-peaks", "two-peaks"))
    edged = Group(1 / 3, shapes=("exponential", "uniform"))
    return Groups(4, [Group(1 / 3), peaked, edged])


def _shape_everywhere() -> ErasureTask:
    """Three groups with one mean and covariance, that differ in shape on every axis."""
    return Groups(4, [Group(1 / 3, shapes=(shape,) * 4) for shape in ("normal", "two-humps", "exponential")])


def _skew() -> ErasureTask:
    """Two groups that lean opposite ways on three axes."""
    return Groups(6, [Group(0.5, shapes=(shape,) * 3) for shape in ("right-skewed", "left-skewed")])


def _peaks() -> ErasureTask:
    """Three groups that have their peaks and heavy tails on different axes of eight."""
    first = Group(0.4, shapes=("two-humps", "laplace", "uniform"))
    second = Group(0.3, shapes=("laplace", "two-humps", "right-skewed"))
    third = Group(0.3, shapes=("three-peaks", "normal", "two-humps"))
    return Groups(8, [first, second, third])


TASKS: dict[str, Callable[[], ErasureTask]] = {
    "moments": _moments,
    "mean": _mean,
    "spread": _spread,
    "correlation": _correlation,
    "rare": _rare,
    "wide": _wide,
    "embedding": _embedding,
    "given-label": _given_label,
    "continuous": _continuous,
    "circle": _circle,
    "shape": _shape,
    "shape-everywhere": _shape_everywhere,
    "skew": _skew,
    "peaks": _peaks,
    "parity": FairClassification,
}
DEVELOPMENT = ("moments", "continuous", "shape", "shape-everywhere")
SHAPE_ALONE = ("shape", "shape-everywhere", "skew", "peaks")


@cache
def erasure_task(name: str) -> ErasureTask:
    if name not in TASKS:
        raise unknown_name("erasure task", name, TASKS)
    return TASKS[name]()
