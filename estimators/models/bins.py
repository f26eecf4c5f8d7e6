"""A second opinion on a smooth model of two scalar sides."""

import math
from dataclasses import replace

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.models.tables import table_estimate
from depbench.estimators.transforms import ranks


def checked_against_bins(result: Estimate, data: Samples, random: Random, adopt: bool = False) -> Estimate:
    """Smoothing only ever loses dependence. Fine unsmoothed bins are noisier, but show how much was lost.

    If they show clearly more, the result is doubted, and with ``adopt`` it takes their value. Bins lose some too.
    """
    assert result.interval is not None
    (low, high), found = result.interval, []
    for count in _bin_counts(len(data), result.measure):
        x, y = (
            side.codes() if side.is_discrete else ranks(side.continuous, random)[:, 0] * count // len(data)
            for side in (data.x, data.y)
        )
        table = table_estimate(x, y, result.measure, debias=True)
        assert table.interval is not None
        found.append((table.interval[0], table.value))
        if table.value + table.interval[0] > 2 * result.value:
            high = max(high, table.interval[1])
    least, value = max(found, default=(-math.inf, math.nan))
    if least <= max(result.value, 1.05 * result.value) + 0.02:
        return replace(result, interval=(low, high))
    reason = f"Smoothing hides fine structure, or dependence in tails or at edges: bins show at least {least:.3g}."
    if adopt:
        details = {**result.details, "smooth_value": result.value}
        result, low = replace(result, value=value, details=details), least
        reason += " The value is theirs, and may still be too low."
    return replace(result, interval=(low, high)).doubted(reason)


def doubted_by_bins(result: Estimate, data: Samples, random: Random) -> Estimate:
    """The same check where it applies, to one continuous column a side. It leaves value and interval as they are."""
    if data.x.is_discrete or data.y.is_discrete or (data.x.width, data.y.width, data.z.width) != (1, 1, 0):
        return result
    return replace(checked_against_bins(result, data, random), interval=result.interval)


def _bin_counts(rows: int, measure: str) -> list[int]:
    """The jackknife corrects chi2 in a table however sparse. For mi it needs a few rows in each cell."""
    counts = (
        [rows // size for size in (400, 100, 25)]
        if measure == "chi2"
        else [math.isqrt(rows // size) for size in (30, 5)]
    )
    return [count for count in counts if count >= 2]
