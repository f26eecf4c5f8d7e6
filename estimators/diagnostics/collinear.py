"""Columns that are nearly a linear function of others, such as the start and the end of a trip.

What such a column adds is its small residual: the trip's length. Ranks, kernels and penalised regressions all work at
the scale of the columns, so they cannot see it. Replacing the column by that residual is an invertible linear map. It
changes neither the information nor whether two variables are independent, and makes the residual a column like any
other. Unlike whitening, it leaves all other columns as they are, with their own shapes and ties.

Example:
    >>> import torch
    >>> start = torch.linspace(0, 1e6, 100, dtype=torch.float64)
    >>> length = torch.arange(100) % 7
    >>> residual = unmixed(torch.stack([start, start + length], 1))[:, 1]
    >>> round(float(torch.corrcoef(torch.stack([residual, length]))[0, 1]), 6)
    1.0
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from scipy.interpolate import BSpline
from scipy.linalg import orth
from scipy.special import chdtri
from torch import Tensor

from depbench.core.randomness import Random
from depbench.core.samples import Samples, Variable
from depbench.estimators.models.features import rank_cosines, with_ties_of
from depbench.estimators.preprocessing import z_scores

# A column is nearly collinear if others leave less than this share of its spread, as at a correlation of 0.99.
_MAX_RESIDUAL_SPREAD = 0.14


def with_unmixed(data: Samples) -> Samples:
    """The same rows with ``unmixed`` columns in x and y; ``data`` itself if neither has a nearly collinear one."""
    x, y = unmixed_variable(data.x), unmixed_variable(data.y)
    return data if x is data.x and y is data.y else replace(data, x=x, y=y)


def unmixed_variable(variable: Variable) -> Variable:
    """With its continuous columns ``unmixed``; the variable itself if none is nearly collinear."""
    columns = unmixed(variable.continuous)
    return variable if columns is variable.continuous else replace(variable, continuous=columns)


def unmixed(columns: Tensor, max_width: int = 512, passes: int = 3) -> Tensor:
    """(rows, columns), with each nearly collinear column replaced by its residual, at the spread that it had.

    If there is none, the result is ``columns`` itself. An exactly collinear column has no residual, and stays.

    Args:
        columns: Numbers, without missing values.
        max_width: More columns are a representation, whose thin directions are too many to single out.
        passes: Residuals can be nearly collinear in turn, as the lengths of a trip and of its paid part are.
    """
    rows, width = columns.shape
    if not 1 < width <= max_width or rows < 10:
        return columns
    values = columns.to(torch.float64, copy=True)
    rounding = 4 * torch.finfo(columns.dtype).eps * values.abs().amax(0)
    is_changed = False
    for _ in range(passes):
        scores = z_scores(values)
        correlation = scores.T @ scores / rows
        found = _on_one_column(values, correlation, rounding) or _on_all_columns(values, correlation, rounding)
        if found is None:
            break
        replaced, residuals = found
        values[:, replaced] = residuals
        is_changed = True
    if not is_changed:
        return columns
    return (values * (_spread(columns.double()) / _spread(values)).nan_to_num(1.0)).to(columns.dtype)


def _on_one_column(values: Tensor, correlation: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor] | None:
    """The columns that one earlier column predicts, and their residuals. A few wild rows do not hide such a pair."""
    strength, partners = correlation.abs().tril(-1).max(1)
    candidates = (strength > 0.7).nonzero()[:, 0]
    if len(candidates) == 0:
        return None
    targets = values[:, candidates]
    sources = values[:, partners[candidates]]
    weights = torch.ones_like(targets)
    for _ in range(4):  # Least trimmed squares.
        source, target = (part - (weights * part).sum(0) / weights.sum(0) for part in (sources, targets))
        slopes = ((weights * source * target).sum(0) / (weights * source.square()).sum(0)).nan_to_num()
        errors = (target - slopes * source).abs()
        weights = (errors <= 5 * errors.median(0).values).double()
    residuals = _plainer(targets - slopes * sources, targets - slopes.round() * sources, coefficients=1)
    return _where_thin(candidates, targets, residuals, rounding)


def _on_all_columns(values: Tensor, correlation: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor] | None:
    """The columns that the earlier ones predict together, as parts predict their total, and their residuals."""
    rows, width = values.shape
    if rows < 4 * width:
        return None
    padded = correlation + 1e-9 * torch.eye(width, dtype=correlation.dtype, device=correlation.device)
    is_thin = torch.linalg.cholesky(padded).diagonal() < _MAX_RESIDUAL_SPREAD
    if not is_thin.any() or is_thin.all():
        return None
    centred = values - values.mean(0)
    sources, targets = centred[:, ~is_thin], centred[:, is_thin]
    orthonormal, triangle = torch.linalg.qr(sources)
    slopes = torch.linalg.solve_triangular(triangle, orthonormal.T @ targets, upper=True)
    residuals = _plainer(targets - sources @ slopes, targets - sources @ slopes.round(), coefficients=len(slopes))
    return _where_thin(is_thin.nonzero()[:, 0], targets, residuals, 10 * rounding)


def _plainer(fitted: Tensor, whole: Tensor, coefficients: int) -> Tensor:
    """The residuals of whole coefficients where these fit as well: end − start is the length, and a fit only nearly."""
    allowance = 1 + (coefficients + 15) / len(fitted)
    return torch.where(_spread(whole) <= allowance * _spread(fitted), whole, fitted)


def _where_thin(places: Tensor, targets: Tensor, residuals: Tensor, rounding: Tensor) -> tuple[Tensor, Tensor] | None:
    """Those of the places and centred residuals that are small, yet more than rounding; None if there are none."""
    residuals = residuals - residuals.median(0).values
    typical = residuals.abs().median(0).values
    is_small = typical < _MAX_RESIDUAL_SPREAD * (targets - targets.median(0).values).abs().median(0).values
    is_thin = is_small & (residuals.abs().amax(0) > 10 * rounding[places])
    return (places[is_thin], residuals[:, is_thin]) if is_thin.any() else None


def _spread(values: Tensor) -> Tensor:
    """Each column's mean distance from its median."""
    return (values - values.median(0).values).abs().mean(0)


