"""Rows in time order that the caller did not declare, and a series that is tested against its own time stamp.

The variance of a correlation between two series is about 1 + 2 Σ ρ_x(lag) ρ_y(lag) times that of independent rows
(Bartlett 1935). So autocorrelation in one variable is harmless, and so is a file that was merely sorted by x, y or z.

A file that was sorted by something else is autocorrelated too, but only through a trend or a few steps. A time series
is rough. That shows in the variance of its second differences, y(t − h) − 2 y(t) + y(t + h), which is constant in h for
white noise, grows as h for a random walk, and as h⁴ for a smooth curve. Only rough rows are taken for a series.

Against its time stamp, a random walk looks like a trend. It is therefore prewhitened: replaced by the innovations of an
autoregression, which has a unit root unless the augmented Dickey-Fuller test rejects one (Said and Dickey 1984).

Example:
    >>> import numpy as np, depbench
    >>> walk = np.random.default_rng(0).normal(size=500).cumsum()
    >>> depbench.independence_test("auto", np.arange(500), walk).pvalue > 0.05
    True
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.samples import Samples, Variable
from depbench.estimators.diagnostics.groups import rank_scores, residuals_given, some_columns
from depbench.estimators.preprocessing import uniform_scores, z_scores
from depbench.estimators.testing.cache import Cache, is_reversed

# Of ρ_x(1) ρ_y(1). At the threshold, a test at the 5% level rejects about 6%.
NEIGHBOURING_ROWS = Doubt(
    "neighbouring-rows",
    "The rows are not independent: neighbouring rows resemble each other in x and in y (autocorrelation {x:.2f} and "
    "{y:.2f}), so a small p-value may be spurious. Pass serial=True if they are a time series, or groups= if several "
    "rows belong to one subject.",
    threshold=0.04,
)
_WANDERING = replace(
    NEIGHBOURING_ROWS,
    message="{time} is in order, and {series} wanders along it. If {series} is a time series, that can look like a "
    "trend, and a small p-value may be spurious: pass serial=True.",
)
SERIES_NOTE = (
    "Both variables are autocorrelated, so the rows were tested as a time series, as with serial=True. If several rows "
    "belong to one subject, pass groups= instead. If their order means nothing, shuffle them."
)
_PREWHITENED_NOTE = (
    "{time} is in order and {series} is autocorrelated along it, so {series} was taken as a time series, and only what "
    "is new in each of its rows was tested."
)
# The first rows and some of the columns tell.
_CHECKED_ROWS = 4000
_CHECKED_COLUMNS = 16
_MIN_ROWS = 20


def resembling_rows(data: Samples, cache: Cache | None = None) -> Doubt | None:
    """The doubt, if neighbouring rows resemble each other in both variables, beyond what z and a sort explain."""
    if len(data) < _MIN_ROWS or data.has_constant_side:
        return None
    cache = cache or Cache()
    # Most tables end here, before the search for a sort.
    variables = (data.x, data.y) if is_reversed(data) else (data.y, data.x)
    if not all(cache.call(_is_autocorrelated, variable, data.z) for variable in variables):
        return None
    x, y = _columns(data.x), _columns(data.y)
    strata = _sorted_runs(np.hstack([x, y]), np.concatenate([_is_text(data.x), _is_text(data.y)]), data.z)
    return _doubt(*(_resemblances(part, data.z, strata).max() for part in (x, y)))


def _is_autocorrelated(variable: Variable, z: Variable) -> bool:
    strata = z.codes()[:_CHECKED_ROWS].cpu().numpy()
    return bool(_resemblances(_columns(variable), z, strata).any())


def are_series(data: Samples) -> bool:
    """Whether x and y are both rough along the rows, and not by jumps as from one subject to the next."""

    def is_series(variable: Variable) -> bool:
        columns = _without_z(some_columns(variable.continuous[:_CHECKED_ROWS]), data.z)
        changes = np.diff(columns, axis=0)
        is_even = (changes**4).mean(0) < 4.5 * np.square(changes).mean(0) ** 2  # The kurtosis of a normal is 3.
        return bool((is_even & _is_rough(np.arange(len(columns), dtype=float), columns)).any())

    if data.x.is_discrete or data.y.is_discrete or len(data) < 2 * _MIN_ROWS:
        return False
    return is_series(data.x) and is_series(data.y)


def against_time(data: Samples, is_serial: bool) -> Samples | None:
    """If one variable is a time stamp and the other a series along it, the rows with that series prewhitened.

    A series that is rough only beneath its noise could as well be a curve. It is left as it is, with a doubt.

    Args:
        data: Rows in which neither variable is constant.
        is_serial: Whether the caller said that the rows are in time order. If not, the series has to be rough.
    """
    for time_name, series_name in ("xy", "yx"):
        stamps, series = (getattr(data, name) for name in (time_name, series_name))
        steps = stamps.continuous.diff(dim=0)
        is_time = (steps > 0).all(0) | (steps < 0).all(0)
        if not is_time.any() or series.is_discrete or len(data) < 2 * _MIN_ROWS:
            continue
        times = z_scores(stamps.continuous[:, is_time].double())[:, 0].cpu().numpy()
        values = _without_z(series.continuous, data.z)
        head = times[:_CHECKED_ROWS], some_columns(values[:_CHECKED_ROWS])
        if is_serial or _is_rough(*head).any():
            lags = _lags(len(data))
            innovations = np.column_stack([_innovations(times, column, lags) for column in values.T])
            note = _PREWHITENED_NOTE.format(time=time_name, series=series_name)
            return _with_later_rows(data, {series_name: innovations}, note)
        if _wanders(*head):
            return replace(data, doubts=(*data.doubts, _WANDERING.about(time=time_name, series=series_name)))
    return None


def without_unit_roots(data: Samples) -> Samples:
    """If x and y both hold random walks, the rows with those replaced by their changes. A shift needs stationarity."""
    times = np.arange(len(data), dtype=float)
    changed = {}
    for name in "xy":
        values = z_scores(getattr(data, name).continuous.double()).cpu().numpy()
        if len(data) < 2 * _MIN_ROWS or values.shape[1] == 0:
            return data
        is_walk = _is_rough(times, values)
        is_walk[is_walk] = [_stationary_part(times, walk, _lags(len(data))) is None for walk in values.T[is_walk]]
        if not is_walk.any():
            return data
        changed[name] = np.where(is_walk, np.diff(values, axis=0), values[1:])
    return _with_later_rows(data, changed, "Both variables wander like random walks, so their changes were tested.")


def _with_later_rows(data: Samples, numbers: dict[str, np.ndarray], note: str) -> Samples:
    """The last rows, with new continuous columns for x or y, which have lost their first rows to a filter."""
    rows = len(next(iter(numbers.values())))
    like = data.x.continuous
    kept = data.take(torch.arange(len(data) - rows, len(data), device=like.device))
    x, y = (
        replace(variable, continuous=torch.from_numpy(numbers[name]).to(like)) if name in numbers else variable
        for name, variable in (("x", kept.x), ("y", kept.y))
    )
    return replace(kept, x=x, y=y, notes=(*data.notes, note), doubts=data.doubts)


def _is_rough(times: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each column, whether its variogram grows with the lag, but more slowly than that of a curve with noise."""
    errors = [_interpolation_errors(times, columns, lag) for lag in (1, 2, 4, 8)]
    typical = [np.median(error, axis=0) for error in errors]  # Medians, so that a few jumps do not count.
    is_open = (typical[0] > 1e-9 * columns.std(0)) & (_redness(columns) > 2.5)
    is_rough = np.zeros_like(is_open)
    for scale in (0, 1):
        growth = errors[scale + 1] - errors[scale]
        is_growing = growth.mean(0) > 3 * growth.std(0) / math.sqrt(len(growth))
        first, second = np.diff([error.mean(0) ** 2 for error in errors[scale : scale + 3]], axis=0)
        is_steady = (typical[scale + 1] > 1.12 * typical[scale]) & (second < 4 * first)
        is_rough |= is_open & is_growing & is_steady
        is_open &= ~is_growing
    return is_rough


