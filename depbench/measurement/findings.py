"""What ``measure`` finds, as plain data. The modules that word it and draw it import this one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from depbench.core.doubts import Doubt
from depbench.estimators.probes.result import Audit

# Dependence is found where the p-value is at most this.
LEVEL = 0.05


@dataclass(frozen=True)
class Entry:
    """One estimator's answer. ``value`` to ``warnings`` are as in an ``Estimate``.

    Attributes:
        shuffled: What it reads once y is shuffled, within the levels of what is given. None if those are continuous.
        pvalue: Of its own permutation test where that is quick and valid, and otherwise of the ``auto`` test.
        test: Which test that was, or why there is none.
        rows: The rows behind ``value``.
    """

    estimator: str
    measure: str
    value: float
    interval: tuple[float, float] | None
    reliable: bool
    warnings: tuple[str, ...]
    shuffled: float | None
    pvalue: float | None
    test: str
    rows: int


@dataclass(frozen=True)
class Findings:
    """The fields of a ``Measurement``, which describes them."""

    estimates: tuple[Entry, ...]
    recommended: str | None
    evidence: str
    rows: int
    dropped_rows: int
    columns: tuple[Mapping[str, Any], ...]
    skipped: Mapping[str, str]
    warnings: tuple[str, ...]
    pvalue: float | None
    doubts: tuple[Doubt, ...]
    entropy_share: float | None
    ruled_out: float | None
    audit: Audit | None
    summary: str
