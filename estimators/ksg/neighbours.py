"""Neighbour counts in the maximum norm. Rows with different labels are infinitely far apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from depbench.core.errors import UnsupportedError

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


def counts(x: Space, y: Space, z: Space, k: int) -> tuple[np.ndarray, ...]:
    """For each row, the rows closer than its k-th neighbour in (x, y, z): there, in (x, z), in (y, z) and in z.

    A row counts itself. One that has no k-th neighbour, or no continuous column, counts all that share its labels.
    """
    joint = x.joined(y).joined(z)
    margins = (x.joined(z), y.joined(z), z)
    if joint.width == 0:
        return tuple(space.sizes() for space in (joint, *margins))
    own = np.minimum(joint.sizes(), k)
    if joint.width > _TREE_COLUMNS:
        _check_scannable(joint)
        return own, *_scanned(x, y, z, k)
    radius = _radius(joint, k)
    return own, *(_closer(space, radius) for space in margins)


def _radius(joint: Space, k: int) -> np.ndarray:
    """Each row's distance to its k-th neighbour, or infinity."""
    radius = np.full(len(joint), np.inf)
    for group in joint.groups(more_than=k):
        tree = KDTree(joint.points[group], balanced_tree=False)
        # In the tree's own order, one query finds the last one's nodes in the cache.
        distances, _ = tree.query(tree.data[tree.indices], [k + 1], p=np.inf)
        radius[group[tree.indices]] = distances[:, 0]
    return radius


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


def _scanned(x: Space, y: Space, z: Space, k: int) -> tuple[np.ndarray, ...]:
    """The counts in (x, z), in (y, z) and in z, from all distances, a few rows at a time."""
    rows = len(x)
    result = np.stack([x.joined(z).sizes(), y.joined(z).sizes(), z.sizes()])
    if rows <= k:
        return tuple(result)
    step = max(1, _TILE_ELEMENTS // rows)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        in_z = _distances(z, part)
        in_xz = np.maximum(_distances(x, part), in_z)
        in_yz = np.maximum(_distances(y, part), in_z)
        radius = np.partition(np.maximum(in_xz, in_yz), k, axis=1)[:, k, None]
        result[:, part] = [np.count_nonzero(distances < radius, axis=1) for distances in (in_xz, in_yz, in_z)]
    return tuple(result)


def _distances(space: Space, part: slice) -> np.ndarray:
    """From these rows to all."""
    distances = np.zeros((len(space.labels[part]), len(space)))
    if space.width:
        cdist(space.points[part], space.points, "chebyshev", out=distances)
    if space.labels.any():
        distances[space.labels[part, None] != space.labels] = np.inf
    return distances
