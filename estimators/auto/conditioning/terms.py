"""Blocks of functions of z, from which a regression chooses. Each block is (rows, terms), of about unit size."""

import math
from itertools import combinations, combinations_with_replacement

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

# Beyond this many deviations from its centre, a coordinate grows as a logarithm.
_LINEAR_REACH = 3.5
# The distance between the 10% and 90% quantiles of a standard normal.
_NORMAL_SPAN = 2.563
_SPLINE_DEGREE = 3
# A spline's functions go from smooth to rough. They are cut into blocks here, so that each octave has its own prior.
_OCTAVES = (3, 7, 15, 31)
# A first regression gets coarse splines, and fine ones only where its residuals ask.
COARSE_SPLINE = 12
FINE_SPLINE = 48
_ROWS_PER_FUNCTION = 8
# Five coordinates have 35 cubic products, and more have too many for a few hundred rows.
MOST_CUBIC_COORDINATES = 5
_BUMPS_PER_COORDINATE = 12
_MOST_BUMPS = 60
# Slopes and curves that differ by label share this many terms.
_LABEL_BUDGET = 200
_CURVES_BY_LABEL = 7


def standardised(columns: Tensor) -> Tensor:
    """Z-scores of (rows, k), scaled first so that no square overflows. A constant column gives zeros."""
    tiny = torch.finfo(columns.dtype).tiny
    unit = columns / columns.abs().amax(0).clamp(min=tiny)
    centred = unit - unit.mean(0)
    return centred / centred.square().mean(0).sqrt().clamp(min=1e-12)


def tamed(columns: Tensor) -> Tensor:
    """Robust z-scores of (rows, k) with their tails drawn in, so that their products stay of a size."""
    low, middle, high = columns.quantile(columns.new_tensor([0.1, 0.5, 0.9]), dim=0)
    deviation = (high - low) / _NORMAL_SPAN
    scores = torch.where(deviation > 0, (columns - middle) / deviation, standardised(columns))
    inside = scores.clamp(-_LINEAR_REACH, _LINEAR_REACH)
    return inside + scores.sign() * (scores - inside).abs().log1p()


def spline(values: Tensor, count: int) -> Tensor:
    """Up to ``count`` cubic splines of (rows,), the k-th with about k sign changes: (rows, functions).

    The knots lie halfway between equal spacing and equal counts, so that they serve the tails and the bulk.
    """
    points = values.cpu().numpy()
    ordered = np.sort(points)
    if ordered[0] == ordered[-1]:
        return values.new_zeros(len(values), 1)
    reach = ordered.clip(*ordered[len(ordered) // 2] + np.array([-2, 2]) * _LINEAR_REACH)
    places = np.linspace(0, 1, len(ordered)) + (reach - reach[0]) / (reach[-1] - reach[0])
    inner = np.unique(np.interp(np.linspace(0, 2, max(2, count - 1)), places, ordered))
    knots = np.pad(inner, _SPLINE_DEGREE, mode="edge")
    size = len(knots) - _SPLINE_DEGREE - 1
    cosines = np.cos(np.outer(np.arange(size) + 0.5, np.arange(1, size)) * (math.pi / size))
    return torch.from_numpy(BSpline(knots, cosines, _SPLINE_DEGREE)(points)).to(values)


def spline_blocks(values: Tensor, count: int) -> list[Tensor]:
    """A spline by octaves. Its k-th function is scaled by 1/k², as the roughness penalty of a cubic spline does."""
    return octaves(affordable_spline(values, count))


def affordable_spline(values: Tensor, count: int) -> Tensor:
    return spline(values, min(count, len(values) // _ROWS_PER_FUNCTION + 2))


def octaves(functions: Tensor) -> list[Tensor]:
    order = torch.arange(1, functions.shape[1] + 1, device=functions.device)
    blocks = (functions * 2 / order.square()).tensor_split(_OCTAVES, 1)
    return [block for block in blocks if block.shape[1]]


def monomials(coordinates: Tensor, degree: int) -> Tensor:
    """Every product of ``degree`` coordinates."""
    factors = list(combinations_with_replacement(range(coordinates.shape[1]), degree))
    return coordinates[:, torch.tensor(factors, device=coordinates.device)].prod(2)


def products(first: Tensor, second: Tensor) -> Tensor:
    """Every term of (rows, p) times every term of (rows, q)."""
    return (first[:, :, None] * second[:, None, :]).flatten(1)


def interaction_blocks(coordinates: Tensor) -> list[Tensor]:
    """What several coordinates do together: their products, and Gaussian bumps around some of the rows."""
    rows, width = coordinates.shape
    if width < 2:
        return []
    pairs = torch.tensor(list(combinations(range(width), 2)), device=coordinates.device)
    blocks = [coordinates[:, pairs].prod(2) / len(pairs) ** 0.5]
    if width <= MOST_CUBIC_COORDINATES:
        cubics = monomials(coordinates, 3)
        blocks.append(cubics / (4 * cubics.shape[1] ** 0.5))
    centres = coordinates[_spread_out(coordinates, min(_MOST_BUMPS, _BUMPS_PER_COORDINATE * width, rows // 4))]
    blocks.append((-torch.cdist(coordinates, centres).square() / width).exp() / 4)
    return blocks


def _spread_out(coordinates: Tensor, count: int) -> Tensor:
    """Rows at equal steps along the sum of the coordinates, so that the order of the rows does not matter."""
    steps = (torch.arange(count, device=coordinates.device) + 0.5) * (len(coordinates) / max(1, count))
    return coordinates.sum(1).argsort()[steps.long()]


def indicators(codes: Tensor, most: int) -> Tensor:
    """Of the ``most`` commonest labels in (rows,), as float64."""
    labels, counts = codes.unique(return_counts=True)
    commonest = labels[counts.argsort(descending=True, stable=True)[:most]]
    return (codes[:, None] == commonest).double()


def by_label_blocks(labels: Tensor, coordinates: Tensor) -> list[Tensor]:
    """For each column of labels (rows, k), slopes and then curves in the coordinates that differ by label."""
    width = coordinates.shape[1]
    if width == 0 or labels.shape[1] == 0:
        return []
    budget = _LABEL_BUDGET // labels.shape[1]
    curves = [spline(column, _CURVES_BY_LABEL) for column in coordinates.T]
    blocks = []
    for column in labels.T:
        members = indicators(column, budget // width)
        if members.shape[1] < 2:
            continue
        blocks.append(products(members, coordinates))
        if members.shape[1] * width * _CURVES_BY_LABEL <= budget:
            blocks += [products(members, curve) / 4 for curve in curves]
    return blocks
