"""Neighbour counts in the maximum norm. Rows with different labels are infinitely far apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from depbench.core.errors import UnsupportedError

_TREE_COLUMNS = 12  # Beyond this a tree visits most rows anyway, and more slowly than a scan.
_TILE_ELEMENTS = 2**17
_MAX_SCAN = 2e11


class Space(NamedTuple):
    """``points`` is (n, columns) and may have no columns. ``labels`` is (n,), numbered from 0."""

    points: np.ndarray
    labels: np.ndarray

    def __add__(self, other: "Space") -> "Space":  # type: ignore[override]
        labels = self.labels * len(self.labels) + other.labels
        labels = np.unique(labels, return_inverse=True)[1] if labels.any() else labels
        return Space(np.hstack([self.points, other.points]), labels)

    def sizes(self) -> np.ndarray:
        """For each row, how many rows have its label."""
        return np.bincount(self.labels)[self.labels]

    def groups(self, more_than: int = 0) -> Iterator[np.ndarray]:
        parts = np.split(self.labels.argsort(kind="stable"), np.bincount(self.labels).cumsum()[:-1])
        return (rows for rows in parts if len(rows) > more_than)


def counts(x: Space, y: Space, z: Space, k: int) -> tuple[np.ndarray, ...]:
    """For each row, the rows closer than its k-th neighbour in (x, y, z): there, in (x, z), in (y, z) and in z.

    A row counts itself. One that has no k-th neighbour, or no continuous column, counts all that share its labels.
    """
    joint = x + y + z
    rows, columns = joint.points.shape
    own = np.minimum(joint.sizes(), k) if columns else joint.sizes()
    if columns > _TREE_COLUMNS:
        if rows**2 * columns > _MAX_SCAN:
            raise UnsupportedError(
                f"ksg would compare all pairs of {rows:,} rows in {columns} columns, which takes too long. "
                f"Pass at most {int((_MAX_SCAN / columns) ** 0.5):,} rows, or use infonce or cca."
            )
        return own, *_scanned(x, y, z, k)
    radius = np.full(rows, np.inf)
    for group in joint.groups(k) if columns else ():
        tree = KDTree(joint.points[group], balanced_tree=False)
        # In the tree's own order, one query finds the last one's nodes in the cache.
        radius[group[tree.indices]] = tree.query(tree.data[tree.indices], [k + 1], p=np.inf)[0][:, 0]
    return own, *(_closer(space, radius) for space in (x + z, y + z, z))


def _closer(space: Space, radius: np.ndarray) -> np.ndarray:
    result = space.sizes()
    for group in space.groups(1) if space.points.shape[1] else ():
        points = space.points[group]
        if points.shape[1] == 1:
            order = points[:, 0].argsort()
            result[group[order]] = _closer_on_a_line(points[order, 0], radius[group[order]])
        else:
            inside = np.nextafter(radius[group], 0).clip(max=1e100)
            result[group] = KDTree(points, 32).query_ball_point(points, inside, p=np.inf, return_length=True)
    return result


def _closer_on_a_line(values: np.ndarray, radius: np.ndarray) -> np.ndarray:
    low, high = values.searchsorted(values - radius), values.searchsorted(values + radius, "right")
    # The neighbour that set the radius is at an end. Only a difference, rounded as the radius was, tells exactly.
    return high - low - (values[high - 1] - values >= radius) - (values - values[low] >= radius)


def _scanned(x: Space, y: Space, z: Space, k: int) -> tuple[np.ndarray, ...]:
    rows = len(x.labels)
    result, step = np.stack([(x + z).sizes(), (y + z).sizes(), z.sizes()]), max(1, _TILE_ELEMENTS // rows)
    for start in range(0, rows if rows > k else 0, step):
        part = slice(start, start + step)
        in_z = _distances(z, part)
        in_xz, in_yz = (np.maximum(_distances(side, part), in_z) for side in (x, y))
        radius = np.partition(np.maximum(in_xz, in_yz), k, axis=1)[:, k, None]
        result[:, part] = [np.count_nonzero(distances < radius, axis=1) for distances in (in_xz, in_yz, in_z)]
    return tuple(result)


def _distances(space: Space, part: slice) -> np.ndarray:
    points, labels = space
    found = cdist(points[part], points, "chebyshev") if points.shape[1] else np.zeros((len(labels[part]), len(labels)))
    return np.where(labels[part, None] == labels, found, np.inf) if labels.any() else found
