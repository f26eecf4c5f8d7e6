"""Transforms that free columns from their units: ranks, normal scores, z-scores and whitening.

Mutual information and chi-square information do not change under an invertible map of either variable, so an estimator
may work in whichever coordinates suit it. Ranks remove a column's marginal distribution, and whitening removes the
correlations between columns. Every function takes a tensor of shape (rows, columns).

These transforms serve estimates, tests and probes. The penalties have differentiable ones for weighted batches.

Example:
    >>> import torch
    >>> uniform_scores(torch.tensor([[10.0], [30.0], [30.0], [1e9]])).flatten().tolist()
    [0.125, 0.5, 0.5, 0.875]
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.randomness import Random

# A direction whose variance is below this share of the largest holds only the rounding error of a covariance.
_MIN_VARIANCE_SHARE = {torch.float64: 1e-11, torch.float32: 1e-5}


def ranks(columns: Tensor, random: Random) -> Tensor:
    """The ranks 0 to n − 1 within each column, with ties broken at random.

    Random ties amount to adding independent noise within a value, which keeps chi2 and mi as they are.
    """
    result = torch.empty_like(columns, dtype=torch.long)
    for index, column in enumerate(columns.T):
        shuffle = random.permutation(len(column))
        order = shuffle[column[shuffle].argsort(stable=True)]
        result[order, index] = torch.arange(len(column), device=columns.device)
    return result


def uniform_scores(columns: Tensor) -> Tensor:
    """Mid-ranks scaled to (0, 1), in float64. Equal values share a score, and a NaN stays NaN and is not counted."""
    values = columns.T if columns.is_floating_point() else columns.T.double()
    missing = values.isnan()
    ordered, order = values.masked_fill(missing, math.inf).sort(dim=1)
    rows = len(columns)
    places = torch.arange(rows, device=columns.device).expand_as(order)
    centres = places + 0.5
    is_tied = ordered[:, 1:] == ordered[:, :-1]
    if is_tied.any():
        edge = is_tied.new_zeros(len(values), 1)
        first = places.masked_fill(torch.cat([edge, is_tied], 1), 0).cummax(1).values
        last = places.masked_fill(torch.cat([is_tied, edge], 1), rows).flip(1).cummin(1).values.flip(1)
        centres = (first + last + 1) / 2
    mid_ranks = torch.empty_like(order, dtype=torch.float64).scatter_(1, order, centres.double())
    present = (~missing).sum(1, keepdim=True)
    return (mid_ranks / present).masked_fill(missing, math.nan).T


def normal_scores(columns: Tensor, random: Random | None = None) -> Tensor:
    """Each column mapped monotonically onto the quantiles of a standard normal.

    Args:
        columns: Numbers or integer codes.
        random: Breaks ties at random, so that every column is exactly normal; the result has its precision. Without
            it, equal values stay equal and the result is in float64.
    """
    if random is None:
        return torch.special.ndtri(uniform_scores(columns))
    uniform = (ranks(columns, random).double() + 0.5) / len(columns)
    return torch.special.ndtri(uniform).to(random.dtype)


def z_scores(columns: Tensor) -> Tensor:
    """Each column with mean 0 and variance 1, in its own precision. A constant column gives zeros."""
    # On the unit interval no square overflows, and a constant column is exactly zero.
    shifted = columns - columns.amin(0)
    span = shifted.amax(0)
    is_constant = span == 0
    unit = shifted / span.masked_fill(is_constant, 1)
    centred = unit - unit.mean(0)
    deviation = centred.square().mean(0).sqrt()
    return centred / deviation.masked_fill(is_constant, 1)


def whitener(covariance: Tensor, ridge: float = 0.0, symmetric: bool = False) -> Tensor:
    """The matrix W, of the covariance's shape, for which ``centred @ W`` has the identity as its covariance.

    Its columns are the principal axes, from the least variance to the most. An axis that holds no variance is a column
    of zeros, so constant and collinear columns do no harm.

    Args:
        covariance: Of shape (columns, columns).
        ridge: Added to each variance, so that axes with far less than this stay small.
        symmetric: Rotate back, so that each white column stays as near to its original as it can (ZCA).
    """
    variances, axes = torch.linalg.eigh(covariance)
    floor = _MIN_VARIANCE_SHARE[covariance.dtype] * variances[-1:].clamp(min=1e-30)
    scales = (variances + ridge).where(variances > floor, math.inf).rsqrt()
    matrix = axes * scales
    return matrix @ axes.T if symmetric else matrix


@dataclass(frozen=True)
class Whitening:
    """An affine map, fitted on some rows, that gives those rows mean 0 and the identity as their covariance.

    It is fitted in float64 on the correlations, so a column's unit does not matter, and the difference of two nearly
    collinear columns becomes a column like any other.

    Example:
        >>> import torch
        >>> start = torch.linspace(0, 1000, 100, dtype=torch.float64)
        >>> trips = torch.stack([start, start + torch.arange(100) % 3], 1)
        >>> white = Whitening.fit(trips)(trips)
        >>> torch.allclose(white.T @ white / 100, torch.eye(2, dtype=torch.float64), atol=1e-6)
        True
    """

    mean: Tensor
    matrix: Tensor

    @staticmethod
    def fit(columns: Tensor, ridge: float = 0.0, symmetric: bool = False, max_axes: int | None = None) -> "Whitening":
        """Fit the map. Unless it is symmetric, it has one output for each axis that holds any variance.

        Args:
            columns: The rows to fit on.
            ridge: As for ``whitener``, in units of one column's variance.
            symmetric: As for ``whitener``.
            max_axes: Keep at most so many principal axes, those with the most variance. Not with ``symmetric``.
        """
        centred = columns.to(torch.float64, copy=True)
        mean = centred.mean(0)
        is_constant = columns.amax(0) == columns.amin(0)
        centred -= mean
        span = torch.linalg.vector_norm(centred, math.inf, dim=0).masked_fill(is_constant, math.inf)
        centred /= span
        covariance = centred.T @ centred / len(columns)
        deviation = covariance.diagonal().sqrt().masked_fill(is_constant, 1)
        correlation = covariance / deviation.outer(deviation)
        matrix = whitener(correlation, ridge, symmetric) / (span * deviation)[:, None]
        if symmetric:
            return Whitening(mean, matrix)
        matrix = matrix[:, matrix.any(0)]
        dropped = 0 if max_axes is None else max(0, matrix.shape[1] - max_axes)
        return Whitening(mean, matrix[:, dropped:])

    def __call__(self, columns: Tensor, block_rows: int = 4096) -> Tensor:
        """Any rows, whitened, in their own precision. Blocks of rows avoid a float64 copy of a large input."""
        blocks = [((block - self.mean) @ self.matrix).to(columns.dtype) for block in columns.split(block_rows)]
        return torch.cat(blocks)
