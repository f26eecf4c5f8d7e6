"""The grid: a base model of one column of x and one of y, as a table of ratios over their ranks.

Each column is cut into at most 128 cells, and a categorical one keeps its categories. Several smoothers turn a fold's
counts into a table of r = p(x, y) / (p(x) p(y)):

- a Gaussian copula;
- Gaussian kernels of seven bandwidths;
- a cosine series that keeps only its significant terms, for oscillation;
- latent classes, which follow the edges of a board where a kernel blurs them;
- a Gaussian mixture of the normal scores, which follows a band or a thin curve in any direction.

The model starts at the copula, and mixes in other tables for as long as the held-out likelihood clearly gains.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.auto.estimate.ensemble import Critic
from depbench.estimators.groups import group_totals
from depbench.estimators.models.mixtures import fit_mixture
from depbench.estimators.models.validation import Folds
from depbench.estimators.preprocessing import uniform_scores

# Bandwidths, as shares of the ranks. The first leaves each cell alone, as categories need.
_BANDWIDTHS = (1e-4, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
# Latent classes, as (how many, bandwidth).
_LATENT_CLASSES = ((2, 0.002), (4, 0.004), (4, 0.03), (8, 0.015))
# The shares that a table may get as it is mixed in.
_BLENDED_SHARES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_MIXTURE_SIZE = 10
_MIN_RATIO = 1e-5
# Further out, exp underflows, which is slow.
_MIN_EXPONENT = -30


def fit_grid(x: Tensor, y: Tensor, folds: Folds, random: Random) -> list[Critic]:
    """Each fold's critic of two columns (n,), of any kind."""
    grid = _Grid(_Axis.of(x), _Axis.of(y), folds)
    tables = [grid.copula(), torch.ones_like(grid.shares), grid.cosine_series()]
    tables += [grid.kernel_smoothed(bandwidth) for bandwidth in _BANDWIDTHS]
    tables += [grid.latent_classes(count, bandwidth, random) for count, bandwidth in _LATENT_CLASSES]
    blend = grid.blended(tables)
    if grid.is_worth_a_mixture(blend):
        blend = grid.blended([*tables, grid.mixture(random)])
    return [_Lookup(table.log(), grid.x.cells, grid.y.cells) for table in blend]


@dataclass(frozen=True)
class _Lookup:
    """The critic that reads each pair's score from a table."""

    log_ratios: Tensor
    x_cells: Tensor
    y_cells: Tensor

    def __call__(self, blocks: Tensor) -> Tensor:
        lines = self.log_ratios[self.x_cells[blocks]]
        return lines.gather(2, self.y_cells[blocks][:, None].expand(-1, blocks.shape[1], -1))


class _Axis(NamedTuple):
    """Each row's cell (n,). Of each cell, its share of the rows and its middle rank, from 0 to 1."""

    cells: Tensor
    shares: Tensor
    places: Tensor

    @classmethod
    def of(cls, column: Tensor, max_cells: int = 128) -> "_Axis":
        places = uniform_scores(column[:, None])[:, 0]
        cells = column.unique(return_inverse=True)[1]
        if cells.max() >= max_cells:
            cells = (places * max_cells).long().unique(return_inverse=True)[1]
        counts = cells.bincount()
        return cls(cells, (counts / len(cells)).float(), (cells.bincount(places) / counts).float())

    def kernel(self, bandwidth: float) -> Tensor:
        gaps = (self.places[:, None] - self.places) / bandwidth
        return (-0.5 * gaps.square()).clamp(min=_MIN_EXPONENT).exp()

    def cosines(self, max_count: int = 32) -> Tensor:
        """Functions (cells, k) that are orthonormal over the rows. The first is constant."""
        waves = torch.cos(torch.pi * self.places[:, None] * torch.arange(min(max_count, len(self.places))))
        roots = self.shares.sqrt()[:, None]
        return torch.linalg.qr(waves * roots).Q / roots


