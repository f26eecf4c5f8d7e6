"""The warning for an undeclared side whose dtype seems to give it the wrong kind."""

import warnings

from torch import Tensor

from depbench.core.errors import DepbenchWarning
from depbench.estimators.penalties.batch import Batch
from depbench.estimators.penalties.levels import Levels

# So many batches, of at least so many rows, are looked at. Later ones are spared the cost.
_INSPECTED_BATCHES = 3
_INSPECTED_FROM = 16
# Floats look like labels if they are whole numbers with at most so many values, and integers look like a quantity if
# they have more.
_MOST_USUAL_LABELS = 20
_LEAST_ROWS_A_LABEL = 3  # With fewer on average, few values are no sign of labels.


class Lookout:
    """It looks at a penalty's first batches, and warns at most once."""

    def __init__(self) -> None:
        self._batches_left = _INSPECTED_BATCHES

    def inspect(self, batch: Batch, declared: Levels) -> None:
        if self._batches_left == 0 or batch.rows < _INSPECTED_FROM:
            return
        self._batches_left -= 1
        reasons = []
        for name, side in (("s", batch.s), ("z", batch.z)):
            columns = side.columns()
            if name in declared or columns is None:
                continue
            if batch.weight is not None:
                columns = columns[batch.weight[..., 0] > 0]
            reasons.append(_misreading(name, columns.detach().flatten(0, -2)))
        if any(reasons):
            self._batches_left = 0
            warnings.warn(" ".join(filter(None, reasons)), DepbenchWarning, stacklevel=4)


def _misreading(name: str, columns: Tensor) -> str | None:
    rows = len(columns)
    for column in columns.T:
        values = column.unique()
        if column.is_floating_point() and _look_like_labels(values, rows):
            return (
                f"{name} has a float dtype, so it is read as a quantity, but it has a column of only {len(values)} "
                f"values. Pass levels={{{name!r}: {len(values)}}} for labels numbered from 0, or "
                f"levels={{{name!r}: None}} to keep this reading."
            )
        if not column.is_floating_point() and _look_like_a_quantity(values, rows):
            return (
                f"{name} has an integer dtype, so it is read as labels, but it has a column of {len(values)} values in "
                f"{rows} rows. Pass levels={{{name!r}: None}} for a quantity, or the count of labels to keep this "
                "reading."
            )
    return None


def _look_like_labels(values: Tensor, rows: int) -> bool:
    """Two values do even if they are not whole: they may be standardised labels."""
    if not 2 <= len(values) <= min(_MOST_USUAL_LABELS, rows / _LEAST_ROWS_A_LABEL):
        return False
    return len(values) == 2 or not values.frac().any()


def _look_like_a_quantity(values: Tensor, rows: int) -> bool:
    """In a small batch, it is enough that most rows have a value of their own."""
    return len(values) > min(_MOST_USUAL_LABELS, max(rows, _INSPECTED_FROM) / 2)
