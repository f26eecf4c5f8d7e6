"""Conditioning on a categorical z: estimate within each of its levels, or strata, and average.

Weighted by frequency, that average is the conditional measure itself: I(x; y | z) = Σ p(z) I(x; y | z = level).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.progress import steps
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator
from depbench.estimators.groups import MIN_GROUPS, group_count

WEIGHTINGS = ("frequency", "uniform")

# The threshold is a share of the rows. Below it, what the small levels hold cannot move the mean by much.
SMALL_STRATA = Doubt(
    "small-strata", "{rows} rows lie in levels of z with fewer than {needed} and were left out.", threshold=0.05
)


def usable_strata(method: Estimator, data: Samples, min_rows: int = 0) -> list[Tensor]:
    """The row numbers of each level of z that has ``min_rows``, and enough groups for the method's folds."""
    min_rows = max(min_rows, method.min_rows)
    strata = [rows for rows in data.strata() if len(rows) >= min_rows]
    if _has_folds_of_groups(method, data):
        strata = [rows for rows in strata if group_count(data, rows) >= MIN_GROUPS]
    if not strata:
        raise UnsupportedError(
            f"{method.name} needs at least {_needed(method, data, min_rows)} in a level of z; none has them."
        )
    return strata


def _has_folds_of_groups(method: Estimator, data: Samples) -> bool:
    return data.groups is not None and method.traits.takes_groups


def _needed(method: Estimator, data: Samples, min_rows: int) -> str:
    if _has_folds_of_groups(method, data):
        return f"{min_rows} rows and {MIN_GROUPS} groups"
    return f"{min_rows} rows"


def stratum_weights(sizes: Sequence[float], weighting: str) -> list[float]:
    """Shares by frequency (CHI2 Eq. 4) or equal ones (CHI2 Eq. 27)."""
    if weighting == "uniform":
        return [1 / len(sizes) for _ in sizes]
    total = sum(sizes)
    return [size / total for size in sizes]


def by_strata(
    method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Estimate], min_rows: int = 0
) -> Estimate:
    """Average ``within(stratum)`` over the levels of z's discrete columns that have enough rows.

    Enough is the method's ``min_rows``, or this ``min_rows`` if it is more.
    """
    min_rows = max(min_rows, method.min_rows)
    strata = usable_strata(method, data, min_rows)
    if data.z.discrete.shape[1] == 0:
        return within(data)

    sizes = [len(rows) for rows in strata]
    group_counts = [group_count(data, rows) for rows in strata]
    counted = min(sum(group_counts), group_count(data)) if weighting == "frequency" else None
    share_groups = sum(group_counts) > group_count(data)
    parts = _estimate_each(method, data, strata, within)
    result = combine(parts, stratum_weights(sizes, weighting), counted, independent=not share_groups)

    left_out = len(data) - sum(sizes)
    if not left_out:
        return result
    doubt = SMALL_STRATA.about(rows=left_out, needed=_needed(method, data, min_rows))
    if left_out > SMALL_STRATA.limit * len(data):
        return result.doubted(doubt)
    return result.noted(doubt.message)


def _estimate_each(
    method: Estimator, data: Samples, strata: Sequence[Tensor], within: Callable[[Samples], Estimate]
) -> list[Estimate]:
    """A stratum with a constant variable counts as exactly 0, in the measure that the others came back in."""
    found = {}
    for index, rows in enumerate(steps(strata)):
        stratum = data.take(rows)
        if not stratum.has_constant_side:
            found[index] = within(stratum)
    measure = next((part.measure for part in found.values()), method.measure)
    zero = Estimate(0.0, measure, (0.0, 0.0))
    return [found.get(index, zero) for index in range(len(strata))]


def combine(
    parts: Sequence[Estimate], weights: Sequence[float], rows: int | None = None, independent: bool = True
) -> Estimate:
    """A weighted mean of estimates, with all their doubts.

    Args:
        parts: The estimates.
        weights: They sum to 1.
        rows: The independent rows that the weights were counted from, if they were.
        independent: False if the parts' errors may be correlated, as when they share groups.
    """
    value = sum(weight * part.value for weight, part in zip(weights, parts, strict=True))
    details: dict[str, Any] = {"strata": tuple(parts), "stratum_weights": tuple(weights)}
    correlations = [part.details["hgr"] for part in parts if "hgr" in part.details]
    if correlations:
        details["hgr"] = max(correlations)
    models = [str(part.details["model"]) for part in parts if "model" in part.details]
    if models:
        details["model"] = "; ".join(dict.fromkeys(models))

    interval = _combined_interval(parts, weights, value, rows, independent)
    result = Estimate(value, parts[0].measure, interval, details=details)
    result = result.noted(*(warning for part in parts for warning in part.warnings))
    result = result.doubted(*(doubt for part in parts for doubt in part.doubts))
    return replace(
        result, reliable=all(part.reliable for part in parts), diagnosed=all(part.diagnosed for part in parts)
    )


def _combined_interval(
    parts: Sequence[Estimate], weights: Sequence[float], value: float, rows: int | None, independent: bool
) -> tuple[float, float] | None:
    """Each end adds up the parts' own margins, in squares if they are independent, and the noise of the weights.

    What a part's upper margin has beyond its lower one allows for a bias, which does not average out.
    """
    bias = 0.0
    below = []
    above = []
    for weight, part in zip(weights, parts, strict=True):
        if part.interval is None:
            return None
        low, high = part.interval
        below.append(weight * abs(low - part.value))
        above.append(min(weight * abs(high - part.value), below[-1]))
        bias += weight * abs(high - part.value) - above[-1]
    spread = sum(weight * (part.value - value) ** 2 for weight, part in zip(weights, parts, strict=True))
    from_weights = Z_95 * math.sqrt(spread / (rows or math.inf))
    if not independent:
        below = [sum(below)]
        above = [sum(above)]
    return value - math.hypot(from_weights, *below), value + bias + math.hypot(from_weights, *above)
