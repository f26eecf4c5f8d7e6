"""The forms in which probes see a representation: raw columns, whitened ones, and the few most informative directions.

A classifier finds what is simple in its own coordinates. Trees need a leak to lie along few columns, a network needs it
to have ordinary variance, and both drown in hundreds of idle columns. So each probe is tried on several views.

Example:
    >>> import numpy as np
    >>> before, used = np.random.default_rng(0).random((2, 100))
    >>> readings = np.stack([1e8 * before, 1e8 * before + used], axis=1)
    >>> white = whitened(readings, given=np.empty((100, 0)))
    >>> bool(abs(np.corrcoef(white[:, 1], used)[0, 1]) > 0.95)
    True
"""

import numpy as np
import torch
from scipy.linalg import eigh

from depbench.core.samples import Variable
from depbench.estimators.preprocessing import Whitening, z_scores

# Of the functions of s, only so many are searched for a change of spread or an interaction with z.
MAX_CONTRASTS = 4
MAX_DIRECTIONS = 8


def as_matrix(variable: Variable, categorical: bool) -> np.ndarray:
    """A variable as columns (n, d) of float64, with indicators for the commonest labels of each column of text.

    Discrete numbers become indicators too if ``categorical``. In a representation they are usually quantised
    activations, and stay numbers.
    """
    return np.hstack([variable.continuous.cpu().numpy(), *_discrete_parts(variable, categorical)], dtype=np.float64)


def matrix_names(variable: Variable) -> list[str]:
    """The name of each column of a representation's ``as_matrix``."""
    widths = [1] * variable.continuous.shape[1] + [part.shape[1] for part in _discrete_parts(variable, False)]
    return [name for name, width in zip(variable.names, widths, strict=True) for _ in range(width)]


def _discrete_parts(variable: Variable, categorical: bool, max_indicators: int = 32) -> list[np.ndarray]:
    parts = []
    for codes, numbers in zip(variable.discrete.cpu().numpy().T, variable.discrete_values.cpu().numpy().T, strict=True):
        if categorical or np.isnan(numbers).any():
            labels, counts = np.unique(codes, return_counts=True)
            all_but_rarest = labels[np.argsort(-counts, kind="stable")][:-1]
            parts.append(codes[:, None] == all_but_rarest[:max_indicators])
        else:
            parts.append(numbers[:, None])
    return parts


def standardised(columns: np.ndarray) -> np.ndarray:
    """Z-scores (n, d) in float64, with gross outliers clipped first so that they do not flatten their column."""
    low, high = _fences(columns)
    return _z_scores(columns.clip(low, high))


