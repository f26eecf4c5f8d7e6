"""The two sides of a batch at unit covariance, so that no direction is too thin to be seen."""

import math

import torch
from torch import Tensor

from depbench.estimators.penalties.strata import Strata
from depbench.estimators.penalties.weights import RowWeights
from depbench.estimators.transforms import identity_like

_ROWS_A_COLUMN = 4  # With so many, a batch's own covariance and the remembered one count equally.
_LEAST_ROWS_A_COLUMN = 2  # With fewer, even counting remembered rows, the covariance is pulled towards its diagonal.
_RIDGE_IN_EPS = 4  # For each column: enough for a Cholesky factor of a collapsed code.

_MOST_HARMONICS = 6  # Of one quantity.
_MOST_CONTRASTS = 24  # Several quantities share so many harmonics, though each gets one.
_NORMAL_SLOPE = 1.7  # At this slope a sigmoid is the normal distribution function, to 0.01.
_HARMONIC_RIDGE = 0.01  # Harmonics of a quantity with few values are collinear.
_LEAST_SHARE = 1e-3  # Added to a label's share, so that one stray row does not decide the value.


def whitened(scores: Tensor, weights: RowWeights, remembered: Tensor, remembered_rows: Tensor) -> tuple[Tensor, Tensor]:
    """A code made white, column after column, so that its axes stay put from batch to batch.

    A narrow code is whitened by the batch itself, and the gradient then knows that no linear map hides anything. A
    wide one leans on earlier batches, since its own covariance is mostly noise.

    Args:
        scores: (..., n, d) z-scores.
        remembered: (..., d, d) the correlations in earlier batches.
        remembered_rows: (..., 1, 1) how many rows those rest on.

    Returns:
        The white code (..., n, d), and the batch's own correlations (..., d, d).
    """
    columns = scores.shape[-1]
    own = weights.moments(scores, scores)
    own_share = 1 / (1 + (_ROWS_A_COLUMN * columns / weights.effective) ** 2)
    past_share = (remembered_rows > 0).to(own.dtype) * (1 - own_share)
    shortfall = (1 - (weights.effective + remembered_rows) / (_LEAST_ROWS_A_COLUMN * columns)).clamp(min=0)
    ridge = shortfall + _RIDGE_IN_EPS * columns * torch.finfo(own.dtype).eps
    return divided(scores, own.lerp(remembered, past_share), ridge), own


def divided(columns: Tensor, covariance: Tensor, ridge: Tensor | float) -> Tensor:
    """Columns (..., n, d) times the inverse Cholesky factor of ``covariance`` + ridge · I."""
    root = torch.linalg.cholesky_ex(covariance + ridge * identity_like(covariance)).L
    return torch.linalg.solve_triangular(root.mT, columns, upper=True, left=False)


def label_contrasts(indicators: Tensor, weights: RowWeights) -> Tensor:
    """(1[s = c] − p_c) / √p_c, shape (..., n, classes). A rare group counts as it does in Pearson's chi-square."""
    shares = weights.mean(indicators)
    return (indicators - shares) * (shares + _LEAST_SHARE).rsqrt()


def harmonic_count(quantities: int) -> int:
    """How many contrasts each of so many columns of s gets."""
    return min(_MOST_HARMONICS, max(1, _MOST_CONTRASTS // quantities))


def quantity_contrasts(strata: Strata) -> Tensor:
    """White cosines of each column of s, after a squash that makes a normal uniform: (..., n, contrasts)."""
    places = torch.sigmoid(_NORMAL_SLOPE * strata.standardized(strata.s))
    orders = torch.arange(1, harmonic_count(places.shape[-1]) + 1, dtype=places.dtype, device=places.device)
    cosines = torch.cos(places.unsqueeze(-2) * (math.pi * orders[:, None])).flatten(-2)
    centred = strata.weights.centred(cosines)
    return divided(centred, strata.weights.moments(centred, centred), _HARMONIC_RIDGE)