def without_collinearity(data: Samples, random: Random, max_width: int = 64) -> Samples:
    """The rows as an estimate should see them, with a note if any column was replaced by its residual.

    z is unmixed, and a column of x or y that z nearly fixes becomes its residual on z. Within x and y, columns are
    replaced only if a residual shows dependence: two readings of one quantity are easier to use than one reading and
    some noise. A variable with more than ``max_width`` columns stays as it is.
    """
    z = _with_columns(data.z, unmixed(data.z.continuous, max_width))
    x = _residuals_on(data.x, z.continuous, max_width)
    y = _residuals_on(data.y, z.continuous, max_width)
    x_unmixed = _with_columns(x, unmixed(x.continuous, max_width))
    y_unmixed = _with_columns(y, unmixed(y.continuous, max_width))
    if _shows_dependence(x, x_unmixed, y_unmixed, random) or _shows_dependence(y, y_unmixed, x_unmixed, random):
        x = x_unmixed
        y = y_unmixed
    if x is data.x and y is data.y and z is data.z:
        return data
    note = "Nearly collinear columns were replaced by their residuals, which leaves the true value as it is."
    return replace(data, x=x, y=y, z=z, notes=(*data.notes, note))


def _with_columns(variable: Variable, columns: Tensor, max_replaced: int = 6) -> Variable:
    """With these continuous columns, unless so many differ that it is an embedding, whose redundancy helps a model."""
    if columns is variable.continuous or _is_replaced(variable.continuous, columns).sum() > max_replaced:
        return variable
    return replace(variable, continuous=with_ties_of(variable.continuous, columns))


def _residuals_on(variable: Variable, given: Tensor, max_width: int) -> Variable:
    """With each column that a line or a smooth curve in ``given`` nearly fixes replaced by its residual."""
    if given.shape[1] == 0 or not 0 < variable.continuous.shape[1] <= max_width:
        return variable
    residuals = [unmixed(torch.column_stack([given, column]), max_width)[:, -1] for column in variable.continuous.T]
    columns = spline_residuals(torch.stack(residuals, 1), given)
    return replace(variable, continuous=columns) if _is_replaced(variable.continuous, columns).any() else variable


def spline_residuals(columns: Tensor, given: Tensor, max_spread: float = 0.1, rows_per_term: int = 10) -> Tensor:
    """(rows, columns), with each that a smooth function of ``given`` nearly fixes replaced by its residual.

    A penalised regression on ranks leaves an error that is small beside the column, but not beside such a residual. So
    this one is not penalised and works in the columns' own units. Its knots double for as long as that helps clearly.
    """
    rows, width = given.shape
    values = columns.double()
    best = values - values.median(0).values
    spread = best.abs().median(0).values
    left = spread
    for knots in (4, 8, 16, 32):
        if rows_per_term * width * (knots + 3 + width / 2) > rows:
            break
        basis = _spline_basis(given, knots)
        # A row of high leverage keeps less of its noise, which this scaling undoes.
        kept_share = (1 - basis.square().sum(1, keepdim=True)).clamp(min=0.01)
        residuals = (values - basis @ (basis.T @ values)) / kept_share.sqrt()
        typical = residuals.abs().median(0).values
        is_better = typical < 0.9 * left
        if not is_better.any():
            break
        best = torch.where(is_better, residuals, best)
        left = torch.where(is_better, typical, left)
    is_above_rounding = left > 100 * torch.finfo(columns.dtype).eps * spread
    return torch.where((left < max_spread * spread) & is_above_rounding, best.to(columns), columns)


def _spline_basis(given: Tensor, knots: int) -> Tensor:
    """Orthonormal functions that span a cubic spline in each column, and the products of pairs of columns.

    Half of the knots follow the rows. The others are evenly spaced, since a curve often bends most in a thin tail.
    """
    scores = z_scores(given.double()).cpu().numpy()
    shares = np.linspace(0, 1, knots // 2 + 2)[1:-1]
    terms = [first * second for first, second in combinations(scores.T[:, :, None], 2)]
    for column in scores.T:
        low, high = column.min(), column.max()
        places = np.unique([low, *np.quantile(column, shares), *(low + shares * (high - low)), high])
        terms.append(BSpline.design_matrix(column, np.pad(places, 3, mode="edge"), 3).toarray())
    return torch.from_numpy(orth(np.hstack(terms), rcond=1e-9)).to(given.device)


def _is_replaced(before: Tensor, after: Tensor) -> Tensor:
    return ~torch.isclose(before, after, atol=0).all(0)


def _shows_dependence(before: Variable, after: Variable, other: Variable, random: Random, level: float = 1e-3) -> bool:
    """Whether some replaced column and some column of ``other`` have correlated cosines of their ranks."""
    if after is before:
        return False
    residuals = after.continuous[:, _is_replaced(before.continuous, after.continuous)]
    for count in (1, 4):
        products = rank_cosines(residuals, count, random).T @ rank_cosines(other.columns(), count, random)
        statistics = products.square().view(residuals.shape[1], count, other.width, count).sum((1, 3)) / len(residuals)
        if (statistics > chdtri(count**2, level / max(1, statistics.numel()))).any():
            return True
    return False
