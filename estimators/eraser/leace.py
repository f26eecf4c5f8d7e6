"""LEACE: the affine map that gives all classes the same mean, and moves the rows least (Belrose et al. 2023).

With Σ the covariance of x, and M (d, k) a basis of the differences between the class means, the map is

    x − M (Mᵀ Σ⁻¹ M)⁻¹ Mᵀ Σ⁻¹ (x − mean).

On the rows that it was fitted on, no linear probe then does better than chance. It leaves every other difference
between the classes, and on new rows it leaves the sampling error of M.

Example:
    >>> import torch
    >>> s = torch.arange(100) % 2
    >>> x = torch.stack([s + torch.linspace(0, 1, 100), torch.linspace(0, 9, 100).sin()], 1)
    >>> erased = Leace.fit(x, s)(x)
    >>> torch.allclose(erased[s == 0].mean(0), erased[s == 1].mean(0), atol=1e-5)
    True
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from depbench.estimators.preprocessing import whitener


@dataclass(frozen=True)
class Leace:
    """The map ``x − ((x − mean) @ readers) @ writers``, of shapes (d,), (d, k) and (k, d)."""

    mean: Tensor
    readers: Tensor
    writers: Tensor

    @staticmethod
    def fit(x: Tensor, s: Tensor) -> "Leace":
        """From rows x (n, d) and their labels s (n,), which are numbered from 0."""
        mean = x.mean(0)
        centred = (x - mean).double()
        indicators = one_hot(s).double()
        differences = centred.T @ (indicators - indicators.mean(0)) / len(x)
        white = whitener(_shrunk_covariance(centred))
        basis, sizes, _ = torch.linalg.svd(white.T @ differences, full_matrices=False)
        basis = basis[:, sizes > 1e-6]  # The k centred indicators span k − 1 directions.
        return Leace(mean, (white @ basis).to(x), (basis.T @ torch.linalg.pinv(white)).to(x))

    def __call__(self, x: Tensor) -> Tensor:
        return x - ((x - self.mean) @ self.readers) @ self.writers


def _shrunk_covariance(centred: Tensor) -> Tensor:
    """Moved towards a multiple of the identity, as far as its sampling error warrants (Ledoit and Wolf 2004)."""
    rows, width = centred.shape
    covariance = centred.T @ centred / rows
    spherical = covariance.diagonal().mean() * torch.eye(width).to(covariance)
    error = (centred.square().sum(1).square().mean() - covariance.square().sum()) / rows
    shrinkage = error / (covariance - spherical).square().sum()
    return covariance.lerp(spherical, shrinkage.nan_to_num(1.0).clamp(0, 1))
