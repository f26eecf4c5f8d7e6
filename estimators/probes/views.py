"""The forms in which probes see a code: its own columns, whitened ones, and the few directions that tell most."""

import numpy as np
from scipy.linalg import eigh

# A value this many 1%-to-99% ranges beyond that range would flatten its column, and is pulled in.
ABSURD_RANGES = 10.0
# Below this share of the largest variance, a direction holds only float32's rounding.
LEAST_VARIANCE = 1e-13
BLOCK_ROWS = 2048  # Sums are taken in float64 by blocks, so that no float64 copy of a wide code is made.
SCREENING_BINS = 8
SPREAD_DIRECTIONS = 4  # Tried at each end of the spectrum, for each contrast.
GRAM_RIDGE = 1e-3  # For a direction that happens to be empty on the training rows.
MAX_CONTRASTS = 4
MAX_DIRECTIONS = 8
LEAST_NEW_LENGTH = 0.1  # Of a unit direction, outside those already kept.
CONFIRMED = 3.0  # Standard errors by which a direction must show on the choosing rows.


def standardised(columns: np.ndarray) -> np.ndarray:
    """Z-scores in float32: (n, d) -> (n, d). A constant column gives zeros."""
    scores = np.zeros(columns.shape, dtype=np.float32)
    for index, column in enumerate(columns.T):
        values = _without_absurd_values(column.astype(np.float64))
        span = np.ptp(values)
        if span > 0:
            unit = (values - values.min()) / span  # So that no square overflows.
            scores[:, index] = (unit - unit.mean()) / unit.std()
    return scores


def _without_absurd_values(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, (0.01, 0.99), method="nearest")
    reach = ABSURD_RANGES * (high - low)
    if reach == 0:
        return values
    return values.clip(low - reach, high + reach)


def whitened(columns: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The principal components, at unit variance, of what a linear fit on ``given`` leaves of centred ``columns``.

    A direction that holds a millionth of the variance becomes a column like any other. It uses no labels. At most
    half as many components as rows are kept: with more, whitening puts all rows at one distance from each other.
    """
    slopes = np.linalg.pinv(given.astype(np.float64)) @ columns
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(columns), BLOCK_ROWS)]
    covariance = np.zeros((columns.shape[1], columns.shape[1]))
    for rows in blocks:
        left = columns[rows] - given[rows] @ slopes
        covariance += left.T @ left / len(columns)
    variances, axes = np.linalg.eigh(covariance)
    held = int(np.count_nonzero(variances > LEAST_VARIANCE * max(1.0, variances[-1])))
    kept = slice(len(variances) - min(held, len(columns) // 2), None)
    whitener = axes[:, kept] / np.sqrt(variances[kept])
    parts = [((columns[rows] - given[rows] @ slopes) @ whitener).astype(np.float32) for rows in blocks]
    return np.concatenate(parts)


def telling_columns(columns: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The ``count`` columns whose quantile bins have the largest Pearson statistic against the labels."""
    classes = int(labels.max()) + 1
    cuts = np.linspace(0, 1, SCREENING_BINS + 1)[1:-1]
    statistics = []
    for column in columns.T:
        bins = np.searchsorted(np.quantile(column, cuts), column)
        table = np.bincount(bins * classes + labels, minlength=SCREENING_BINS * classes).reshape(-1, classes)
        expected = np.outer(table.sum(1), table.sum(0)) / len(labels)
        filled = expected > 0
        statistics.append(np.sum(np.square(table - expected)[filled] / expected[filled]))
    return np.argsort(statistics, kind="stable")[-count:]


def contrast_directions(white: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray) -> np.ndarray:
    """Unit directions (d, k) of a whitened code along which the mean or the spread follows s.

    Args:
        contrasts: (n, c) centred functions of s, the smoothest or commonest first.
        interacting: (n, g) columns of z. A shift of the mean may change its sign with them.
    """
    leading = contrasts[:, :MAX_CONTRASTS].T
    shifts = [white.T @ contrasts]
    # Against the covariance of these very rows, the ends of the spectrum are the extreme ratios of spread.
    gram = (white.T @ white).astype(np.float64) + GRAM_RIDGE * len(white) * np.eye(white.shape[1])
    directions = []
    for contrast in leading:
        weighted = white * contrast[:, None]
        shifts.append(weighted.T @ interacting)
        axes = eigh(weighted.T @ white, gram)[1]
        if axes.shape[1] > 2 * SPREAD_DIRECTIONS:
            axes = np.hstack([axes[:, :SPREAD_DIRECTIONS], axes[:, -SPREAD_DIRECTIONS:]])
        directions.append(axes / np.linalg.norm(axes, axis=0))
    shift_axes = np.linalg.svd(np.hstack(shifts), full_matrices=False)[0]
    return np.hstack([shift_axes[:, :MAX_DIRECTIONS], *directions], dtype=np.float32)


def confirmed_directions(
    directions: np.ndarray, white: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray
) -> np.ndarray:
    """The directions (d, k) that follow s on rows that did not help to find them; at least the best one.

    In many dimensions most are fitted noise, which a probe trained on the same rows would believe. Each one that is
    kept is taken out of the others, so that no noise is kept for its share of a true direction.
    """
    kept: list[np.ndarray] = []
    while directions.shape[1] and len(kept) < MAX_DIRECTIONS:
        strengths = _strengths(white @ directions, contrasts, interacting)
        if kept and strengths.max() < CONFIRMED:
            break
        best = directions[:, strengths.argmax()]
        kept.append(best)
        rest = directions - np.outer(best, best @ directions)
        lengths = np.linalg.norm(rest, axis=0)
        is_new = lengths > LEAST_NEW_LENGTH
        directions = rest[:, is_new] / lengths[is_new]
    return np.stack(kept, axis=1)


def _strengths(projected: np.ndarray, contrasts: np.ndarray, interacting: np.ndarray) -> np.ndarray:
    """For each column, the clearest sign that its spread, its mean or its mean at some z follows s."""
    sizes = np.abs(projected)
    scores = [_largest_score(sizes - sizes.mean(0), contrasts), _largest_score(projected, contrasts)]
    for column in interacting.T:
        scores.append(_largest_score(projected * column[:, None], contrasts[:, :MAX_CONTRASTS]))
    return np.max(scores, axis=0)


def _largest_score(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """For each column of ``values``, its largest covariance with a contrast, in standard errors."""
    errors = np.sqrt(np.square(values).T @ np.square(contrasts))
    return np.max(np.abs(values.T @ contrasts) / (errors + np.finfo(errors.dtype).tiny), axis=1)
