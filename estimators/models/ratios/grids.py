"""The ratio of two columns on a grid of their ranks: a blend of smoothers, chosen by held-out likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.estimators.models.em import expectation_maximization
from depbench.estimators.models.ratios.critics import FOLDS, Folds, Member
from depbench.estimators.models.ratios.views import column_ranks

_CELLS = 128
# Bandwidths, as shares of the ranks. The first leaves each cell alone, as labels need.
_WIDTHS = (1e-4, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
# Latent classes, as (how many, bandwidth). A few of them follow the edges of a board, which a kernel blurs.
_CLASSES = ((2, 0.002), (4, 0.004), (4, 0.03), (8, 0.015))
_CLASS_STEPS = 25
# Cosines of each rank, of whose products only those beyond this many standard errors are kept.
_COSINES = 32
_LEAST_COSINE_SCORE = 3.5
_MIXTURE_SIZE = 10
_MIXTURE_ROWS = (300, 6000)
# In nats. Kernels do well enough below the first. A Gaussian copula within the second leaves nothing to find.
_THIN = 0.25
_NEARLY_GAUSSIAN = 0.01
_LARGEST_CORRELATION = 0.9995
_BALANCING_STEPS = 8
# A table has learned its rows by heart if their mean ratio is so many times that of held-out rows.
_BY_HEART = 1.5
_BLENDING_STEPS = 8
_BLENDED_SHARES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
# A gain over all held-out rows counts less its noise: a narrow kernel gains much from a few rows that meet by chance.
_STANDARD_ERRORS = 1.25
_LEAST_LOG_GAIN = 1.0
_LEAST_RATIO = 1e-5
_MIN_EXPONENT = -30


class _Axis(NamedTuple):
    """Each row's cell (n,). Of each cell, its share of the rows and its middle rank."""

    cells: Tensor
    shares: Tensor
    places: Tensor

    @classmethod
    def of(cls, column: Tensor) -> "_Axis":
        places = column_ranks(column[:, None])[:, 0]
        cells = column.unique(return_inverse=True)[1]
        if cells.max() >= _CELLS:
            cells = (places * _CELLS).long().unique(return_inverse=True)[1]
        counts = cells.bincount()
        return cls(cells, (counts / len(cells)).float(), (cells.bincount(places) / counts).float())

    @property
    def scores(self) -> Tensor:
        return torch.special.ndtri(self.places)

    def kernel(self, width: float) -> Tensor:
        gaps = (self.places[:, None] - self.places) / width
        return (-0.5 * gaps.square()).clamp(min=_MIN_EXPONENT).exp()

    def cosines(self) -> Tensor:
        """Functions (cells, k) that are orthonormal over the rows. The first is constant."""
        waves = torch.cos(torch.pi * self.places[:, None] * torch.arange(min(_COSINES, len(self.places))))
        roots = self.shares.sqrt()[:, None]
        return torch.linalg.qr(waves * roots).Q / roots


@dataclass(frozen=True)
class _Lookup:
    log_ratios: Tensor
    x_cells: Tensor
    y_cells: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        lines = self.log_ratios[self.x_cells[rows]]
        return lines.gather(2, self.y_cells[rows][:, None].expand(-1, rows.shape[1], -1))


def grid(name: str, x: Tensor, y: Tensor, folds: Folds, random: Random) -> Member:
    """Of two columns (n,), of any kind."""
    pair = _Pair(_Axis.of(x), _Axis.of(y), folds)
    copula = pair.balanced(pair.copula())
    tables = [copula, torch.ones_like(copula), pair.thresholded()]
    tables += [pair.blurred(torch.ones_like(copula), width, width) for width in _WIDTHS]
    tables += [pair.blurred(copula, width, width) for width in _WIDTHS[3:]]
    tables += [pair.blurred(torch.ones_like(copula), _WIDTHS[0], width) for width in _WIDTHS[2::2]]
    tables += [pair.blurred(torch.ones_like(copula), width, _WIDTHS[0]) for width in _WIDTHS[2::2]]
    tables += [pair.latent(classes, width, random) for classes, width in _CLASSES]
    blend = pair.blended(tables)
    is_thin_curve = pair.likelihood(blend) > max(_THIN, pair.likelihood(copula) + _NEARLY_GAUSSIAN)
    is_fine = min(copula.shape[1:]) > _MIXTURE_SIZE
    if is_fine and is_thin_curve and len(x) >= _MIXTURE_ROWS[0]:
        blend = pair.blended([*tables, pair.mixture(random)])
    return Member(name, [_Lookup(table.log(), pair.x.cells, pair.y.cells) for table in blend])


