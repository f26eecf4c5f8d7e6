"""Writing times, ratios and memory."""

import math

from depbench.reports.blocks import number

_ROUNDS_TO_A_SECOND = 0.9995  # In milliseconds, it would be written as 1,000.


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "–"
    if seconds >= _ROUNDS_TO_A_SECOND:
        return f"{number(seconds, 2)} s"
    return f"{number(1000 * seconds, 2)} ms"


def times(ratio: float, digits: int = 2) -> str:
    return "–" if math.isnan(ratio) else f"{number(ratio, digits)}×"


def megabytes(value: float) -> str:
    return "under 1" if value < 1 else number(value, 2)
