"""Conditioning on a discrete z: estimate within each level, then average."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import InputError
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator

WEIGHTINGS = ("frequency", "uniform")

# Of the share of the rows. Below it, what the small levels hold cannot move the mean by much.
SMALL_STRATA = Doubt(
    "small-strata", "{rows} rows lie in levels of z with fewer than {least} rows and were left out.", threshold=0.05
)


def usable_strata(method: Estimator, data: Samples) -> list[Tensor]:
    """The row numbers of each level of z that has enough rows for the method."""
    strata = [rows for rows in data.strata() if len(rows) >= method.min_rows]
    if not strata:
        raise InputError(f"{method.name} needs at least {method.min_rows} rows in a level of z; none has them.")
    return strata


def stratum_weights(sizes: Sequence[float], weighting: str) -> list[float]:
    """Shares by frequency (CHI2 Eq. 4) or equal ones (CHI2 Eq. 27)."""
    if weighting == "uniform":
        return [1 / len(sizes) for _ in sizes]
    total = sum(sizes)
    return [size / total for size in sizes]


def by_strata(method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Estimate]) -> Estimate:
    """Average ``within(stratum)`` over the levels of z's discrete columns."""
    strata = usable_strata(method, data)
    if data.z.discrete.shape[1] == 0:
        return within(data)

    sizes = [len(rows) for rows in strata]
    counted_rows = sum(sizes) if weighting == "frequency" else None
    parts = _estimate_each(method, data, strata, within)
    result = combine(parts, stratum_weights(sizes, weighting), counted_rows)

    left_out = len(data) - sum(sizes)
    if not left_out:
        return result
    doubt = SMALL_STRATA.about(rows=left_out, least=method.min_rows)
    if left_out > SMALL_STRATA.limit * len(data):
        return result.doubted(doubt)
    return result.noted(doubt.message)


def _estimate_each(
    method: Estimator, data: Samples, strata: Sequence[Tensor], within: Callable[[Samples], Estimate]
) -> list[Estimate]:
    """A stratum with a constant side counts as exactly 0, in the measure that the others came back in."""
    found = {}
    for index, rows in enumerate(strata):
        stratum = data.take(rows)
        if not stratum.has_constant_side:
            found[index] = within(stratum)
    measure = next((part.measure for part in found.values()), method.measure)
    zero = Estimate(0.0, measure, (0.0, 0.0))
    return [found.get(index, zero) for index in range(len(strata))]


def combine(parts: Sequence[Estimate], weights: Sequence[float], rows: int | None = None) -> Estimate:
    """A weighted mean of independent estimates, with all their doubts.

    Give ``rows`` if the weights were counted from a sample.
    """
    value = sum(weight * part.value for weight, part in zip(weights, parts, strict=True))
    details: dict[str, Any] = {"strata": tuple(parts), "stratum_weights": tuple(weights)}
    correlations = [part.details["hgr"] for part in parts if "hgr" in part.details]
    if correlations:
        details["hgr"] = max(correlations)

    result = Estimate(value, parts[0].measure, _combined_interval(parts, weights, value, rows), details=details)
    result = result.noted(*(warning for part in parts for warning in part.warnings))
    result = result.doubted(*(doubt for part in parts for doubt in part.doubts))
    return replace(
        result, reliable=all(part.reliable for part in parts), diagnosed=all(part.diagnosed for part in parts)
    )


def _combined_interval(
    parts: Sequence[Estimate], weights: Sequence[float], value: float, rows: int | None
) -> tuple[float, float] | None:
    """Each end adds up the parts' own margins in squares, and the noise of counted weights."""
    below = []
    above = []
    for weight, part in zip(weights, parts, strict=True):
        if part.interval is None:
            return None
        low, high = part.interval
        below.append((weight * (low - part.value)) ** 2)
        above.append((weight * (high - part.value)) ** 2)
    spread = sum(weight * (part.value - value) ** 2 for weight, part in zip(weights, parts, strict=True))
    from_weights = Z_95**2 * spread / (rows or math.inf)
    return value - math.sqrt(from_weights + sum(below)), value + math.sqrt(from_weights + sum(above))