class _Pair:
    """Each smoother gives ratios (folds, x's cells, y's cells), from each fold's training rows."""

    def __init__(self, x: _Axis, y: _Axis, folds: Folds) -> None:
        self.x = x
        self.y = y
        self.folds = folds
        self.margins = torch.outer(x.shares, y.shares)
        self.cells = x.cells * len(y.shares) + y.cells
        counts = torch.stack([self.cells[train].bincount(minlength=self.margins.numel()) for train in folds.trains])
        self.shares = counts.view(FOLDS, *self.margins.shape).float() / folds.trains.shape[1]

    def balanced(self, ratios: Tensor) -> Tensor:
        """Scaled so that both margins are the data's (Sinkhorn)."""
        ratios = ratios.clamp(min=_LEAST_RATIO)
        for _ in range(_BALANCING_STEPS):
            ratios = ratios / (self.x.shares @ ratios)[:, None]
            ratios = ratios / (ratios @ self.y.shares)[..., None]
        return ratios

    def _held_out(self, ratios: Tensor) -> Tensor:
        return ratios.flatten(1).gather(1, self.cells[self.folds.tests]).flatten()

    def likelihood(self, ratios: Tensor) -> float:
        return float(self._held_out(ratios).log().mean())

    def blended(self, tables: list[Tensor]) -> Tensor:
        """From the first table, mix in one at a time for as long as the held-out likelihood clearly gains."""
        balanced = torch.stack([self.balanced(table) for table in tables])
        chances = torch.stack([self._held_out(table) for table in balanced])
        shares = chances.new_tensor(_BLENDED_SHARES)
        blend = balanced[0]
        is_usable = (balanced * self.shares).sum((2, 3)).mean(1) < _BY_HEART * chances.mean(1)
        balanced = balanced[is_usable]
        chances = chances[is_usable]
        for _ in range(_BLENDING_STEPS):
            current = self._held_out(blend)
            by_row = torch.lerp(current, chances, shares[:, None, None]).div_(current).log_()
            gains = by_row.sum(2) - _STANDARD_ERRORS * by_row.norm(dim=2)
            if gains.max() < _LEAST_LOG_GAIN:
                break
            share, table = divmod(int(gains.argmax()), len(balanced))
            blend = torch.lerp(blend, balanced[table], shares[share])
        return blend

    def copula(self) -> Tensor:
        u = self.x.scores[:, None]
        v = self.y.scores
        spreads = (self.x.shares @ u.square() * (self.y.shares @ v.square())).sqrt().clamp(min=_LEAST_RATIO)
        rho = (self.shares * u * v).sum((1, 2), keepdim=True) / spreads
        rho = rho.clamp(-_LARGEST_CORRELATION, _LARGEST_CORRELATION)
        exponents = (rho * u * v - 0.5 * rho.square() * (u.square() + v.square())) / (1 - rho.square())
        return exponents.clamp(_MIN_EXPONENT, -_MIN_EXPONENT).exp()

    def blurred(self, start: Tensor, x_width: float, y_width: float) -> Tensor:
        """``start`` times the rows seen nearby over those that it expects there (Hjort and Glad 1995)."""
        left = self.x.kernel(x_width)
        right = self.y.kernel(y_width)
        return start * (left @ self.shares @ right) / (left @ (start * self.margins) @ right)

    def thresholded(self) -> Tensor:
        left = self.x.cosines()
        right = self.y.cosines()
        coefficients = left.T @ self.shares @ right
        is_clear = coefficients.abs() > _LEAST_COSINE_SCORE / self.folds.trains.shape[1] ** 0.5
        return left @ (coefficients * is_clear) @ right.T

    def latent(self, classes: int, width: float, random: Random) -> Tensor:
        """Σ_k a_k(x) b_k(y), by EM with a blur after each step. It starts from the leading singular vectors."""
        x_kernel = self.x.kernel(width)
        y_kernel = self.y.kernel(width)
        x_blur = x_kernel / (x_kernel @ self.x.shares)[:, None]
        y_blur = y_kernel / (y_kernel @ self.y.shares)[:, None]
        excess = self.shares - self.margins
        directions = random.normal(len(self.y.shares), classes).float()
        directions = directions - directions.mean(1, keepdim=True)
        for _ in range(_BALANCING_STEPS):
            directions = y_blur @ excess.mT @ x_blur @ excess @ directions
            directions = directions / directions.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-30)
        right = directions.softmax(2)
        left = right.new_ones(FOLDS, len(self.x.shares), classes)
        for _ in range(_CLASS_STEPS):
            surprise = self.shares / (left @ right.mT)
            left = (x_blur @ (left * (surprise @ right))).clamp(min=_LEAST_RATIO)
            left = left / (self.y.shares @ right)[:, None]
            surprise = self.shares / (left @ right.mT)
            right = (y_blur @ (right * (surprise.mT @ left))).clamp(min=_LEAST_RATIO)
            right = right / (self.x.shares @ left)[:, None]
        return left @ right.mT

    def mixture(self, random: Random) -> Tensor:
        """A Gaussian mixture of the normal scores, which follows a thin curve in any direction."""
        points = torch.cartesian_prod(self.x.scores, self.y.scores)
        tables = []
        for train in self.folds.trains[:, : _MIXTURE_ROWS[1]]:
            model = expectation_maximization(points[self.cells[train]], _MIXTURE_SIZE, random)
            log_ratios = model.log_prob(points) + 0.5 * points.square().sum(1)
            tables.append(log_ratios.clamp(min=_MIN_EXPONENT).exp().view_as(self.margins))
        return torch.stack(tables)
