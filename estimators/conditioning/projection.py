"""Taking z out of any function of a variable, and what that does to the sum of products of two variables.

A regression that predicts well still leaves a little of z. If x and y are left with the same, n such products add up to
a false discovery. So a test projects its functions off whole directions, and off more of them than prediction would
use. Each direction costs a row's worth of power, so their number is chosen to keep bias² + variance least.

Each variable has a projection of its own, which was fitted without a look at the other. With Q = I − P, the sum of
products is fᵀ Q_x Q_y g, and its bias is small if either projection is good.

Example:
    >>> import torch
    >>> z = torch.linspace(-1, 1, 100, dtype=torch.float64)[:, None]
    >>> smoother = Smoother.of(Strata.of(torch.zeros(100)), z)
    >>> projection = Projection((undersmoothed(torch.arange(100), smoother, z[:, :0], 100),), 100)
    >>> torch.allclose(projection.fitted(3 * z[None] + 1), 3 * z + 1)
    True
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from depbench.estimators.conditioning.regression import MIN_RESIDUAL_SHARE, UNPENALISED, Smoother, Strata

# How much more a score's squared bias counts than the variance that is spent to avoid it.
_BIAS_WEIGHT = 5.0
# Where z acted outside the regression's terms, each shared degree of freedom left up to about 1 in a sum of products.
_MARGIN_PER_FREEDOM = 0.7


@dataclass(frozen=True)
class PatchProjection:
    """The projection within one patch of z.

    Attributes:
        rows: The patch's rows.
        smoother: Takes its axes out whole.
        curvature: (rows, responses), what the mean has fitted beyond a plane, scaled so that a column's sum of squares
            is about the degrees of freedom that this took.
        left_out: The prior variance of the signal along the axes that are not taken out, in units of the noise.
    """

    rows: Tensor
    smoother: Smoother
    curvature: Tensor
    left_out: float = 0.0

    @property
    def strata(self) -> Strata:
        return self.smoother.strata

    def on(self, present: Tensor) -> "PatchProjection":
        """For the rows where ``present``, a mask of all rows, holds."""
        kept = present[self.rows]
        return PatchProjection(self.rows[kept], self.smoother.on(kept), self.curvature[kept], self.left_out)

    def shared_freedom(self, other: "PatchProjection") -> float:
        """The degrees of freedom that both means spend on the same curves."""
        shared = self.curvature.T @ other.curvature
        return float(shared.abs().max()) if shared.numel() else 0.0


def undersmoothed(
    rows: Tensor, smoother: Smoother, curvature: Tensor, all_rows: int, min_free_share: float = 0.4
) -> PatchProjection:
    """The projection on the number of a smoother's axes that makes a score's mean squared error least.

    If x and y were the same draw from the prior, the axes left out would add the sum B of their weights to a sum of
    products, whose variance is the number of rows. An axis that is taken out costs one row. So the loss is B² + axes.

    Args:
        all_rows: The rows of all patches together. Their biases add up faster than their noise.
        min_free_share: The least share of the free rows that the projection leaves.
    """
    left_out = torch.nn.functional.pad(smoother.weights.cumsum(0), (1, 0))
    taken = torch.arange(len(smoother.weights), -1, -1, device=left_out.device)
    losses = _BIAS_WEIGHT * all_rows / len(rows) * left_out.square() + taken
    is_too_many = taken > (1 - min_free_share) * smoother.strata.free_rows
    first = int(losses.masked_fill(is_too_many, math.inf).argmin())
    axes = smoother.axes[:, first:].clone()
    whole = Smoother(smoother.strata, axes, axes.new_full(axes.shape[1:], UNPENALISED))
    return PatchProjection(rows, whole, curvature, float(left_out[first]))


@dataclass(frozen=True)
class Projection:
    """The projection of one variable's functions on z. Two that are compared have the same patches.

    Attributes:
        rows: All rows, whether a patch has them or not.
    """

    patches: tuple[PatchProjection, ...]
    rows: int

    def fitted(self, functions: Tensor) -> Tensor:
        """The projection of functions (columns, rows, functions)."""
        columns, _, count = functions.shape
        fitted = torch.zeros_like(functions)
        for patch in self.patches:
            flat = functions[:, patch.rows].transpose(0, 1).flatten(1).double()
            fit = patch.smoother.fitted(flat).to(functions.dtype)
            fitted[:, patch.rows] = fit.unflatten(1, (columns, count)).transpose(0, 1)
        return fitted

    @cached_property
    def leverage(self) -> Tensor:
        """The diagonal of the hat matrix, (rows,)."""
        leverage = self.patches[0].smoother.weights.new_zeros(self.rows)
        for patch in self.patches:
            leverage[patch.rows] = patch.smoother.leverage
        return leverage

    @property
    def curve_share(self) -> float:
        """The share of the free rows that it spends beyond the strata's means."""
        spent = sum(len(patch.smoother.weights) for patch in self.patches)
        return spent / max(1, sum(patch.strata.free_rows for patch in self.patches))

    def inflation(self, other: "Projection") -> Tensor:
        """(rows,), the factors that make Σ r²s² an unbiased estimate of the variance of Σ rs, for residuals r and s.

        They are diag(Q_x Q_y) / (diag Q_x · diag Q_y), which is 1 / (1 − leverage) for two equal projections.
        """
        both = torch.zeros_like(self.leverage)
        for mine, theirs in zip(self.patches, other.patches, strict=True):
            first, second = mine.smoother.axes, theirs.smoother.axes
            by_strata = 1 / mine.strata.sizes[mine.strata.codes].double()
            both[mine.rows] = by_strata + ((first @ (first.T @ second)) * second).sum(1)
        shares = torch.stack([1 - self.leverage - other.leverage + both, 1 - self.leverage, 1 - other.leverage])
        together, mine_left, theirs_left = shares.clamp(min=MIN_RESIDUAL_SHARE)
        return together / (mine_left * theirs_left)

    def margin(self, other: "Projection") -> float:
        """The bias to allow for in a score, in standard deviations.

        A part comes from the axes that were left out. The rest is for what no term describes: where both means bend
        in many ways alike, they are likely to share further bends. A plane, however many columns it has, says nothing
        of that, and nor do curves that differ between the two.
        """
        pairs = list(zip(self.patches, other.patches, strict=True))
        left_out = sum(math.sqrt(mine.left_out * theirs.left_out) for mine, theirs in pairs)
        # In quadrature, since more patches are smaller ones, in each of which there is less to miss.
        missed = [_MARGIN_PER_FREEDOM * mine.shared_freedom(theirs) for mine, theirs in pairs]
        return math.hypot(left_out, *missed) / math.sqrt(self.rows)
