"""Canonical correlations, of data or of a covariance."""

from typing import NamedTuple

import torch
from scipy.stats import chi2
from torch import Tensor

# The least 1 − ρ² whose log is taken. Below it, float64 holds only rounding.
LEAST_RESIDUAL = 1e-12
# A direction with under this share of the largest variance is rounding.
_LEAST_VARIANCE_SHARE = {torch.float64: 1e-11, torch.float32: 1e-5}


class Canonical(NamedTuple):
    """``x @ left`` and ``y @ right`` are white, and their k-th columns have the k-th correlation, largest first."""

    correlations: Tensor
    left: Tensor
    right: Tensor

    def significant(self, rows: int, level: float = 0.01) -> Tensor:
        """Which pairs Bartlett's sequential test keeps: the k-th, if it and all weaker ones together exceed chance."""
        x_width = len(self.left)
        y_width = len(self.right)
        least_residual = max(LEAST_RESIDUAL, torch.finfo(self.correlations.dtype).eps)
        logs = torch.log1p(-self.correlations.square().clamp(max=1 - least_residual))
        from_here_on = -logs.flip(0).cumsum(0).flip(0)
        statistics = from_here_on * max(0, rows - 1 - (x_width + y_width + 1) / 2)
        freedoms = [(x_width - k) * (y_width - k) for k in range(len(self.correlations))]
        passed = statistics > statistics.new_tensor(chi2.isf(level, freedoms).tolist())
        return passed.cumprod(0).bool() & (rows > x_width + y_width + 1)


def whitener(covariance: Tensor) -> Tensor:
    """(columns, columns). It maps the directions that hold no variance to zero, so collinear columns do no harm."""
    variances, directions = torch.linalg.eigh(covariance)
    kept = variances > _LEAST_VARIANCE_SHARE[covariance.dtype] * variances[-1].clamp(min=1e-30)
    return directions * variances.where(kept, torch.inf).rsqrt()


def canonical(x: Tensor, y: Tensor) -> Canonical:
    """Of centred matrices, (n, a) and (n, b)."""
    rows = len(x)
    return canonical_of_covariance(x.T @ x / rows, x.T @ y / rows, y.T @ y / rows)


def canonical_of_covariance(xx: Tensor, xy: Tensor, yy: Tensor) -> Canonical:
    """From the blocks of a covariance: the SVD of xx^(−½) xy yy^(−½)."""
    x_whitener = whitener(xx)
    y_whitener = whitener(yy)
    x_axes, correlations, y_axes = torch.linalg.svd(x_whitener.T @ xy @ y_whitener, full_matrices=False)
    left = x_whitener @ x_axes
    right = y_whitener @ y_axes.T
    # A decomposition's signs are arbitrary. Fixing them makes every device agree.
    signs = torch.where(left.sum(0) < 0, -1.0, 1.0)
    return Canonical(correlations.clamp(max=1), left * signs, right * signs)