def _wanders(times: np.ndarray, columns: np.ndarray) -> bool:
    """Whether a column has many slow frequencies above its noise, unlike a curve, and not from jumps alone."""
    near, far = (np.median(_interpolation_errors(times, columns, lag), axis=0) for lag in (1, 8))
    return bool(((_redness(columns) > 5) & (far > 1.1 * near) & (far < 4 * near)).any())


def _redness(columns: np.ndarray) -> np.ndarray:
    """For each column, the typical power of the slow frequencies over that of the fast ones, with a Hann taper."""
    power = np.square(dct(np.hanning(len(columns))[:, None] * columns, axis=0))
    slow = np.median(power[6 : max(24, len(power) // 12)], axis=0)
    return slow / np.median(power[len(power) // 2 :], axis=0).clip(min=1e-300)


def _interpolation_errors(times: np.ndarray, columns: np.ndarray, lag: int, margin: int = 8) -> np.ndarray:
    """How far each row is from the line through those ``lag`` before and after it, in units of a white noise."""
    now = np.arange(margin, len(times) - margin)
    weights = ((times[now] - times[now - lag]) / (times[now + lag] - times[now - lag]))[:, None]
    line = (1 - weights) * columns[now - lag] + weights * columns[now + lag]
    return np.abs(columns[now] - line) / np.sqrt(1 + weights**2 + (1 - weights) ** 2)


def _lags(rows: int) -> int:
    """The order of the autoregression, by the usual cube root."""
    return min(12, int(rows ** (1 / 3)))


def _innovations(times: np.ndarray, series: np.ndarray, lags: int) -> np.ndarray:
    """What the past of a series does not predict, from row ``lags`` + 1 on. A real trend or drift stays in it."""
    innovations = _stationary_part(times, series, lags)
    if innovations is None:
        changes = sliding_window_view(np.diff(series), lags + 1)
        design = np.column_stack([changes[:, :-1], np.ones(len(changes))])
        coefficients, t_values = _least_squares(design, changes[:, -1])
        if abs(t_values[-1]) > 3.5:  # A walk that drifts does depend on time, and its changes would hide that.
            return series[lags + 1 :]
        innovations = changes[:, -1] - changes[:, :-1] @ coefficients[:-1]
    # The size of a series' steps wanders too, as that of a price does with its level.
    volatility = uniform_filter1d(np.abs(np.diff(innovations, prepend=innovations[1])), 25)
    return (innovations - np.median(innovations)) / volatility.clip(min=1e-3 * volatility.mean() + 1e-12)


def _stationary_part(times: np.ndarray, series: np.ndarray, lags: int) -> np.ndarray | None:
    """The innovations and the trend of a series that is stationary around a line; None if it may have a unit root."""
    # The ranks must pass too: a walk whose steps vary in size often seems to revert.
    for values in (uniform_scores(torch.from_numpy(series)[:, None]).numpy()[:, 0], series):
        changes = sliding_window_view(np.diff(values), lags + 1)
        past = np.column_stack([values[lags:-1], changes[:, :-1]])
        design = np.column_stack([past, np.ones(len(past)), times[lags + 1 :]])
        coefficients, t_values = _least_squares(design, changes[:, -1])
        if t_values[0] > -4.3:  # A random walk gets below this less than once in a hundred.
            return None
    return changes[:, -1] - past @ coefficients[:-2]


def _least_squares(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and their t-values."""
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ target
    noise = np.square(target - design @ coefficients).sum() / (len(design) - design.shape[1])
    return coefficients, coefficients / np.sqrt(noise * np.square(inverse).sum(1)).clip(min=1e-12)


def _without_z(numbers: Tensor, z: Variable) -> np.ndarray:
    """The z-scores of the first rows of some numbers, less what z explains."""
    scores = z_scores(numbers.double()).cpu().numpy()
    return residuals_given(scores, z, z.codes()[: len(scores)].cpu().numpy()) if z.width else scores


def resembling_columns(values: Tensor, is_label: Sequence[bool], target: int | None, z: Variable) -> Doubt | None:
    """The same for a table (rows, columns) with NaN where missing: of a target and any column, or of any two."""
    if len(values) < _MIN_ROWS:
        return None
    head = values[:_CHECKED_ROWS]
    if head.isnan().any():
        head = torch.where(head.isnan(), head.nanmedian(0).values, head).nan_to_num()
    columns = head.cpu().numpy()
    strata = _sorted_runs(columns, np.array(is_label, dtype=bool), z)
    if target is None:
        return _doubt(*np.sort(_resemblances(columns, z, strata))[:-3:-1])
    parts = np.delete(columns, target, 1), columns[:, [target]]
    return _doubt(*(_resemblances(part, z, strata).max() for part in parts))


def _doubt(x: float, y: float) -> Doubt | None:
    return NEIGHBOURING_ROWS.if_above(x * y, x=x, y=y)


def _autocorrelations(columns: np.ndarray, level: float = 1e-3) -> np.ndarray:
    """The lag-one autocorrelation of each centred column of (rows, k), or 0 where chance could explain it."""
    rows, count = columns.shape
    products = columns[1:] * columns[:-1]
    total = products.sum(0)
    # The larger of two deviations, since two rare values that happen to be neighbours fool the usual one.
    squares = np.square(columns).sum(0)
    deviation = np.maximum(squares / math.sqrt(rows), np.linalg.norm(products, axis=0))
    is_real = (total > ndtri(1 - level / count) * deviation) & (squares > 1e-12 * rows)
    return np.divide(total, squares, out=np.zeros(count), where=is_real)


def _columns(variable: Variable) -> np.ndarray:
    """The first rows, continuous columns first."""
    continuous = variable.continuous[:_CHECKED_ROWS].cpu().numpy()
    return np.hstack([continuous, variable.discrete[:_CHECKED_ROWS].cpu().numpy().astype(continuous.dtype)])


def _is_text(variable: Variable) -> np.ndarray:
    return np.concatenate([np.zeros(variable.continuous.shape[1], bool), variable.is_text.cpu().numpy()])


def _sorted_runs(columns: np.ndarray, is_text: np.ndarray, z: Variable) -> np.ndarray:
    """z's strata, split by every column that the rows are sorted by: within them, the sort explains nothing."""
    strata = z.codes()[:_CHECKED_ROWS].cpu().numpy()
    for _ in range(2):  # A first key and a second.
        order = np.argsort(strata, kind="stable")
        within = np.diff(strata[order]) == 0
        steps = np.diff(columns[order], axis=0)[within]
        is_sorted = (steps >= 0).all(0) | (steps <= 0).all(0)
        for index in np.flatnonzero(is_text):  # Text has no order here, but sorted text comes in one run a label.
            cells = len(np.unique(_crossed(strata, columns[:, index])))
            is_sorted[index] = np.count_nonzero(steps[:, index]) + len(np.unique(strata)) == cells
        if not is_sorted.any():
            break
        for index in np.flatnonzero(is_sorted)[:_CHECKED_COLUMNS]:
            strata = _crossed(strata, columns[:, index])
    return strata


def _crossed(strata: np.ndarray, column: np.ndarray) -> np.ndarray:
    codes = np.unique(column, return_inverse=True)[1]
    return np.unique(strata * len(column) + codes, return_inverse=True)[1]


def _resemblances(columns: np.ndarray, z: Variable, strata: np.ndarray) -> np.ndarray:
    """For some of the columns, the autocorrelation of its level or of its spread that z and the strata leave."""
    return _autocorrelations(residuals_given(_scores(columns), z, strata)).reshape(2, -1).max(0)


def _scores(columns: np.ndarray) -> np.ndarray:
    return rank_scores(torch.from_numpy(some_columns(columns)))
