"""One side as a function of the other.

Under noise, a row's nearest neighbour in x is hardly closer in y than its twelfth. Under a function it is much closer.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators.transforms import ranks

# Of the nearest neighbour's gap over the far one's, along one column. A function gives about 0.1, and noise 1.
SATURATED = Doubt(
    "saturated",
    "The estimate is saturated: one side is a function of the other as far as these rows can tell, "
    "so the true value may be infinite.",
    threshold=0.4,
)
# In several columns the nearest neighbour is itself further off, so a function gives a larger ratio.
_JOINT_RATIO = 0.55

FAR_NEIGHBOUR = 12
# These bound the time. Beyond a few columns together no neighbour is near in any case.
CHECKED_ROWS = 2000
_JOINT_COLUMNS = 4
_SINGLE_COLUMNS = 16


def saturation(data: Samples, random: Random) -> Doubt | None:
    """Is a continuous column a function of the other side, as far as the rows show? Then chi2 and mi are infinite."""
    if data.x.is_discrete or data.y.is_discrete or len(data) < 2 * FAR_NEIGHBOUR:
        return None
    rows = random.permutation(len(data))[:CHECKED_ROWS]
    x = ranks(data.x.continuous[rows], random).cpu().numpy()
    y = ranks(data.y.continuous[rows], random).cpu().numpy()
    return SATURATED.when(_fixes_a_column(x, y) or _fixes_a_column(y, x))


def _fixes_a_column(source: np.ndarray, target: np.ndarray) -> bool:
    for view, ratio in views(source):
        gaps = np.abs(target[near_and_far(view)] - target[:, None])
        near, far = np.median(gaps, axis=0)
        if (near < ratio * far).any():
            return True
    return False


def views(source: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The first columns together, then each alone; each with the ratio of gaps below which it shows a function."""
    if source.shape[1] > 1:
        yield source[:, :_JOINT_COLUMNS], _JOINT_RATIO
    for column in source.T[:_SINGLE_COLUMNS]:
        yield column[:, None], SATURATED.limit


def near_and_far(view: np.ndarray) -> np.ndarray:
    """The row numbers of each row's nearest neighbour and of its far one, shape (n, 2). No two rows may tie."""
    _, neighbours = KDTree(view).query(view, k=[2, FAR_NEIGHBOUR + 1])  # The first is the row itself.
    return neighbours