def whitened(columns: np.ndarray, given: np.ndarray, max_faint_axes: int = 4) -> np.ndarray:
    """The principal components, at unit variance, of what a linear fit on centred ``given`` leaves of ``columns``.

    The largest comes first, and no label is used. At most half as many components as rows are kept: with more,
    whitening puts all rows at one distance from each other.

    A covariance matrix resolves directions down to about 1e-5 of the largest in size. What it leaves is whitened in a
    second pass, which finds a difference of two columns down to 1e-10 of their size. But more than ``max_faint_axes``
    are the rounding errors of a low-rank representation, so then only those above float32's precision are kept.
    """
    rest = _z_scores(outliers_shrunk(columns))
    rest -= given @ (np.linalg.pinv(given) @ rest)
    max_axes = min(columns.shape[1], len(columns) // 2)
    white = _principal_components(rest, max_axes)
    if white.shape[1] == max_axes:
        return white.astype(np.float32)
    rest -= white @ np.linalg.solve(white.T @ white, white.T @ rest)
    faint = _principal_components(rest, max_axes - white.shape[1])
    if faint.shape[1] > max_faint_axes:
        sizes = np.linalg.norm(faint.T @ rest, axis=1) / len(rest)
        faint = faint[:, sizes > 3e-7]
    return np.hstack([white, faint], dtype=np.float32)


def _principal_components(columns: np.ndarray, max_axes: int, rounding: float = 1e-10) -> np.ndarray:
    """Of the columns that hold more than the ``rounding`` error of z-scores."""
    varying = torch.from_numpy(columns[:, columns.std(0) > rounding])
    if varying.shape[1] == 0:
        return varying.numpy()
    return Whitening.fit(varying, max_axes=max_axes)(varying).flip(1).numpy()


def _z_scores(columns: np.ndarray) -> np.ndarray:
    return z_scores(torch.from_numpy(columns.astype(np.float64, copy=False))).numpy()


def _quantiles(columns: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """(levels, d) in float64. One sort takes a fifth of the time of ``np.quantile``."""
    places = np.round(np.array(levels) * (len(columns) - 1)).astype(np.int64)
    return np.sort(columns.T.copy())[:, places].T.astype(np.float64)


def _fences(columns: np.ndarray, ranges: float = 10.0) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the limits that lie so many ``ranges`` beyond its middle 98%. None if those are all equal."""
    low, high = _quantiles(columns, (0.01, 0.99))
    reach = np.where(high > low, ranges * (high - low), np.inf)
    return low - reach, high + reach


def outliers_shrunk(columns: np.ndarray) -> np.ndarray:
    """Centred rows, each scaled to lie within the fences. Clipping single cells would break their linear relations."""
    low, high = _fences(columns)
    centred = columns - _quantiles(columns, (0.5,))
    excess = np.abs(centred / ((high - low) / 2)).max(1, initial=1.0, keepdims=True)
    return centred / excess


def contrast_directions(white: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray, ends: int = 4) -> np.ndarray:
    """Unit directions (d, k) of a whitened representation along which the mean or the spread follows s.

    Args:
        contrasts: (n, c) centred functions of s, the smoothest or commonest first.
        interacting: (n, g) columns of z. A shift of the mean may change its sign with them.
        ends: How many directions are tried at each end of the spectrum, for each contrast.
    """
    leading = contrasts[:, :MAX_CONTRASTS].T
    shifts = [white.T @ contrasts]
    # Against the covariance of these very rows, the ends of the spectrum are the extreme ratios of spread.
    # The ridge is for a direction that happens to be empty on them.
    gram = (white.T @ white).astype(np.float64) + 1e-3 * len(white) * np.eye(white.shape[1])
    directions = []
    for contrast in leading:
        weighted = white * contrast[:, None]
        shifts.append(weighted.T @ interacting)
        axes = eigh(weighted.T @ white, gram)[1]
        if axes.shape[1] > 2 * ends:
            axes = np.hstack([axes[:, :ends], axes[:, -ends:]])
        directions.append(axes / np.linalg.norm(axes, axis=0))
    shift_axes = np.linalg.svd(np.hstack(shifts), full_matrices=False)[0]
    return np.hstack([shift_axes[:, :MAX_DIRECTIONS], *directions], dtype=np.float32)


def confirmed_directions(
    directions: np.ndarray, white: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray, min_score: float = 3.0
) -> np.ndarray:
    """The directions (d, k) that follow s by ``min_score`` standard errors on fresh rows; at least the best one.

    In many dimensions most are fitted noise, which a probe trained on the same rows would believe. Each one that is
    kept is taken out of the others, so that no noise is kept for its share of a true direction.
    """
    kept: list[np.ndarray] = []
    while directions.shape[1] and len(kept) < MAX_DIRECTIONS:
        strengths = _strengths(white @ directions, contrasts, interacting)
        if kept and strengths.max() < min_score:
            break
        best = directions[:, strengths.argmax()]
        kept.append(best)
        rest = directions - np.outer(best, best @ directions)
        lengths = np.linalg.norm(rest, axis=0)
        is_new = lengths > 0.1  # Of a unit direction, the part outside those already kept.
        directions = rest[:, is_new] / lengths[is_new]
    return np.stack(kept, axis=1)


def _strengths(projected: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray) -> np.ndarray:
    """For each column, the clearest sign that its spread, its mean or its mean at some z follows s."""
    sizes = np.abs(projected)
    scores = [largest_scores(sizes - sizes.mean(0), contrasts), largest_scores(projected, contrasts)]
    for column in interacting.T:
        scores.append(largest_scores(projected * column[:, None], contrasts[:, :MAX_CONTRASTS]))
    return np.max(scores, axis=0)


def largest_scores(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """For each column of ``values``, its largest covariance with a contrast, in standard errors."""
    errors = np.sqrt(np.square(values).T @ np.square(contrasts))
    return np.max(np.abs(values.T @ contrasts) / (errors + np.finfo(errors.dtype).tiny), axis=1)
