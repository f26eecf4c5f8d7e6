"""Warnings for a training loop in which a penalty cannot do its job, and which the penalty cannot mend itself.

Each is given once. The checks look at the first few batches, or at calls 16, 32, 64 and so on, so their cost is nothing
over a run. Where a look would wait for a GPU or break a compiled graph, they need ``validate``.
"""

import warnings
from collections.abc import Iterable

import torch
from torch import Tensor

from depbench.core.errors import DepbenchWarning
from depbench.estimators.penalties.batch import Batch, Levels
from depbench.estimators.penalties.strata import Strata

_INSPECTED_BATCHES = 3
_INSPECTED_FROM = 16  # Rows.
# Floats look like labels if they are whole numbers with at most so many values, and integers look like a quantity if
# they have more.
_MAX_USUAL_LABELS = 20
_FIRST_REVIEW = 16  # Calls. Fewer are no training loop.
_MAX_REVIEW_GAP = 512


class Monitor:
    """Decides when a penalty's batches are looked at, and remembers what it has warned of."""

    def __init__(self) -> None:
        self._inspections_left = _INSPECTED_BATCHES
        self._calls = 0
        self._next_review = _FIRST_REVIEW
        self._reviewed_batches = 0
        self._reviewed_flawed = 0
        self._warned: set[str] = set()

    def inspect_kinds(self, batch: Batch, declared: Levels) -> None:
        """Warn if the dtype of an undeclared s or z seems to give it the wrong kind."""
        if self._inspections_left == 0 or batch.rows < _INSPECTED_FROM:
            return
        self._inspections_left -= 1
        reasons = []
        for name, variable in (("s", batch.s), ("z", batch.z)):
            columns = variable.columns()
            if name in declared or columns is None:
                continue
            if batch.weight is not None:
                columns = columns[batch.weight[..., 0] > 0]
            reasons.append(_wrong_kind(name, columns.detach().flatten(0, -2)))
        self._warn_once("kinds", " ".join(filter(None, reasons)))

    def is_review_due(self) -> bool:
        """Count a training call, and say whether the next three checks should run."""
        self._calls += 1
        if self._calls < self._next_review:
            return False
        self._next_review += min(self._calls, _MAX_REVIEW_GAP)
        return True

    def review_groups(self, value: Tensor, counts: dict[str, int]) -> None:
        """Warn if this batch scored 0, and most since the last review lacked a group or rows."""
        flawed = counts["tiny_batches"] + counts["incomplete_batches"]
        new_flawed = flawed - self._reviewed_flawed
        new_batches = counts["batches"] - self._reviewed_batches
        self._reviewed_flawed = flawed
        self._reviewed_batches = counts["batches"]
        if new_flawed > new_batches / 2 and not value.any():
            self._warn_once(
                "groups",
                f"{new_flawed} of the last {new_batches} batches had only one group of s, or too few rows, at some "
                "level of z. The penalty is 0 there, and removes nothing. Shuffle the rows, use larger batches, or "
                "sample the groups evenly.",
            )

    def review_bias(self, batch: Batch, min_rows: int = 64, rows_per_column: int = 8) -> None:
        """For a penalty that fits each batch without a correction: warn if chance is much of what it sees."""
        columns = batch.code.shape[-1]
        if batch.rows < max(min_rows, rows_per_column * columns):
            self._warn_once(
                "bias",
                f"Batches of {batch.rows} rows are small for a representation of width {columns}: this penalty is "
                "above 0 on them even under independence, and accumulating gradients does not average that away. Pass "
                "debias=True, or use penalty('auto').",
            )

    def review_directions(self, strata: Iterable[Strata], min_variance: float) -> None:
        """Warn if s shows in a direction of the standardised code whose variance is too low for the penalty to see."""
        if "directions" not in self._warned and any(_hides_attribute(each, min_variance) for each in strata):
            self._warn_once(
                "directions",
                "s can be predicted from a low-variance direction of the representation, which this penalty hardly "
                "sees. Pass whiten=True, or use penalty('auto').",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if message and topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, DepbenchWarning, stacklevel=5)


def _wrong_kind(name: str, columns: Tensor) -> str | None:
    rows = len(columns)
    for column in columns.T:
        values = column.unique()
        if column.is_floating_point() and _look_like_labels(values, rows):
            return (
                f"{name} has a float dtype, so it is read as a quantity, but it has a column of only {len(values)} "
                f"values. Pass levels={{{name!r}: {len(values)}}} for labels numbered from 0, or "
                f"levels={{{name!r}: None}} to keep this reading."
            )
        if not column.is_floating_point() and _look_continuous(values, rows):
            return (
                f"{name} has an integer dtype, so it is read as labels, but it has a column of {len(values)} values in "
                f"{rows} rows. Pass levels={{{name!r}: None}} for a quantity, or the count of labels to keep this "
                "reading."
            )
    return None


def _look_like_labels(values: Tensor, rows: int, min_rows_per_label: int = 3) -> bool:
    """Two values do even if they are not whole: they may be standardised labels."""
    if not 2 <= len(values) <= min(_MAX_USUAL_LABELS, rows / min_rows_per_label):
        return False
    return len(values) == 2 or not values.frac().any()


def _look_continuous(values: Tensor, rows: int) -> bool:
    """In a small batch, it is enough that most rows have a value of their own."""
    return len(values) > min(_MAX_USUAL_LABELS, max(rows, _INSPECTED_FROM) / 2)


def _hides_attribute(stratum: Strata, min_variance: float, rounding: float = 1e-10) -> bool:
    """Whether the principal components below ``min_variance`` are correlated with s far beyond chance.

    Under independence, n times the sum of squared correlations has a mean of one for each pair of columns.
    """
    weights = stratum.weights
    scores = stratum.standardized(stratum.code)
    if scores.shape[-1] >= scores.shape[-2] or not scores.isfinite().all():
        return False
    _, spreads, axes = torch.linalg.svd(scores / stratum.rows**0.5, full_matrices=False)
    is_thin = (spreads.square() < min_variance) & (spreads.square() > rounding)
    if not is_thin.any():
        return False
    components = stratum.standardized(scores @ axes[is_thin].T)
    attribute = stratum.standardized(stratum.design(stratum.s, 1))
    correlations = weights.moments(components, attribute)
    return bool(weights.effective * correlations.square().sum() > 3 * correlations.numel() + 40)
