"""Mutual information from nearest neighbours (Kraskov, Stögbauer and Grassberger 2004).

For each row, take the distance to its k-th nearest neighbour in the joint space, in the maximum norm. Count the rows
that are closer than that in x alone and in y alone, the row itself included. With ψ the digamma function,

    I(x; y) = ψ(k) + ψ(n) − mean[ψ(n_x) + ψ(n_y)].

Given z, the counts are taken in (x, z), (y, z) and z. Rows of different categories are infinitely far apart. Nothing is
fitted, so the method is accurate in a few columns. In many, the neighbours are not near, and the estimate is too low.

That bias grows with a neighbourhood's radius, which in d columns is (k / n)^(1/d). So the estimate is made with 4k
neighbours too, and the change is extrapolated to a radius of 0. The interval reaches further by that much.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.8)
    >>> result = depbench.estimate("ksg", *task.sample(5000, seed=0))
    >>> round(result.value, 1), round(task.truth("mi"), 1)
    (0.5, 0.5)
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import digamma
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError, UnsupportedError
from depbench.core.options import check_choice, check_count
from depbench.core.progress import steps
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.base import Statistic
from depbench.estimators.diagnostics.saturation import saturation
from depbench.estimators.models.cost import model_rows
from depbench.estimators.preprocessing import z_scores
from depbench.estimators.review import Reviewed
from depbench.estimators.traits import Cost, Traits

# Of the share of the rows that have no k-th neighbour with their labels.
RARE_LABELS = Doubt(
    "rare-labels",
    "{share:.0%} of the rows have too few others with the same labels. Merge rare labels.",
    threshold=0.05,
)
# Of the share of each column that a neighbourhood spans. The method takes the density to be flat across it.
FAR_NEIGHBOURS = Doubt(
    "far-neighbours",
    "In {columns} columns a row's neighbours span about {reach:.0%} of each column's values, "
    "so they are not near, and the estimate is biased. It needs far more rows.",
    threshold=0.4,
)

# Of the extrapolated bias as a share of the value, if it is not negligible in itself.
DRIFTING = Doubt(
    "drifting", "The estimate changes with the number of neighbours, so it may be off by {bias:.2g}.", threshold=0.5
)
_NEGLIGIBLE_NATS = 0.1
# The bias is read from an estimate with so many times the neighbours.
_WIDER = 4
# Neighbours' terms are correlated. In simulations with 3 of them, that raised the variance by a factor of 1.2 to 1.6.
_VARIANCE_INFLATION = 1.5

# Noise of this size is added to z-scores, since no two distances may tie.
_JITTER = 1e-10

# Beyond so many columns a tree visits most rows anyway, and more slowly than a scan.
_TREE_COLUMNS = 12
# Counting within a radius is faster with larger leaves than SciPy's default.
_COUNTING_LEAF = 32
# A tile of a scan stays in cache. A scan of more rows² × columns takes minutes.
_TILE_ELEMENTS = 2**17
_MAX_SCAN = 2e11
# Stands for an infinite radius, which the tree refuses.
_BOUNDLESS = 1e100


@dataclass(frozen=True)
class Space:
    """``points`` is (n, columns) and may have no columns. ``labels`` is (n,), numbered from 0."""

    points: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def width(self) -> int:
        return self.points.shape[1]

    @property
    def levels(self) -> int:
        return int(self.labels.max()) + 1

    def take(self, rows: np.ndarray) -> "Space":
        return Space(self.points[rows], self.labels[rows])

    def joined(self, other: "Space") -> "Space":
        """The columns of both, with a label for each pair of labels."""
        labels = self.labels * len(self) + other.labels
        if labels.any():
            _, labels = np.unique(labels, return_inverse=True)
        return Space(np.hstack([self.points, other.points]), labels)

    def sizes(self) -> np.ndarray:
        """For each row, how many rows have its label."""
        return np.bincount(self.labels)[self.labels]

    def groups(self, more_than: int) -> Iterator[np.ndarray]:
        """The row numbers of each label that has more rows than this."""
        parts = np.split(self.labels.argsort(kind="stable"), np.bincount(self.labels).cumsum()[:-1])
        return (rows for rows in parts if len(rows) > more_than)


@dataclass(frozen=True)
class Ksg(Reviewed):
    """mean[ψ(k) + ψ(n_z) − ψ(n_xz) − ψ(n_yz)], where n counts the rows closer than the k-th joint neighbour.

    This is the first estimator of Kraskov, Stögbauer and Grassberger (2004). Given z it is Frenzel and Pompe's (2007),
    against labels Ross's (2014), and on labels alone the digamma form of the table's sum. It runs on the CPU.

    Attributes:
        neighbours: k. More have less variance and more bias.
        margins: ``"normal"`` makes each column Gaussian, which keeps mi and removes heavy tails. ``"standard"``
            only divides by the deviation, as scikit-learn does.
        second_opinion: Check the estimate against other kinds of model. It never changes the value.
    """

    name: ClassVar[str] = "ksg"
    traits: ClassVar[Traits] = Traits(
        "mi", "Nearest neighbours (KSG)", cost=Cost(estimate_rows=model_rows, permutation="reuse"), columnwise=True
    )
    misfit: ClassVar[tuple[Doubt, ...]] = (FAR_NEIGHBOURS, DRIFTING)

    neighbours: int = 3
    margins: str = "normal"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("neighbours", self.neighbours)
        check_choice("margins", self.margins, ("normal", "standard"))

    def checks_itself(self, data: Samples) -> bool:
        """Its bias shows as the number of neighbours changes. What it fails to remove of a continuous z may not."""
        return data.z.is_discrete

    def from_samples(self, data: Samples, random: Random) -> Estimate:
        x, y, z = self._spaces(data, random)
        joint = x.joined(y).joined(z)
        terms, wider_terms = _terms(x, y, z, [self.neighbours, _WIDER * self.neighbours])
        variance = float(terms.var()) / len(data)
        if joint.width:
            variance *= _VARIANCE_INFLATION
        else:  # Near independence a table's terms vanish, and its noise does not.
            freedom = (x.levels - 1) * (y.levels - 1) * z.levels
            variance += freedom / (2 * len(data) ** 2)

        value = float(terms.mean())
        margin = Z_95 * math.sqrt(variance)
        bias = _extrapolated_bias(value, float(wider_terms.mean()), joint.width)
        result = Estimate(value, "mi", (value - margin - max(0.0, bias), value + margin + max(0.0, -bias)))
        drifting = DRIFTING.when(abs(bias) > max(_NEGLIGIBLE_NATS, DRIFTING.limit * value), bias=abs(bias))
        misfit = self._rare_labels(joint) or self._far_neighbours(joint) or drifting
        return result.doubted(misfit, saturation(data, random))

    def test_statistic(self, data: Samples, random: Random) -> tuple[Samples, Statistic]:
        x, y, z = self._spaces(data, random)

        def statistic(order: Tensor) -> float:
            return float(_terms(x, y.take(order.cpu().numpy()), z, [self.neighbours]).mean())

        return data, statistic

    def _spaces(self, data: Samples, random: Random) -> list[Space]:
        if len(data) <= self.neighbours:
            raise InputError(f"ksg needs more rows than its {self.neighbours} neighbours, but got {len(data)}.")
        draws = np.random.default_rng(random.seed())
        return [
            Space(self._points(variable, draws), variable.codes().cpu().numpy())
            for variable in (data.x, data.y, data.z)
        ]

    def _points(self, variable: Variable, draws: np.random.Generator) -> np.ndarray:
        noise = draws.standard_normal(variable.continuous.shape)
        if self.margins == "standard":
            return z_scores(variable.continuous.double()).cpu().numpy() + _JITTER * noise
        # Sorted draws, not quantiles: the digammas assume random spacings, and a regular grid would bias them.
        shuffle = draws.permutation(len(noise))  # It breaks ties.
        order = shuffle[variable.continuous.cpu().numpy()[shuffle].argsort(0, kind="stable")]
        points = np.empty_like(noise)
        np.put_along_axis(points, order, np.sort(noise, 0), 0)
        return points

    def _rare_labels(self, joint: Space) -> Doubt | None:
        others_needed = self.neighbours if joint.width else 1
        share = float((joint.sizes() <= others_needed).mean())
        return RARE_LABELS.if_above(share, share=share)

    def _far_neighbours(self, joint: Space) -> Doubt | None:
        if joint.width == 0:
            return None
        reach = float(np.median(self.neighbours / joint.sizes())) ** (1 / joint.width)
        return FAR_NEIGHBOURS.if_above(reach, reach=reach, columns=joint.width)


def _terms(x: Space, y: Space, z: Space, ks: Sequence[int]) -> np.ndarray:
    """Each row's term of the estimate, for each number of neighbours: shape (ks, n)."""
    joint, with_x, with_y, in_z = digamma(counts(x, y, z, ks))
    return joint + in_z - with_x - with_y


