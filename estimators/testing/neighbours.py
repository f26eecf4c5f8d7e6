"""Rows that resemble their neighbours on both sides, as a time series or a table of subjects does.

The variance of a correlation between two series is about 1 + 2 Σ ρ_x(lag) ρ_y(lag) times that of independent rows
(Bartlett 1935). So resemblance on one side is harmless, and so is a file that was merely sorted by x, y or z.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.samples import Samples, Variable

# Of ρ_x(1) ρ_y(1). At the threshold, a test at the 5% level rejects about 6%.
NEIGHBOURING_ROWS = Doubt(
    "neighbouring-rows",
    "The rows are not independent: neighbouring rows resemble each other on both sides (autocorrelation {x:.2f} and "
    "{y:.2f}), so a small p-value may be spurious. Pass serial=True if they are a time series, or groups= if several "
    "rows belong to one subject.",
    threshold=0.04,
)
# The chance that one side of independent rows seems to resemble its neighbours.
_FALSE_ALARMS = 1e-3
# The first rows and some of the columns tell.
_CHECKED_ROWS = 4000
_CHECKED_COLUMNS = 16
_LEAST_ROWS = 20
# z is taken out by these powers of its ranks, while they leave so many rows for each.
_POWERS = 5
_ROWS_PER_POWER = 10


def resembling_rows(data: Samples) -> Doubt | None:
    """The doubt, if neighbours resemble each other on both sides beyond what z and a sort explain."""
    if len(data) < _LEAST_ROWS or data.has_constant_side:
        return None
    x = _columns(data.x)
    y = _columns(data.y)
    strata = _sorted_runs(np.hstack([x, y]), np.concatenate([_is_text(data.x), _is_text(data.y)]), data.z)
    known = _powers(data.z, strata)
    return _doubt(_resemblances(x, strata, known).max(), _resemblances(y, strata, known).max())


def resembling_columns(values: Tensor, is_label: Sequence[bool], target: int | None, z: Variable) -> Doubt | None:
    """The same for a table (rows, columns) with NaN where missing: of a target and any column, or of any two."""
    if len(values) < _LEAST_ROWS:
        return None
    head = values[:_CHECKED_ROWS]
    if head.isnan().any():
        head = torch.where(head.isnan(), head.nanmedian(0).values, head).nan_to_num()
    columns = head.cpu().numpy()
    strata = _sorted_runs(columns, np.array(is_label, dtype=bool), z)
    known = _powers(z, strata)
    if target is None:
        second, first = np.sort(_resemblances(columns, strata, known))[-2:]
        return _doubt(first, second)
    own = _resemblances(columns[:, [target]], strata, known).max()
    return _doubt(_resemblances(np.delete(columns, target, 1), strata, known).max(), own)


def _doubt(x: float, y: float) -> Doubt | None:
    return NEIGHBOURING_ROWS.if_above(x * y, x=x, y=y)


def _autocorrelations(columns: np.ndarray) -> np.ndarray:
    """The lag-one autocorrelation of each centred column of (rows, k), or 0 where chance could explain it."""
    rows, count = columns.shape
    products = columns[1:] * columns[:-1]
    total = products.sum(0)
    # The larger of two deviations, since two rare values that happen to be neighbours fool the usual one.
    squares = np.square(columns).sum(0)
    deviation = np.maximum(squares / math.sqrt(rows), np.linalg.norm(products, axis=0))
    is_real = (total > ndtri(1 - _FALSE_ALARMS / count) * deviation) & (squares > 1e-12 * rows)
    return np.divide(total, squares, out=np.zeros(count), where=is_real)


def _columns(side: Variable) -> np.ndarray:
    """The first rows, continuous columns first."""
    continuous = side.continuous[:_CHECKED_ROWS].cpu().numpy()
    return np.hstack([continuous, side.discrete[:_CHECKED_ROWS].cpu().numpy().astype(continuous.dtype)])


def _is_text(side: Variable) -> np.ndarray:
    return np.concatenate([np.zeros(side.continuous.shape[1], bool), side.discrete_values[0].isnan().cpu().numpy()])


def _sorted_runs(columns: np.ndarray, is_text: np.ndarray, z: Variable) -> np.ndarray:
    """z's strata, split by every column that the rows are sorted by: within them, the sort explains nothing."""
    strata = z.codes()[:_CHECKED_ROWS].cpu().numpy()
    for _ in range(2):  # A first key and a second.
        order = np.argsort(strata, kind="stable")
        within = np.diff(strata[order]) == 0
        steps = np.diff(columns[order], axis=0)[within]
        is_sorted = (steps >= 0).all(0) | (steps <= 0).all(0)
        for index in np.flatnonzero(is_text):  # Text has no order here, but sorted text comes in one run a label.
            cells = len(np.unique(_crossed(strata, columns[:, index])))
            is_sorted[index] = np.count_nonzero(steps[:, index]) + len(np.unique(strata)) == cells
        if not is_sorted.any():
            break
        for index in np.flatnonzero(is_sorted)[:_CHECKED_COLUMNS]:
            strata = _crossed(strata, columns[:, index])
    return strata


def _crossed(strata: np.ndarray, column: np.ndarray) -> np.ndarray:
    codes = np.unique(column, return_inverse=True)[1]
    return np.unique(strata * len(column) + codes, return_inverse=True)[1]


def _centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    sums = np.zeros((strata.max() + 1, values.shape[1]))
    np.add.at(sums, strata, values)
    return values - sums[strata] / np.bincount(strata)[strata, None]


def _scores(columns: np.ndarray) -> np.ndarray:
    """Ranks from −1 to 1, of columns spread evenly over the side."""
    chosen = columns[:, :: max(1, math.ceil(columns.shape[1] / _CHECKED_COLUMNS))]
    return (2 * rankdata(chosen, axis=0) - 1) / len(columns) - 1


def _powers(z: Variable, strata: np.ndarray) -> np.ndarray:
    """Orthonormal functions of z's continuous columns."""
    scores = _scores(z.continuous[:_CHECKED_ROWS].cpu().numpy())
    powers = np.hstack([scores**power for power in range(1, _POWERS + 1)])
    return np.linalg.qr(_centred(powers[:, : len(scores) // _ROWS_PER_POWER], strata)).Q


def _resemblances(columns: np.ndarray, strata: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For some of the columns, that of its ranks or of their squares, which show a spread that drifts."""
    scores = _scores(columns)
    left = _centred(np.hstack([scores, scores**2]), strata)
    return _autocorrelations(left - known @ (known.T @ left)).reshape(2, -1).max(0)
