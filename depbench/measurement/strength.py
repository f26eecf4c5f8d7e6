"""Putting an estimate on a scale that people know: a correlation, or a share of the entropy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from depbench.core.samples import Samples
from depbench.measurement.findings import Entry


@dataclass(frozen=True)
class EntropyShare:
    """The share of the entropy of one discrete side, ``"x"`` or ``"y"``, that the other tells. It may be a bound."""

    side: str
    share: float
    is_upper_bound: bool = False


def information(entry: Entry) -> float | None:
    """In nats: mi itself, or log(1 + chi2), which mi never exceeds. None for a measure without a scale."""
    value = max(0.0, entry.value)
    return {"mi": value, "chi2": math.log1p(value)}.get(entry.measure)


def as_correlation(entry: Entry) -> float | None:
    """The correlation of two Gaussian variables with this value: chi2 = ρ²/(1 − ρ²), and mi = −½ log(1 − ρ²)."""
    value = max(0.0, entry.value)
    squared = {"mi": -math.expm1(-2 * value), "chi2": value / (1 + value)}.get(entry.measure)
    return None if squared is None else math.sqrt(squared)


def entropy_share(entries: Sequence[Entry], data: Samples, best: Entry | None) -> EntropyShare | None:
    """From a reliable estimate of mi, ``best`` if it is one, or else chi2's bound. None unless a side is discrete."""
    discrete = [name for name, side in (("y", data.y), ("x", data.x)) if side.is_discrete and side.width]
    usable = [entry for entry in entries if entry.reliable and information(entry) is not None]
    if not discrete or not usable:
        return None
    entry = min(usable, key=lambda entry: (entry.measure != "mi", entry is not best))
    shares = getattr(data, discrete[0]).codes().bincount() / len(data)
    entropy = float(torch.special.entr(shares).sum())
    share = min(1.0, (information(entry) or 0.0) / entropy)
    return EntropyShare(discrete[0], share, is_upper_bound=entry.measure != "mi")
