"""A second opinion on a smooth model of two scalar sides."""

from dataclasses import replace

from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators.models.tables import table_estimate
from depbench.estimators.transforms import ranks


def checked_against_bins(result: Estimate, data: Samples, random: Random) -> Estimate:
    """Smoothing only ever loses dependence. Fine unsmoothed bins are noisier, but show how much was lost."""
    assert result.interval is not None
    low, high, found = *result.interval, result.value
    for size in (400, 100, 25):
        if (count := len(data) // size) < 2:
            continue
        x, y = (
            side.codes() if side.is_discrete else ranks(side.continuous, random)[:, 0] * count // len(data)
            for side in (data.x, data.y)
        )
        table = table_estimate(x, y, "chi2", debias=True)
        assert table.interval is not None
        found = max(found, table.interval[0])
        if table.value + table.interval[0] > 2 * result.value:
            high = max(high, table.interval[1])
    result = replace(result, interval=(low, high))
    if found > 1.05 * result.value + 0.02:
        return result.doubted(f"Smoothing hides dependence in tails or at edges: fine bins show at least {found:.3g}.")
    return result