class _Grid:
    """Each smoother gives ratios (folds, x's cells, y's cells), from the ``shares`` of each fold's training rows."""

    def __init__(self, x: _Axis, y: _Axis, folds: Folds, max_held_out: int = 10_000) -> None:
        self.x = x
        self.y = y
        self.folds = folds
        self.margins = torch.outer(x.shares, y.shares)
        self.cells = x.cells * len(y.shares) + y.cells
        shares = [self.cells[fold.train].bincount(minlength=self.margins.numel()) / len(fold.train) for fold in folds]
        self.shares = torch.stack(shares).view(len(folds), *self.margins.shape).float()
        # Where each held-out row lies in a flattened stack of the folds' tables.
        tests = [fold.test[:max_held_out] for fold in folds]
        places = [index * self.margins.numel() + self.cells[test] for index, test in enumerate(tests)]
        self.held_out = torch.cat(places)
        self.held_out_groups = folds.groups_of(torch.cat(tests))

    def copula(self, max_correlation: float = 0.9995) -> Tensor:
        u = torch.special.ndtri(self.x.places)[:, None]
        v = torch.special.ndtri(self.y.places)
        spreads = (self.x.shares @ u.square() * (self.y.shares @ v.square())).sqrt().clamp(min=_MIN_RATIO)
        rho = (self.shares * u * v).sum((1, 2), keepdim=True) / spreads
        rho = rho.clamp(-max_correlation, max_correlation)
        exponents = (rho * u * v - 0.5 * rho.square() * (u.square() + v.square())) / (1 - rho.square())
        return exponents.clamp(_MIN_EXPONENT, -_MIN_EXPONENT).exp()

    def kernel_smoothed(self, bandwidth: float) -> Tensor:
        """The rows seen nearby, over those that independence would put there."""
        left = self.x.kernel(bandwidth)
        right = self.y.kernel(bandwidth)
        return (left @ self.shares @ right) / (left @ self.margins @ right)

    def cosine_series(self, standard_errors: float = 3.5) -> Tensor:
        """Products of cosines, of which only those with a coefficient beyond so many standard errors are kept."""
        left = self.x.cosines()
        right = self.y.cosines()
        coefficients = left.T @ self.shares @ right
        is_significant = coefficients.abs() > standard_errors / self.folds.train_size**0.5
        return left @ (coefficients * is_significant) @ right.T

    def latent_classes(self, count: int, bandwidth: float, random: Random, steps: int = 25) -> Tensor:
        """Σ_k a_k(x) b_k(y), by EM with a blur after each step. It starts from the leading singular vectors."""
        x_kernel = self.x.kernel(bandwidth)
        y_kernel = self.y.kernel(bandwidth)
        x_blur = x_kernel / (x_kernel @ self.x.shares)[:, None]
        y_blur = y_kernel / (y_kernel @ self.y.shares)[:, None]
        excess = self.shares - self.margins
        directions = random.normal(len(self.y.shares), count).float()
        directions = directions - directions.mean(1, keepdim=True)
        for _ in range(8):  # Power iteration.
            directions = y_blur @ excess.mT @ x_blur @ excess @ directions
            directions = directions / directions.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-30)
        right = directions.softmax(2)
        left = right.new_ones(len(self.folds), len(self.x.shares), count)
        for _ in range(steps):
            surprise = self.shares / (left @ right.mT)
            left = (x_blur @ (left * (surprise @ right))).clamp(min=_MIN_RATIO)
            left = left / (self.y.shares @ right)[:, None]
            surprise = self.shares / (left @ right.mT)
            right = (y_blur @ (right * (surprise.mT @ left))).clamp(min=_MIN_RATIO)
            right = right / (self.x.shares @ left)[:, None]
        return left @ right.mT

    def is_worth_a_mixture(self, blend: Tensor, min_nats: float = 0.25, min_rows: int = 300) -> bool:
        """A mixture is slow to fit. Kernels do well enough below ``min_nats``, and a copula needs no help."""
        if min(self.margins.shape) <= _MIXTURE_SIZE or len(self.cells) < min_rows:
            return False
        of_copula = self._likelihood(self._balanced(self.copula()))
        return self._likelihood(blend) > max(min_nats, of_copula + 0.01)

    def mixture(self, random: Random, max_rows: int = 6000) -> Tensor:
        points = torch.cartesian_prod(torch.special.ndtri(self.x.places), torch.special.ndtri(self.y.places))
        tables = []
        for fold in self.folds:
            model = fit_mixture(points[self.cells[fold.train[:max_rows]]], _MIXTURE_SIZE, random)
            log_ratios = model.log_prob(points) + 0.5 * points.square().sum(1)
            tables.append(log_ratios.clamp(min=_MIN_EXPONENT).exp().view_as(self.margins))
        return torch.stack(tables)

    def blended(
        self, tables: list[Tensor], max_steps: int = 8, max_overfit: float = 1.5, standard_errors: float = 1.25
    ) -> Tensor:
        """From the first table, mix in one at a time for as long as the held-out likelihood gains a nat in all.

        Args:
            tables: The smoothers' ratios.
            max_steps: How many may be mixed in.
            max_overfit: A table has memorised its rows if their mean ratio is so many times that of held-out rows.
            standard_errors: A gain counts less so much of its noise: a narrow kernel gains much from a few rows that
                meet by chance.
        """
        balanced = torch.stack([self._balanced(table) for table in tables])
        blend = balanced[0]
        held_out = balanced.flatten(1)[:, self.held_out]
        in_sample = (balanced * self.shares).sum((2, 3)).mean(1)
        is_usable = in_sample < max_overfit * held_out.mean(1)
        if not is_usable.any():
            return blend
        balanced = balanced[is_usable]
        held_out = held_out[is_usable]
        shares = held_out.new_tensor(_BLENDED_SHARES)
        for _ in range(max_steps):
            current = blend.flatten()[self.held_out]
            by_row = torch.lerp(current, held_out, shares[:, None, None]).div_(current).log_()
            noise = group_totals(by_row, self.held_out_groups).norm(dim=2)
            gains = by_row.sum(2) - standard_errors * noise
            if gains.max() < 1:
                break
            share, table = divmod(int(gains.argmax()), len(balanced))
            blend = torch.lerp(blend, balanced[table], shares[share])
        return blend

    def _likelihood(self, ratios: Tensor) -> float:
        return float(ratios.flatten()[self.held_out].log().mean())

    def _balanced(self, ratios: Tensor, steps: int = 8) -> Tensor:
        """Scaled so that both margins are the data's (Sinkhorn)."""
        ratios = ratios.clamp(min=_MIN_RATIO)
        for _ in range(steps):
            ratios = ratios / (self.x.shares @ ratios)[:, None]
            ratios = ratios / (ratios @ self.y.shares)[..., None]
        return ratios