def _extrapolated_bias(value: float, wider_value: float, columns: int) -> float:
    """If it is proportional to the radius, as at an edge of the density. On a smooth density it is less."""
    if columns == 0:
        return 0.0
    return (wider_value - value) / (_WIDER ** (1 / columns) - 1)


def counts(x: Space, y: Space, z: Space, ks: Sequence[int]) -> np.ndarray:
    """For each row, the rows closer than its k-th neighbour in (x, y, z): there, in (x, z), in (y, z) and in z.

    A row counts itself. One that has no k-th neighbour, or no continuous column, counts all that share its labels.

    Returns:
        Shape (4, ks, n).
    """
    joint = x.joined(y).joined(z)
    margins = (x.joined(z), y.joined(z), z)
    if joint.width == 0:
        return np.array([[space.sizes()] * len(ks) for space in (joint, *margins)])
    own = [np.minimum(joint.sizes(), k) for k in ks]
    if joint.width > _TREE_COLUMNS:
        _check_scannable(joint)
        return np.array([own, *_scanned(x, y, z, ks)])
    radii = _radii(joint, ks)
    return np.array([own, *([_closer(space, radius) for radius in radii] for space in margins)])


def _radii(joint: Space, ks: Sequence[int]) -> np.ndarray:
    """Each row's distance to its k-th neighbour, or infinity: shape (ks, n)."""
    radii = np.full((len(ks), len(joint)), np.inf)
    for group in joint.groups(more_than=min(ks)):
        tree = KDTree(joint.points[group], balanced_tree=False)
        # In the tree's own order, one query finds the last one's nodes in the cache.
        distances, _ = tree.query(tree.data[tree.indices], [k + 1 for k in ks], p=np.inf)
        radii[:, group[tree.indices]] = distances.T
    return radii


