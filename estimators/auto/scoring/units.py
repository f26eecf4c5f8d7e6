"""What counts as independent when a variance is estimated: rows, groups of rows, or the frequencies of a series."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from depbench.core.samples import level_count

# Sums of independent units are independent too, so more units than this are bundled.
_BUNDLES = 256


def cross(left: Tensor, right: Tensor) -> Tensor:
    """Σ over rows of every product: (a, rows, p) and (b, rows, q) give (a, b, p, q)."""
    if len(right) == 1:  # A broadcast product copies neither side.
        return (left.mT @ right)[:, None]
    return torch.einsum("anp,bnq->abpq", left, right)


@dataclass(frozen=True)
class Rows:
    """Independent rows."""

    def variance(self, left: Tensor, right: Tensor) -> Tensor | None:
        """The variance of ``cross(left, right)`` by these units; None where the rows' own variance is that."""
        return None

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        """Each bundle's part of the products of (rows, p) and (rows, q): (bundles, p, q)."""
        bundles = min(len(left), _BUNDLES)
        padding = (0, 0, 0, -len(left) % bundles)
        first = torch.nn.functional.pad(left, padding).unflatten(0, (-1, bundles))
        second = torch.nn.functional.pad(right, padding).unflatten(0, (-1, bundles))
        return torch.einsum("nup,nuq->upq", first, second)


@dataclass(frozen=True)
class Groups(Rows):
    """Independent groups, given by ``codes`` (rows,). Rows within a group may depend on each other in any way.

    Attributes:
        inflation: Makes up for the variance that the regression on z took from the residuals.
    """

    codes: Tensor
    inflation: float = 1.0

    def variance(self, left: Tensor, right: Tensor) -> Tensor:
        total = left.new_zeros(len(left), len(right), left.shape[2], right.shape[2])
        for rows in self._bundles():
            total += cross(left[:, rows], right[:, rows]).square()
        return self.inflation * total

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.stack([left[rows].T @ right[rows] for rows in self._bundles()])

    def _bundles(self) -> tuple[Tensor, ...]:
        bundle = self.codes % min(level_count(self.codes), _BUNDLES)
        return bundle.argsort(stable=True).split(bundle.bincount().tolist())


@dataclass(frozen=True)
class Frequencies(Rows):
    """Rows in time order. The cosine transform keeps every sum of products, and its terms are nearly independent.

    Their squares sum to Bartlett's variance Σ γ_x(lag) γ_y(lag), with no bandwidth to choose. Where a few slow
    frequencies carry everything, as in two trends, the score cannot exceed the root of their number.

    Attributes:
        inflation: (rows,), makes up for the variance that the regression on z took from each frequency.
    """

    inflation: Tensor

    def variance(self, left: Tensor, right: Tensor) -> Tensor:
        return cross(cosine_transform(left).square() * self.inflation[:, None], cosine_transform(right).square())

    def sums(self, left: Tensor, right: Tensor) -> Tensor:
        return super().sums(cosine_transform(left), cosine_transform(right))


def cosine_transform(series: Tensor) -> Tensor:
    """The orthonormal DCT-II along the rows of (..., rows, functions)."""
    rows = series.shape[-2]
    spectrum = torch.fft.rfft(series, n=2 * rows, dim=-2)[..., :rows, :]
    angles = torch.arange(rows, dtype=series.dtype, device=series.device)[:, None] * (math.pi / (2 * rows))
    terms = (spectrum.real * angles.cos() + spectrum.imag * angles.sin()) * math.sqrt(2 / rows)
    terms[..., 0, :] /= math.sqrt(2)
    return terms
