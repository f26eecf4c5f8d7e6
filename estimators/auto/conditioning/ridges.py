"""Projection pursuit (Friedman and Stuetzle 1981): curves along directions that are found in the data.

No fixed set of terms holds sin(z₁ + … + z₅) on a few hundred rows, but one spline along the right direction does.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.conditioning.terms import COARSE_SPLINE, spline_blocks, standardised

# The search uses this many rows. What they get wrong about a direction, its ``turns`` put right.
_SEARCH_ROWS = 1024
# A link is so many cosines of tanh(index / reach), which is about seven periods over a normal index.
_LINK_COSINES = 14
_LINK_REACH = 2.5
_NEWTON_STEPS = 8
# A step that lowers the squared error by less than this share ends the search.
_LEAST_PROGRESS = 2e-3
# A start is sought with waves of these frequencies, along enough random directions for one to be within reach.
_SCANNED_FREQUENCIES = (1.0, 2.0, 3.0, 4.5)
_DIRECTIONS_PER_INPUT = 32
_MOST_DIRECTIONS = 160
# A ridge must explain this many times the variance that its parameters would explain of noise.
_LEAST_F_RATIO = 2.5
_LINK_RIDGE = 1e-5
# Over the variance of the residual, the scan's best power. Noise alone gives about this much.
_LEAST_POWER = 9.0


@dataclass(frozen=True)
class Ridge:
    """A curve along one direction.

    Attributes:
        index: (rows,), the inputs along that direction.
        turns: (rows, inputs), how the curve changes as the direction turns.
    """

    index: Tensor
    turns: Tensor

    def blocks(self) -> list[Tensor]:
        return [*spline_blocks(self.index, COARSE_SPLINE), self.turns / 10]


def whitened(inputs: Tensor) -> Tensor:
    """Uncorrelated inputs, each as near to its original as can be. Directions with hardly any variance stay small."""
    scores = standardised(inputs)
    variances, axes = torch.linalg.eigh(scores.T @ scores / len(scores))
    return scores @ (axes * (variances + 0.01).rsqrt()) @ axes.T


def pursue(inputs: Tensor, known: Tensor, targets: Tensor, most: int, random: Random) -> list[Ridge]:
    """For each of the targets (rows, any), up to ``most`` ridges of whitened inputs (rows, k).

    A ridge must explain what the ``known`` terms (rows, any) do not. They are fitted along with it, so that they do not
    pull its direction aside.
    """
    rows = random.permutation(len(inputs))[:_SEARCH_ROWS]
    seen = inputs[rows]
    basis = _orthonormal(torch.nn.functional.pad(known[rows], (1, 0), value=1.0))
    parameters = _LINK_COSINES + inputs.shape[1]
    free_rows = len(rows) - parameters - basis.shape[1]
    ridges = []
    for target in targets[rows].T:
        slopes = seen.T @ target
        residual = _beyond(basis, target)
        for _ in range(most):
            start = _best_start(seen, residual, slopes, random)
            if start is None:
                break
            direction, link, remainder = _refined(seen, basis, residual, start)
            error = float(remainder.square().sum())
            explained = float(residual.square().sum()) - error
            if not explained * free_rows > _LEAST_F_RATIO * parameters * error:
                break
            residual = remainder
            index = inputs @ direction
            steepness = _link_slopes(index, link)
            ridges.append(Ridge(index, inputs * (steepness / steepness.square().mean().sqrt())[:, None]))
    return ridges


def _orthonormal(terms: Tensor) -> Tensor:
    """Nearly: a slight ridge lets collinear terms through."""
    gram = terms.T @ terms
    gram.diagonal().mul_(1 + 1e-8).add_(1e-9)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(gram, upper=True), terms, upper=True, left=False)


def _beyond(basis: Tensor, values: Tensor) -> Tensor:
    return values - basis @ (basis.T @ values)


def _best_start(inputs: Tensor, residual: Tensor, slopes: Tensor, random: Random) -> Tensor | None:
    """The direction along which a wave fits best, if any does: the slope, an axis, or one of curvature or of chance."""
    width = inputs.shape[1]
    curvature = torch.linalg.eigh(inputs.T @ (inputs * residual[:, None])).eigenvectors
    axes = torch.eye(width, dtype=inputs.dtype, device=inputs.device)
    drawn = random.normal(width, min(_MOST_DIRECTIONS, _DIRECTIONS_PER_INPUT * (width - 1))).double()
    directions = torch.nn.functional.normalize(torch.cat([slopes[:, None], curvature, axes, drawn], 1), dim=0)
    indexes = (inputs @ directions).float()
    weights = residual.float()
    power = torch.zeros_like(indexes[0])
    for frequency in _SCANNED_FREQUENCIES:
        phases = frequency * indexes
        power += (weights @ phases.cos()).square() + (weights @ phases.sin()).square()
    if not power.max() > _LEAST_POWER * weights.square().sum():
        return None
    return directions[:, power.argmax()]


def _refined(inputs: Tensor, basis: Tensor, target: Tensor, direction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss-Newton steps on a direction. Gives the best one, the coefficients of its link, and the residual."""
    least_error = math.inf
    for _ in range(_NEWTON_STEPS):
        index = inputs @ direction
        design = _beyond(basis, _link_angles(index).cos())
        link = _least_squares(design, target)
        residual = target - design @ link
        error = float(residual.square().sum())
        if error < least_error:
            best = (direction, link, residual)
        if not error < (1 - _LEAST_PROGRESS) * least_error:
            break
        least_error = error
        across = inputs - index[:, None] * direction
        turns = _beyond(basis, across * _link_slopes(index, link)[:, None])
        step = _least_squares(torch.cat([turns, design], 1), residual)[: len(direction)]
        direction = torch.nn.functional.normalize(direction + step, dim=0)
    return best


def _link_angles(index: Tensor) -> Tensor:
    """The link is a cosine series in these angles, (rows, cosines)."""
    orders = torch.arange(1, _LINK_COSINES + 1, device=index.device)
    return (math.pi / 2 * (1 + (index / _LINK_REACH).tanh()))[:, None] * orders


def _link_slopes(index: Tensor, link: Tensor) -> Tensor:
    orders = torch.arange(1, _LINK_COSINES + 1, device=index.device)
    stretch = math.pi / (2 * _LINK_REACH) * (1 - (index / _LINK_REACH).tanh().square())
    return -(_link_angles(index).sin() @ (orders * link)) * stretch


def _least_squares(design: Tensor, target: Tensor) -> Tensor:
    """With a slight ridge, since a link is nearly collinear with the known terms."""
    gram = design.T @ design
    gram.diagonal().add_(_LINK_RIDGE * len(design))
    return torch.linalg.solve(gram, design.T @ target)
