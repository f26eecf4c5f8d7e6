"""A second opinion on a smooth model of two scalar sides."""

import math
from dataclasses import replace

from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.models.tables import table_estimate
from depbench.estimators.transforms import ranks

# Of the lower end of the bins' interval over the smooth value, after a slack for values near 0.
SMOOTHED_AWAY = Doubt(
    "smoothed-away",
    "Smoothing hides fine structure, or dependence in tails or at edges: bins show at least {least:.3g}.{sequel}",
    threshold=1.05,
)
_SLACK = 0.02
_ADOPTED = " The value is theirs, and may still be too low."

# The jackknife corrects chi2 in a table however sparse, so its bins go by the rows in a bin. For mi it needs a few
# rows in each cell.
_CHI2_ROWS_PER_BIN = (400, 100, 25)
_MI_ROWS_PER_CELL = (30, 5)


def checked_against_bins(result: Estimate, data: Samples, random: Random, adopt: bool = False) -> Estimate:
    """Smoothing only ever loses dependence. Fine unsmoothed bins are noisier, but show how much was lost.

    If they show clearly more, the result is doubted, and with ``adopt`` it takes their value. Bins lose some too.
    """
    assert result.interval is not None
    low, high = result.interval
    readings = []
    for count in _bin_counts(len(data), result.measure):
        x = _binned(data.x, count, random)
        y = _binned(data.y, count, random)
        table = table_estimate(x, y, result.measure, debias=True)
        assert table.interval is not None
        table_low, table_high = table.interval
        readings.append((table_low, table.value))
        if (table.value + table_low) / 2 > result.value:  # Then the bins are probably right to read more.
            high = max(high, table_high)

    least, binned_value = max(readings, default=(-math.inf, math.nan))
    result = replace(result, interval=(low, high))
    if least <= max(result.value, SMOOTHED_AWAY.limit * result.value) + _SLACK:
        return result
    if not adopt:
        return result.doubted(SMOOTHED_AWAY.about(least=least, sequel=""))
    details = {**result.details, "smooth_value": result.value}
    adopted = replace(result, value=binned_value, interval=(least, high), details=details)
    return adopted.doubted(SMOOTHED_AWAY.about(least=least, sequel=_ADOPTED))


def doubted_by_bins(result: Estimate, data: Samples, random: Random) -> Estimate:
    """The same check where it applies, to one continuous column a side. It leaves value and interval as they are."""
    if not is_scalar_pair(data):
        return result
    return replace(checked_against_bins(result, data, random), interval=result.interval)


def is_scalar_pair(data: Samples) -> bool:
    """One continuous column a side, and no z."""
    is_continuous = not (data.x.is_discrete or data.y.is_discrete)
    return is_continuous and data.x.width == data.y.width == 1 and data.z.width == 0


def _binned(side: Variable, count: int, random: Random) -> Tensor:
    """Labels as they are, or a column cut into equally full bins."""
    if side.is_discrete:
        return side.codes()
    return ranks(side.continuous, random)[:, 0] * count // len(side.continuous)


def _bin_counts(rows: int, measure: str) -> list[int]:
    counts = {
        "chi2": [rows // size for size in _CHI2_ROWS_PER_BIN],
        "mi": [math.isqrt(rows // size) for size in _MI_ROWS_PER_CELL],
    }
    return [count for count in counts[measure] if count >= 2]