def _closer(space: Space, radius: np.ndarray) -> np.ndarray:
    result = space.sizes()
    if space.width == 0:
        return result
    for group in space.groups(more_than=1):
        points = space.points[group]
        if space.width == 1:
            order = points[:, 0].argsort()
            result[group[order]] = _closer_on_a_line(points[order, 0], radius[group[order]])
        else:
            just_inside = np.nextafter(radius[group], 0).clip(max=_BOUNDLESS)
            tree = KDTree(points, _COUNTING_LEAF)
            result[group] = tree.query_ball_point(points, just_inside, p=np.inf, return_length=True)
    return result


def _closer_on_a_line(values: np.ndarray, radius: np.ndarray) -> np.ndarray:
    low = values.searchsorted(values - radius)
    high = values.searchsorted(values + radius, "right")
    # The neighbour that set the radius is at an end. Only a difference, rounded as the radius was, tells exactly.
    return high - low - (values[high - 1] - values >= radius) - (values - values[low] >= radius)


def _check_scannable(joint: Space) -> None:
    if len(joint) ** 2 * joint.width > _MAX_SCAN:
        raise UnsupportedError(
            f"ksg would compare all pairs of {len(joint):,} rows in {joint.width} columns, which takes too long. "
            f"Pass at most {int((_MAX_SCAN / joint.width) ** 0.5):,} rows, or use infonce or cca."
        )


def _scanned(x: Space, y: Space, z: Space, ks: Sequence[int]) -> np.ndarray:
    """The counts in (x, z), in (y, z) and in z, from all distances, a few rows at a time: shape (3, ks, n)."""
    rows = len(x)
    result = np.array([[space.sizes()] * len(ks) for space in (x.joined(z), y.joined(z), z)])
    reachable = [(place, k) for place, k in enumerate(ks) if k < rows]
    step = max(1, _TILE_ELEMENTS // rows)
    for start in steps(range(0, rows, step), "comparing rows"):
        part = slice(start, start + step)
        in_z = _distances(z, part)
        in_xz = np.maximum(_distances(x, part), in_z)
        in_yz = np.maximum(_distances(y, part), in_z)
        joint = np.maximum(in_xz, in_yz)
        for place, k in reachable:
            radius = np.partition(joint, k, axis=1)[:, k, None]
            result[:, place, part] = [np.count_nonzero(each < radius, axis=1) for each in (in_xz, in_yz, in_z)]
    return result


def _distances(space: Space, part: slice) -> np.ndarray:
    """From these rows to all."""
    distances = np.zeros((len(space.labels[part]), len(space)))
    if space.width:
        cdist(space.points[part], space.points, "chebyshev", out=distances)
    if space.labels.any():
        distances[space.labels[part, None] != space.labels] = np.inf
    return distances
