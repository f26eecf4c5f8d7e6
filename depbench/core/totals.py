"""Finding a totals row by its numbers."""

from collections.abc import Sequence

import numpy as np

from depbench.core.columns import Column

# A total may be the sum of values that were rounded afterwards.
_TOLERANCE = 1e-3
# A row that is not this many times as large as any other may equal their sum by chance, and does little harm.
_LEAST_RATIO = 5


def totals_row(columns: Sequence[Column]) -> int | None:
    """The place of the last or the first row, if in half of the numeric columns it is the sum of the other rows."""
    numeric = [column.values for column in columns if not (column.is_label or column.is_time)]
    if not numeric or len(numeric[0]) <= _LEAST_RATIO:
        return None
    for place, others in ((len(numeric[0]) - 1, slice(None, -1)), (0, slice(1, None))):
        sums = sum(_is_sum(float(values[place]), values[others]) for values in numeric)
        if 2 * sums >= len(numeric):
            return place
    return None


def _is_sum(total: float, others: np.ndarray) -> bool:
    if not np.isfinite(total) or abs(total) <= _LEAST_RATIO * abs(float(others[0])):  # Most end here, at no cost.
        return False
    parts = others[np.isfinite(others)].astype(np.float64)
    if np.abs(parts).max(initial=0) >= abs(total) / _LEAST_RATIO:
        return False
    return bool(abs((parts / total).sum() - 1) < _TOLERANCE)
