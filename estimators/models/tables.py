"""Chi-square and mutual information of two discrete variables, with the jackknife in closed form."""

import math

import torch
from torch import Tensor

from depbench.core.results import Z_95, Estimate
from depbench.core.samples import Samples, level_count


def fits_a_table(data: Samples) -> bool:
    """Both sides are discrete, and a table does not waste what separate columns could share."""
    if not (data.x.is_discrete and data.y.is_discrete and data.z.is_discrete):
        return False
    cells = level_count(data.x.codes()) * level_count(data.y.codes())
    return data.x.width == data.y.width == 1 or 5 * cells <= len(data)


def table_estimate(x: Tensor, y: Tensor, measure: str, debias: bool) -> Estimate:
    """CHI2 Eq. 13, or mi, from codes of shape (n,). The jackknife removes the 1/n bias and gives the interval."""
    n = len(x)
    cells, counts = (x * n + y).unique(return_counts=True)
    row, column, counts = cells // n, cells % n, counts.double()
    leave_one_out = _chi2 if measure == "chi2" else _mutual_information
    plain, without = leave_one_out(counts, row, column, x.bincount().double(), y.bincount().double())
    mean = float(counts @ without) / n
    corrected = plain + (n - 1) * (plain - mean)
    margin = Z_95 * math.sqrt((n - 1) / n * float(counts @ (without - mean).square()))
    freedom = (level_count(x) - 1) * (level_count(y) - 1)
    margin = math.hypot(margin, Z_95 * math.sqrt(2 * freedom) / n)
    value = corrected if debias else plain
    result = Estimate(value, measure, (corrected - margin, max(corrected + margin, value)))
    rarest = int(min(x.bincount().min(), y.bincount().min()))
    if rarest < 5 or n < 2 * (freedom + 1):
        return result.doubted(
            f"The table is sparse: {n} rows for {level_count(x)} × {level_count(y)} levels, "
            f"the rarest of which has {rarest}."
        )
    if not debias and plain - corrected > 0.5 * plain > 0:
        return result.doubted(f"Most of this value is the 1/n bias of a table; debiased, it is {corrected:.3g}.")
    return result


def _chi2(counts: Tensor, row: Tensor, column: Tensor, rows: Tensor, columns: Tensor) -> tuple[float, Tensor]:
    """The value on the table, and with one observation removed from each occupied cell in turn."""
    terms = counts.square() / (rows[row] * columns[column])
    in_row = torch.zeros_like(rows).index_add_(0, row, terms)[row] - terms
    in_column = torch.zeros_like(columns).index_add_(0, column, terms)[column] - terms
    row_left, column_left = (rows[row] - 1).clamp(min=1), (columns[column] - 1).clamp(min=1)
    change = in_row / row_left + in_column / column_left + (counts - 1).square() / (row_left * column_left) - terms
    return float(terms.sum()) - 1, terms.sum() + change - 1


def _mutual_information(
    counts: Tensor, row: Tensor, column: Tensor, rows: Tensor, columns: Tensor
) -> tuple[float, Tensor]:
    def drop(values: Tensor) -> Tensor:
        return values.xlogy(values) - (values - 1).xlogy(values - 1)

    n = float(counts.sum())
    total = counts.xlogy(counts).sum() - rows.xlogy(rows).sum() - columns.xlogy(columns).sum()
    without = total - drop(counts) + drop(rows[row]) + drop(columns[column])
    return float(total) / n + math.log(n), without / (n - 1) + math.log(n - 1)
