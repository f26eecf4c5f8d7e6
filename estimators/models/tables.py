"""Contingency tables: the estimate for two categorical variables, and the rank histogram as a cross-check.

With counts n_ij and margins n_i and n_j, chi2 = Σ n_ij² / (n_i n_j) − 1 and mi = Σ (n_ij / n) log(n n_ij / (n_i n_j)).
Both are too high by a term in 1/n, which the jackknife removes. Leaving out one row changes only its cell's row and
column, so the jackknife has a closed form.

Cutting a continuous column into bins can only lose dependence. So a table of fine bins is a noisy lower bound, which
shows what a smooth model has missed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, Variable, level_count
from depbench.estimators.diagnostics.bias import mostly_bias
from depbench.estimators.groups import group_count, margin_of_mean, one_row_per_group
from depbench.estimators.preprocessing import ranks

# The threshold is the rows of the rarest level: the usual rule for a chi-square table.
SPARSE_TABLE = Doubt(
    "sparse-table",
    "The table is sparse: {rows} rows for {x_levels} × {y_levels} levels, the rarest of which has {rarest}.",
    threshold=5,
)
# With fewer rows for each free parameter a table is sparse too, however even its margins.
_ROWS_PER_PARAMETER = 2
# Several columns are joined into one table only with so many rows a cell. Otherwise a classifier does better.
_ROWS_PER_JOINT_CELL = 5


class _Cells(NamedTuple):
    """The occupied cells of a table, each with its count and its place; and the totals of the margins."""

    counts: Tensor
    row: Tensor
    column: Tensor
    row_totals: Tensor
    column_totals: Tensor


def fits_a_table(data: Samples) -> bool:
    """Both variables are discrete, and a table does not waste what separate columns could share."""
    if not (data.x.is_discrete and data.y.is_discrete and data.z.is_discrete):
        return False
    cells = level_count(data.x.codes()) * level_count(data.y.codes())
    return data.x.width == data.y.width == 1 or _ROWS_PER_JOINT_CELL * cells <= len(data)


def upper_limit(data: Samples, measure: str, max_lone_share: float = 0.05) -> float:
    """The most that mi or chi2 can be: the entropy of a categorical variable, or its levels less one; else infinity.

    The entropy is the upper end of its own interval. Where over ``max_lone_share`` of the rows are alone in their
    level, about as large a share of the population is in unseen levels (Good 1953), and nothing is known.
    """
    limit = math.inf
    for variable in (data.x, data.y):
        if not variable.is_discrete:
            continue
        codes = variable.codes()
        counts = codes.bincount()
        lone = int((counts == 1).sum())
        if lone > max_lone_share * len(codes):
            continue
        levels = len(counts) + lone
        surprises = -(counts.double() / len(codes)).log()[codes]
        entropy = float(surprises.mean()) + levels / group_count(data) + margin_of_mean(surprises, data.groups)
        limit = min(limit, levels - 1 if measure == "chi2" else min(entropy, math.log(levels)))
    return limit


def table_estimate(x: Tensor, y: Tensor, measure: str, debias: bool) -> Estimate:
    """CHI2 Eq. 13, or mi, from codes of shape (n,). The jackknife removes the 1/n bias and gives the interval."""
    n = len(x)
    cells = _occupied_cells(x, y)
    plain, without_one = _LEAVE_ONE_OUT[measure](cells)
    mean = float(cells.counts @ without_one) / n
    corrected = plain + (n - 1) * (plain - mean)

    jackknife_error = math.sqrt((n - 1) / n * float(cells.counts @ (without_one - mean).square()))
    # Near independence the jackknife's variance vanishes, and that of a chi-square statistic over n takes its place.
    freedom = (level_count(x) - 1) * (level_count(y) - 1)
    margin = math.hypot(Z_95 * jackknife_error, Z_95 * math.sqrt(2 * freedom) / n)

    value = corrected if debias else plain
    result = Estimate(value, measure, (corrected - margin, max(corrected + margin, value)), details={"model": "table"})
    return result.doubted(_sparse(cells, n, freedom) or mostly_bias(value, corrected))


def _occupied_cells(x: Tensor, y: Tensor) -> _Cells:
    n = len(x)
    places, counts = (x * n + y).unique(return_counts=True)
    return _Cells(counts.double(), places // n, places % n, x.bincount().double(), y.bincount().double())


def _sparse(cells: _Cells, rows: int, freedom: int) -> Doubt | None:
    rarest = int(min(cells.row_totals.min(), cells.column_totals.min()))
    is_sparse = rarest < SPARSE_TABLE.limit or rows < _ROWS_PER_PARAMETER * (freedom + 1)
    return SPARSE_TABLE.when(
        is_sparse, rows=rows, x_levels=len(cells.row_totals), y_levels=len(cells.column_totals), rarest=rarest
    )


def _chi2(cells: _Cells) -> tuple[float, Tensor]:
    """Σ n_ij² / (n_i n_j) − 1 on the table, and with one observation removed from each occupied cell in turn."""
    counts, row, column, row_totals, column_totals = cells
    terms = counts.square() / (row_totals[row] * column_totals[column])
    # A removal changes the cell's own term, and rescales the other terms of its row and of its column.
    rest_of_row = torch.zeros_like(row_totals).index_add_(0, row, terms)[row] - terms
    rest_of_column = torch.zeros_like(column_totals).index_add_(0, column, terms)[column] - terms
    row_left = (row_totals[row] - 1).clamp(min=1)
    column_left = (column_totals[column] - 1).clamp(min=1)
    own_term = (counts - 1).square() / (row_left * column_left)
    change = rest_of_row / row_left + rest_of_column / column_left + own_term - terms
    return float(terms.sum()) - 1, terms.sum() + change - 1


def _mutual_information(cells: _Cells) -> tuple[float, Tensor]:
    """The same for (Σ n_ij log n_ij − Σ n_i log n_i − Σ n_j log n_j) / n + log n."""
    counts, row, column, row_totals, column_totals = cells
    n = float(counts.sum())
    total = _n_log_n(counts).sum() - _n_log_n(row_totals).sum() - _n_log_n(column_totals).sum()
    without_one = total - _step(counts) + _step(row_totals[row]) + _step(column_totals[column])
    return float(total) / n + math.log(n), without_one / (n - 1) + math.log(n - 1)


def _n_log_n(counts: Tensor) -> Tensor:
    return counts.xlogy(counts)


def _step(counts: Tensor) -> Tensor:
    """What n log n loses with one observation."""
    return _n_log_n(counts) - _n_log_n(counts - 1)


_LEAVE_ONE_OUT = {"chi2": _chi2, "mi": _mutual_information}


def histogram_bound(data: Samples, measure: str, random: Random) -> float:
    """A lower confidence bound from tables of the ranks, for one column against one without z. Otherwise −∞."""
    data = one_row_per_group(data, random)
    if data.z.width or data.x.width != 1 or data.y.width != 1:
        return -math.inf
    lower_ends = []
    for count in _bin_counts(len(data), measure):
        x = _binned(data.x, count, random)
        y = _binned(data.y, count, random)
        interval = table_estimate(x, y, measure, debias=True).interval
        assert interval is not None
        lower_ends.append(interval[0])
    return max(lower_ends, default=-math.inf)


def _binned(variable: Variable, count: int, random: Random) -> Tensor:
    """Codes below ``count``: of equally full bins, or of categories, which are merged if there are more."""
    if variable.is_discrete:
        return variable.codes() % count
    return ranks(variable.continuous, random)[:, 0] * count // len(variable.continuous)


def _bin_counts(rows: int, measure: str) -> list[int]:
    """The jackknife corrects chi2 in a table however sparse, but for mi it needs a few rows in each cell."""
    counts = {
        "chi2": [rows // rows_per_bin for rows_per_bin in (400, 100, 25)],
        "mi": [math.isqrt(rows // rows_per_cell) for rows_per_cell in (30, 5)],
    }
    return [count for count in counts[measure] if count >= 2]
