"""Conditioning on a discrete z: estimate within each level, then average."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples
from depbench.estimators.base import Estimator

WEIGHTINGS = ("frequency", "uniform")


def usable_strata(method: Estimator, data: Samples) -> list[Tensor]:
    strata = [rows for rows in data.strata() if len(rows) >= method.min_rows]
    if not strata:
        raise InputError(f"{method.name} needs at least {method.min_rows} rows in a level of z; none has them.")
    return strata


def stratum_weights(sizes: Sequence[float], weighting: str) -> list[float]:
    """Shares by frequency (CHI2 Eq. 4) or equal ones (CHI2 Eq. 27)."""
    total = sum(sizes)
    return [size / total if weighting == "frequency" else 1 / len(sizes) for size in sizes]


def by_strata(method: Estimator, data: Samples, weighting: str, within: Callable[[Samples], Estimate]) -> Estimate:
    """Average ``within(stratum)`` over the levels of z's discrete columns."""
    strata = usable_strata(method, data)
    if data.z.discrete.shape[1] == 0:
        return within(data)
    parts = []
    for rows in strata:
        stratum = data.take(rows)
        parts.append(Estimate(0.0, method.measure, (0.0, 0.0)) if stratum.has_constant_side else within(stratum))
    sizes = [len(rows) for rows in strata]
    result = combine(parts, stratum_weights(sizes, weighting), sum(sizes) if weighting == "frequency" else None)
    if left_out := len(data) - sum(sizes):
        note = f"{left_out} rows lie in levels of z with fewer than {method.min_rows} rows and were left out."
        return result.doubted(note) if left_out > 0.05 * len(data) else result.noted(note)
    return result


def combine(parts: Sequence[Estimate], weights: Sequence[float], rows: int | None = None) -> Estimate:
    """A weighted mean of independent estimates. Give ``rows`` if the weights were counted from a sample."""
    pairs = list(zip(weights, parts, strict=True))
    value = sum(weight * part.value for weight, part in pairs)
    interval = None
    spans = [(weight, part.value, part.interval) for weight, part in pairs if part.interval is not None]
    if len(spans) == len(parts):
        between = Z_95**2 * sum(weight * (part.value - value) ** 2 for weight, part in pairs) / (rows or math.inf)
        below, above = (
            math.sqrt(between + sum((weight * (span[end] - centre)) ** 2 for weight, centre, span in spans))
            for end in (0, 1)
        )
        interval = (value - below, value + above)
    details: dict[str, Any] = {"strata": tuple(parts), "stratum_weights": tuple(weights)}
    if correlations := [part.details["hgr"] for part in parts if "hgr" in part.details]:
        details["hgr"] = max(correlations)
    result = Estimate(value, parts[0].measure, interval, details=details)
    result = result.noted(*(warning for part in parts for warning in part.warnings))
    return replace(
        result, reliable=all(part.reliable for part in parts), diagnosed=all(part.diagnosed for part in parts)
    )
