"""Regression inputs, and families of features from simple to flexible.

The inputs are normal scores of continuous columns and indicators of categorical ones. The families are linear,
quadratic, and Gaussian bumps at k-means centres. None looks at the target, so all may be built from all rows.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.samples import Variable
from depbench.estimators.preprocessing import normal_scores, ranks
from depbench.estimators.transforms import one_hot

# Beyond these, the indicators of one column would take minutes to fit, or about a gigabyte.
_MAX_INDICATORS = 1000
_MAX_ELEMENTS = 10**8

# A richer family is tried only with so many rows for each input column, or for each bump.
_ROWS_PER_FEATURE = 10
# Beyond so many columns, products of pairs are too many, and no row is near a bump.
_MAX_JOINT_COLUMNS = 10
# Scores are squashed to within this before they are multiplied, so that no tail row decides a fit.
_SCORE_BOUND = 3

_BUMP_COUNTS = (12, 48)
# The centres need only cover the data, so k-means gets few rows and few rounds.
_CLUSTERED_ROWS = 2000
_CLUSTER_ROUNDS = 5
# A centre counts as this share of a row of its own cluster, so that an empty one stays where it is.
_CENTRE_INERTIA = 1e-3
# Tied rows can put centres on one spot.
_MIN_BUMP_WIDTH = 1e-2
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -30


def model_inputs(*variables: Variable) -> Tensor:
    """Normal scores of continuous columns (equal values stay equal), and centred indicators of categorical ones."""
    template = variables[0].continuous
    parts = [template[:, :0]]
    for variable in map(with_few_indicators, variables):
        parts.append(normal_scores(variable.continuous).to(template))
        parts += [centred_indicators(column, template.dtype) for column in variable.discrete.T]
    return torch.cat(parts, 1)


def with_few_indicators(variable: Variable, max_indicators: int = 400) -> Variable:
    """With its numeric categorical columns taken as continuous, if together they have too many levels.

    The pixels at the edge of an image take few values each. Their indicators would be thousands of columns, most of
    them all but constant, whose covariance is singular.
    """
    is_numeric = ~variable.is_text
    if is_numeric.sum() < 2 or (variable.discrete[:, is_numeric].amax(0) + 1).sum() <= max_indicators:
        return variable
    continuous = torch.cat([variable.continuous, variable.discrete_values[:, is_numeric]], 1)
    return Variable(continuous, variable.discrete[:, ~is_numeric], variable.discrete_values[:, ~is_numeric])


def centred_indicators(column: Tensor, dtype: torch.dtype) -> Tensor:
    check_levels(len(column.unique()), len(column))
    indicators = one_hot(column[:, None], dtype)
    return indicators - indicators.mean(0)


def check_levels(levels: int, rows: int) -> None:
    if levels > _MAX_INDICATORS or levels * rows > _MAX_ELEMENTS:
        raise UnsupportedError(
            f"{levels} distinct labels in {rows} rows are too many to model. "
            "Drop identifier columns, or merge rare labels."
        )


def rank_cosines(columns: Tensor, count: int, random: Random) -> Tensor:
    """The first cosines of each column's ranks, in float32: (n, columns × count).

    Those of one column are orthonormal, because ties are broken at random.
    """
    steps = torch.arange(max(len(columns), count + 1), dtype=torch.float32, device=columns.device)
    angles = math.pi * (steps[: len(columns)] + 0.5) / len(columns)
    table = math.sqrt(2) * torch.cos(angles[:, None] * steps[1 : count + 1])
    return table[ranks(columns, random)].flatten(1)


def feature_families(inputs: Tensor, random: Random) -> Iterator[Tensor]:
    """Linear, quadratic, then coarse and fine radial features. Column 0 is the intercept."""
    rows, width = inputs.shape
    linear = torch.cat([inputs.new_ones(rows, 1), inputs], 1)
    yield linear
    if width == 0 or rows < _ROWS_PER_FEATURE * width:
        return
    yield torch.cat([linear, _quadratic(inputs)], 1)
    for count in _BUMP_COUNTS:
        if rows >= _ROWS_PER_FEATURE * count and width <= _MAX_JOINT_COLUMNS:
            yield torch.cat([linear, _radial(inputs, count, random)], 1)


def _quadratic(inputs: Tensor) -> Tensor:
    """Centred products of all pairs of columns or, of many columns, only their squares."""
    width = inputs.shape[1]
    bounded = _SCORE_BOUND * torch.tanh(inputs / _SCORE_BOUND)
    if width <= _MAX_JOINT_COLUMNS:
        first, second = torch.triu_indices(width, width, device=inputs.device)
    else:
        first = second = torch.arange(width, device=inputs.device)
    products = bounded[:, first] * bounded[:, second]
    return products - products.mean(0)


def _radial(inputs: Tensor, count: int, random: Random) -> Tensor:
    """Gaussian bumps at k-means centres, each as wide as the distance to its second neighbour."""
    points = inputs[random.permutation(len(inputs))[:_CLUSTERED_ROWS]]
    centres = cluster_centres(points, points[:count])
    widths = torch.cdist(centres, centres).kthvalue(3, dim=1).values.clamp(min=_MIN_BUMP_WIDTH)
    exponents = -0.5 * (torch.cdist(inputs, centres) / widths).square()
    bumps = exponents.clamp(min=_MIN_EXPONENT).exp()
    return 2 * (bumps - bumps.mean(0))  # Doubled, to be near the size of the scores that share their ridge.


def cluster_centres(points: Tensor, centres: Tensor) -> Tensor:
    """A few rounds of k-means on (n, d), from these first ``centres`` (k, d)."""
    clusters = torch.arange(len(centres), device=points.device)
    for _ in range(_CLUSTER_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        members = (nearest[:, None] == clusters).to(points)
        centres = (members.T @ points + _CENTRE_INERTIA * centres) / (members.sum(0)[:, None] + _CENTRE_INERTIA)
    return centres


def with_ties_of(columns: Tensor, projected: Tensor) -> Tensor:
    """``projected``, with one value for all the rows that are equal in ``columns``.

    A matrix product rounds a row by its place in the matrix. Ranks would turn that into a code for the row's number,
    which x and y share, so independent variables would seem dependent.
    """
    if len(columns[:, 0].unique()) == len(columns):  # Measurements seldom tie, and one column shows that soonest.
        return projected
    _, firsts, ties = np.unique(columns.cpu().numpy(), axis=0, return_index=True, return_inverse=True)
    return projected[torch.as_tensor(firsts[ties.ravel()], device=projected.device)]
