"""Jointly Gaussian tasks, and mixtures of them."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from torch import Tensor

from depbench.core.errors import InputError
from depbench.core.limits import MAX_ELEMENTS
from depbench.core.mixture import GaussianMixture
from depbench.core.options import check_between, check_count
from depbench.core.protocols import Conditionals
from depbench.tasks.base import Task, chi2_of_gaussian
from depbench.tasks.kernels import gaussian_dcor
from depbench.tasks.lattice import NORMAL_REACH, Lattice, midpoints

# The covariance of x and y together must fit in one tensor.
_MAX_DIM = math.isqrt(MAX_ELEMENTS) // 2


def _mixture(covariances: list[np.ndarray]) -> GaussianMixture:
    stacked = torch.from_numpy(np.stack(covariances))
    size, width = stacked.shape[:2]
    return GaussianMixture(stacked.new_full((size,), 1 / size), stacked.new_zeros(size, width), stacked)


def _pairs(dim: int, rho: float) -> np.ndarray:
    return np.kron([[1.0, rho], [rho, 1.0]], np.eye(dim))


def _scalar_lattice(covariances: list[np.ndarray]) -> Lattice:
    standard = midpoints(-NORMAL_REACH, NORMAL_REACH)
    x = standard * math.sqrt(covariances[0][0, 0])
    y = standard * math.sqrt(covariances[0][1, 1])
    points = torch.cartesian_prod(torch.as_tensor(x), torch.as_tensor(y))
    density = _mixture(covariances).log_prob(points).exp()
    return Lattice.of(x, y, density.view(len(x), len(y)).numpy())


def _mixture_hsic(covariances: list[np.ndarray], x_dim: int, bandwidth: float, normalize: bool) -> float:
    """For an equal mixture of centred Gaussians with the same margins.

    With g(A) = det(I + A/σ²)^(−½), it is the mean over pairs of parts of g(Σ + Σ′) − 2 g(Σ + Σ₀) + g(2Σ₀), where Σ₀
    is the covariance of the two sides drawn apart.
    """

    def g(matrix: np.ndarray) -> float:
        return math.exp(-0.5 * _log_det(np.eye(len(matrix)) + matrix / bandwidth**2))

    margins = (covariances[0][:x_dim, :x_dim], covariances[0][x_dim:, x_dim:])
    apart = block_diag(*margins)
    terms = [g(first + second) - 2 * g(first + apart) for first, second in product(covariances, repeat=2)]
    value = np.mean(terms) + g(2 * apart)
    if normalize:
        for margin in margins:
            with_itself = np.kron(np.ones((2, 2)), margin)
            value /= math.sqrt(_mixture_hsic([with_itself], len(margin), bandwidth, normalize=False))
    return float(value)


def _log_det(matrix: np.ndarray) -> float:
    return np.linalg.slogdet(matrix)[1]


def _checked_covariance(covariance: ArrayLike, x_and_z_columns: int) -> np.ndarray:
    matrix = np.array(covariance, dtype=np.float64)
    if matrix.ndim != 2 or not matrix.shape[0] == matrix.shape[1] > x_and_z_columns:
        raise InputError(f"covariance must be square with more than {x_and_z_columns} rows; got {matrix.shape}.")
    if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError("covariance must be symmetric and positive definite.")
    return matrix


class Gaussian(Task):
    """``dim`` independent pairs with correlation ``rho``.

    Or any ``covariance``, whose first ``dim`` columns are x, whose last ``z_dim`` are z, and the rest y.
    """

    def __init__(
        self, dim: int = 1, rho: float | None = None, covariance: ArrayLike | None = None, z_dim: int = 0
    ) -> None:
        check_count("dim", dim, most=_MAX_DIM)
        check_count("z_dim", z_dim, least=0)
        if covariance is None:
            rho = 0.5 if rho is None else rho
            check_between("rho", rho, -1, 1)
            if z_dim:
                raise InputError("z_dim needs a covariance that holds z's columns.")
            covariance = _pairs(dim, rho)
        elif rho is not None:
            raise InputError("Give rho or covariance, not both.")
        self.dim = dim
        self.rho = rho
        self.z_dim = z_dim
        self.covariance = _checked_covariance(covariance, dim + z_dim)

    def conditionals(self) -> Conditionals:
        y_dim = len(self.covariance) - self.dim - self.z_dim
        model = _mixture([self.covariance]).conditionals(self.dim, y_dim)
        return model if self.rho is None else replace(model, channel=self._channel)

    def _channel(self, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self.rho is not None
        return self.rho * x, torch.full_like(x, 0.5 * math.log1p(-(self.rho**2)))

    def _given_z(self) -> np.ndarray:
        """The covariance of (x, y) given z: a Schur complement."""
        size = len(self.covariance) - self.z_dim
        cross = self.covariance[:size, size:]
        return self.covariance[:size, :size] - cross @ np.linalg.solve(self.covariance[size:, size:], cross.T)

    def _mi(self) -> float:
        joint = self._given_z()
        x = joint[: self.dim, : self.dim]
        y = joint[self.dim :, self.dim :]
        return 0.5 * (_log_det(x) + _log_det(y) - _log_det(joint))

    def _chi2(self) -> float:
        return chi2_of_gaussian(self._mi())

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return _mixture_hsic([self._given_z()], self.dim, bandwidth, normalize)

    def _dcor(self) -> float:
        return float(gaussian_dcor(torch.as_tensor(self._given_z()), self.dim))

    def _lattice(self) -> Lattice | None:
        return _scalar_lattice([self.covariance]) if len(self.covariance) == 2 else None


@dataclass(frozen=True)
class Cross(Task):
    """An equal mixture of the correlations +rho and −rho: uncorrelated, yet dependent."""

    rho: float = 0.8

    def __post_init__(self) -> None:
        check_between("rho", self.rho, -1, 1)

    def _arms(self) -> list[np.ndarray]:
        return [_pairs(1, self.rho), _pairs(1, -self.rho)]

    def conditionals(self) -> Conditionals:
        return _mixture(self._arms()).conditionals(1, 1)

    def _chi2(self) -> float:
        return self.rho**4 / (1 - self.rho**4)

    def _mi(self) -> float:
        # By symmetry, the mean of log r over one arm. That is its own mi, less what hiding the arm costs.
        spread = 1 - self.rho**2
        nodes = np.linspace(-8, 8, 1601)
        density = np.exp(-(nodes**2) / 2)
        weights = density / density.sum()
        x = nodes[:, None]
        y = self.rho * x + math.sqrt(spread) * nodes
        hidden = np.logaddexp(0, -2 * self.rho * x * y / spread) - math.log(2)
        return -0.5 * math.log(spread) + weights @ hidden @ weights

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return _mixture_hsic(self._arms(), 1, bandwidth, normalize)

    def _lattice(self) -> Lattice:
        return _scalar_lattice(self._arms())
