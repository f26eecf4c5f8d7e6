"""Canonical correlations, and the Gaussian of low rank that they define.

Canonical correlation analysis (Hotelling 1936) finds linear maps u of x and v of y whose columns are white, and in
which only u_k and v_k are correlated, by ρ_k. If x and y are jointly Gaussian, their density ratio depends on nothing
else:

    log r = Σ_k [ρ_k u_k v_k − ρ_k² (u_k² + v_k²) / 2] / (1 − ρ_k²) − ½ log(1 − ρ_k²)

Keeping only the strongest pairs leaves rank × (a + b − rank) parameters to link a columns to b, in place of a × b. On
normal scores it is a Gaussian copula.
"""

import math
from typing import NamedTuple

import torch
from scipy.stats import chi2
from torch import Tensor

from depbench.core.conditionals import GaussianMixture
from depbench.estimators.preprocessing import whitener

# The smallest 1 − ρ² whose log is taken. Below it, float64 holds only rounding.
MIN_RESIDUAL = 1e-12
# In a model, one pair then holds 6.9 nats. Nearer to 1, float32 scores hold only rounding.
_MAX_CORRELATION = 1 - 5e-7


class Canonical(NamedTuple):
    """``x @ left`` and ``y @ right`` are white, and their k-th columns have the k-th correlation, largest first."""

    correlations: Tensor
    left: Tensor
    right: Tensor

    def significant(self, rows: int, level: float = 0.01) -> Tensor:
        """Which pairs Bartlett's sequential test keeps: the k-th, if it and all weaker ones together exceed chance."""
        x_width = len(self.left)
        y_width = len(self.right)
        min_residual = max(MIN_RESIDUAL, torch.finfo(self.correlations.dtype).eps)
        logs = torch.log1p(-self.correlations.square().clamp(max=1 - min_residual))
        from_here_on = -logs.flip(0).cumsum(0).flip(0)
        statistics = from_here_on * max(0, rows - 1 - (x_width + y_width + 1) / 2)
        freedoms = [(x_width - k) * (y_width - k) for k in range(len(self.correlations))]
        passed = statistics > statistics.new_tensor(chi2.isf(level, freedoms).tolist())
        return passed.cumprod(0).bool() & (rows > x_width + y_width + 1)


def canonical(x: Tensor, y: Tensor) -> Canonical:
    """Of centred matrices, (n, a) and (n, b): the SVD of the cross-covariance of their whitened columns."""
    rows = len(x)
    x_whitener = whitener(x.T @ x / rows)
    y_whitener = whitener(y.T @ y / rows)
    cross = x_whitener.T @ (x.T @ y / rows) @ y_whitener
    x_axes, correlations, y_axes = torch.linalg.svd(cross, full_matrices=False)
    left = x_whitener @ x_axes
    right = y_whitener @ y_axes.T
    # A decomposition's signs are arbitrary. Fixing them makes every device agree.
    signs = torch.where(left.sum(0) < 0, -1.0, 1.0)
    return Canonical(correlations.clamp(max=1), left * signs, right * signs)


class LowRankGaussian(NamedTuple):
    """The canonical variates ``x`` and ``y`` of all rows, each (n, rank), and their ``correlations`` (rank,)."""

    x: Tensor
    y: Tensor
    correlations: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, train: Tensor, rank: int | None = None) -> "LowRankGaussian":
        """Fit the strongest pairs on the rows ``train``.

        Without a ``rank``, it keeps the pairs that stand out from chance, with the correlations that they can be
        expected to have on new rows.
        """
        x_centred = _centred(x, train)
        y_centred = _centred(y, train)
        pairs = canonical(x_centred[train], y_centred[train])
        correlations = pairs.correlations[:rank]
        if rank is None:
            correlations = _out_of_sample(correlations, x.shape[1], y.shape[1], len(train))
        u = x_centred @ pairs.left[:, : len(correlations)]
        v = y_centred @ pairs.right[:, : len(correlations)]
        return cls(u.to(x), v.to(y), correlations.clamp(0, _MAX_CORRELATION))

    def log_ratios(self, rows: Tensor) -> Tensor:
        """Each pair's term of log r on these rows, shape (rows, rank)."""
        rho = self.correlations
        u = self.x[rows].double()
        v = self.y[rows].double()
        residual = 1 - rho.square()
        return (rho * u * v - 0.5 * rho.square() * (u.square() + v.square())) / residual - 0.5 * residual.log()

    def factors(self) -> tuple[Tensor, Tensor]:
        """Two matrices (n, rank + 2) with log r(x_i, y_j) = left[i] · right[j], which scores all pairs at once."""
        rho = self.correlations
        residual = 1 - rho.square()
        slope = rho / residual
        u = self.x.double()
        v = self.y.double()
        x_alone = -0.5 * u.square() @ (rho * slope) - 0.5 * residual.log().sum()
        y_alone = -0.5 * v.square() @ (rho * slope)
        ones = torch.ones_like(x_alone)
        return torch.column_stack([u * slope, x_alone, ones]), torch.column_stack([v, ones, y_alone])

    def distribution(self) -> GaussianMixture:
        """The joint distribution of the variates, those of x first."""
        rho = self.correlations
        rank = len(rho)
        covariance = torch.eye(2 * rank, dtype=rho.dtype, device=rho.device) + rho.diag(rank) + rho.diag(-rank)
        return GaussianMixture(rho.new_ones(1), rho.new_zeros(1, 2 * rank), covariance[None])


def _centred(columns: Tensor, train: Tensor) -> Tensor:
    """In float64. A column that is constant on ``train`` becomes 0 on all rows, and not its rounding error."""
    seen = columns[train]
    varies = (seen != seen[:1]).any(0)
    return (columns.double() - seen.double().mean(0)) * varies


def _out_of_sample(correlations: Tensor, x_width: int, y_width: int, rows: int) -> Tensor:
    """The fitted correlations that exceed chance, less what fitting their directions added."""
    x_share = x_width / rows
    y_share = y_width / rows
    if x_share + y_share >= 1:
        return correlations[:0]
    # The largest correlation between independent variables (Wachter 1980).
    by_chance = math.sqrt(x_share * (1 - y_share)) + math.sqrt(y_share * (1 - x_share))
    fitted = correlations[correlations > by_chance]
    # To first order, fitting the directions adds half of this on their own rows, and takes half away on others.
    excess = (x_share + y_share - 2 / rows) * (1 - fitted.square()) / fitted
    return fitted - excess
