"""Canonical correlations."""

from typing import NamedTuple

import torch
from scipy.stats import chi2
from torch import Tensor


class Canonical(NamedTuple):
    """``x @ left`` and ``y @ right`` are white, and their k-th columns have the k-th correlation, largest first."""

    correlations: Tensor
    left: Tensor
    right: Tensor

    def significant(self, rows: int, level: float = 0.01) -> Tensor:
        """Which pairs Bartlett's sequential test keeps."""
        widths, count = (len(self.left), len(self.right)), len(self.correlations)
        rest = -torch.log1p(-self.correlations.square().clamp(max=1 - 1e-12)).flip(0).cumsum(0).flip(0)
        edges = chi2.isf(level, [(widths[0] - k) * (widths[1] - k) for k in range(count)])
        passed = rest * max(0, rows - 1 - (sum(widths) + 1) / 2) > torch.as_tensor(edges, device=rest.device)
        return passed.cumprod(0).bool() & (rows > sum(widths) + 1)


def whitener(centred: Tensor) -> Tensor:
    """(columns, columns). It maps the directions that hold no variance to zero, so collinear columns do no harm."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > 1e-11 * variances[-1].clamp(min=1e-30)
    return directions * torch.where(kept, variances.clamp(min=1e-300).rsqrt(), 0.0)


def canonical(x: Tensor, y: Tensor) -> Canonical:
    """Of centred float64 matrices."""
    first, second = whitener(x), whitener(y)
    left, correlations, right = torch.linalg.svd(first.T @ (x.T @ y / len(x)) @ second, full_matrices=False)
    left, right = first @ left, second @ right.T
    # A decomposition's signs are arbitrary. Fixing them makes every device agree.
    signs = torch.where(left.sum(0) < 0, -1.0, 1.0)
    return Canonical(correlations.clamp(max=1), left * signs, right * signs)
