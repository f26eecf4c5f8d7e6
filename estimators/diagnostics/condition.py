"""A continuous z that leaves nothing of a side.

Then the dependence given z is 0. But no model removes z exactly, and what it leaves of the two sides is one function
of z on both, which reads as strong dependence. A discrete z needs no check: such a side is constant in each level.
"""

import math

import numpy as np
from scipy.stats import rankdata

from depbench.core.doubts import Doubt
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples, Variable
from depbench.estimators.diagnostics.saturation import CHECKED_ROWS, FAR_NEIGHBOUR, SATURATED, near_and_far, views
from depbench.estimators.transforms import ranks

# Of the share of a column's variance that a smooth function of z leaves: noise of 2% of its deviation.
FIXED_BY_Z = Doubt(
    "fixed-by-z",
    "z fixes {sides} as far as these rows can tell. Nothing is then left to depend given z, so the true value is 0, "
    "and any other reading is what the method failed to remove of z.",
    threshold=4e-4,
)
# Neighbours in z that differ by under this share of what any two rows do, are equal but for the steps of a function.
_EQUAL_NEIGHBOURS = 0.01
# Rare labels give few gaps to go by, so a ratio of gaps must be low by so many standard errors.
_STANDARD_ERRORS = 2

# The smooth function is a cubic spline in each column, plus products of pairs, while z has at most so many columns.
_SMOOTH_COLUMNS = 10
_KNOT_QUANTILES = np.linspace(0.05, 0.95, 9)
# With fewer rows for each feature, a close fit says little.
_ROWS_PER_FEATURE = 3


def blame_condition(result: Estimate, data: Samples, random: Random) -> Estimate:
    """The result, doubted if z fixes a side. That x is then a function of y, too, is no longer the cause to name."""
    if result.value == 0:
        return result
    doubt = fixed_by_z(data, random)
    if doubt is None:
        return result
    return result.without(SATURATED.code).doubted(doubt)


def fixed_by_z(data: Samples, random: Random) -> Doubt | None:
    """Is every column of x, or of y, a function of z, as far as the rows resolve?"""
    if data.z.is_discrete or len(data) < 2 * FAR_NEIGHBOUR:
        return None
    part = data.take(random.permutation(len(data))[:CHECKED_ROWS])
    if part.z.is_discrete:
        return None
    neighbourhoods = _neighbourhoods(part.z, random)
    basis = _smooth_basis(part.z)
    sides = {"x": part.x, "y": part.y}
    fixed = [name for name, side in sides.items() if _is_fixed(side, neighbourhoods, basis)]
    return FIXED_BY_Z.when(bool(fixed), sides=" and ".join(fixed))


def _is_fixed(side: Variable, neighbourhoods: list[tuple[np.ndarray, float]], basis: np.ndarray) -> bool:
    """Neighbours show any function of a few columns of z, and regression a smooth one of many."""
    numbers = side.continuous.double().cpu().numpy()
    labels = side.discrete.cpu().numpy()
    places = rankdata(numbers, axis=0)
    fixed = np.concatenate([_is_fitted(numbers, basis), np.zeros(labels.shape[1], dtype=bool)])
    any_two = _gaps(places, labels, np.roll(np.arange(len(places)), 1)).mean(0)  # The rows are in random order.
    for neighbours, ratio in neighbourhoods:
        near = _gaps(places, labels, neighbours[:, 0])
        margins = ratio * _gaps(places, labels, neighbours[:, 1]) - near
        fixed |= margins.mean(0) > _STANDARD_ERRORS * margins.std(0) / math.sqrt(len(margins))
        fixed |= near.mean(0) < _EQUAL_NEIGHBOURS * any_two
    return side.width > 0 and bool(fixed.all())


def _gaps(places: np.ndarray, labels: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """(rows, columns): how far each row is from its partner, in ranks, or as 1 for another label."""
    return np.hstack([np.abs(places - places[partners]), labels != labels[partners]])


def _neighbourhoods(z: Variable, random: Random) -> list[tuple[np.ndarray, float]]:
    """For each view of z's numbers, each row's near and far neighbour within its level, and the view's ratio."""
    places = ranks(z.continuous, random).cpu().numpy()
    # A step between levels that is longer than any way within one.
    levels = z.codes().cpu().numpy()[:, None] * places.size
    return [(near_and_far(np.hstack([view, levels])), ratio) for view, ratio in views(places)]


def _smooth_basis(z: Variable) -> np.ndarray:
    """Orthonormal functions of z's numbers, shape (rows, k): as many of the kinds above as the rows can bear."""
    numbers = z.continuous.double().cpu().numpy()
    numbers = numbers / np.abs(numbers).max(0)
    rows, width = numbers.shape
    blocks = [numbers]
    if width <= _SMOOTH_COLUMNS:
        first, second = np.triu_indices(width)
        hinges = np.maximum(numbers[:, None] - np.quantile(numbers, _KNOT_QUANTILES, axis=0), 0)
        blocks += [numbers[:, first] * numbers[:, second], numbers**3, hinges.reshape(rows, -1) ** 3]
    features = np.ones((rows, 1))
    for block in blocks:
        if _ROWS_PER_FEATURE * (features.shape[1] + block.shape[1]) <= rows:
            features = np.hstack([features, block])
    return np.linalg.qr(features).Q


def _is_fitted(numbers: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each column, whether the basis leaves nearly nothing. By medians, since a fit can chase one absurd value."""
    centred = numbers - np.median(numbers, axis=0)
    left = centred - basis @ (basis.T @ centred)
    return np.median(np.abs(left), axis=0) < math.sqrt(FIXED_BY_Z.limit) * np.median(np.abs(centred), axis=0)
