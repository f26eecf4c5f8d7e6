"""The distributions that other tasks are built from. Each gives its conditionals, so estimators can use them exactly.

| Class | What makes it hard | chi2 |
|---|---|---|
| ``Gaussian`` | Its width | exp(2 mi) − 1 |
| ``Cross`` | No correlation | ρ⁴ / (1 − ρ⁴) |
| ``Additive`` | Sharp edges | 1 / 2ε |
| ``Sinusoid`` | Dependence that gets finer, but no weaker, as the frequency grows | a² / 4 |
| ``Student`` | Heavy tails that x and y share | Infinite, although mi is finite |
| ``Table``, ``Groups`` | Categorical variables | A sum over the cells |
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from scipy.linalg import block_diag
from scipy.special import xlogy
from torch import Tensor

from depbench.core.conditionals import Conditionals, GaussianMixture
from depbench.core.errors import InputError
from depbench.core.options import MAX_ELEMENTS, check_between, check_count
from depbench.core.randomness import Random
from depbench.tasks.base import Law, Task, categorical, chi2_of_gaussian
from depbench.tasks.kernels import NODES, NORMAL_REACH, Lattice, gaussian_dcor, gaussian_gram, midpoints

# Gaussians, and mixtures of them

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
    is the covariance of x and y drawn apart.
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

    def _components(self) -> list[np.ndarray]:
        return [_pairs(1, self.rho), _pairs(1, -self.rho)]

    def conditionals(self) -> Conditionals:
        return _mixture(self._components()).conditionals(1, 1)

    def _chi2(self) -> float:
        return self.rho**4 / (1 - self.rho**4)

    def _mi(self) -> float:
        # By symmetry, the mean of log r over one component. That is its own mi, less what hiding the component costs.
        spread = 1 - self.rho**2
        nodes = np.linspace(-8, 8, 1601)
        density = np.exp(-(nodes**2) / 2)
        weights = density / density.sum()
        x = nodes[:, None]
        y = self.rho * x + math.sqrt(spread) * nodes
        hidden = np.logaddexp(0, -2 * self.rho * x * y / spread) - math.log(2)
        return -0.5 * math.log(spread) + weights @ hidden @ weights

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        return _mixture_hsic(self._components(), 1, bandwidth, normalize)

    def _lattice(self) -> Lattice:
        return _scalar_lattice(self._components())


# Uniform noise

# Gauss-Legendre nodes over each of x and the noise. The kernels are smooth in both, so few are needed.
_QUADRATURE_NODES = 48


def _uniform(limits: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Law:
    def density(value: Tensor, given: Tensor) -> Tensor:
        low, high = limits(given)
        is_inside = (low <= value) & (value <= high) & (low < high)
        return torch.where(is_inside, -(high - low).log(), -math.inf)

    def draw(given: Tensor, random: Random) -> Tensor:
        low, high = limits(given)
        return low + (high - low) * random.uniform(len(given), 1)

    return Law(density, draw)


@dataclass(frozen=True)
class Additive(Task):
    """x ~ U(0, 1) and y = x + U(−epsilon, epsilon)."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_between("epsilon", self.epsilon)

    def conditionals(self) -> Conditionals:
        reach = self.epsilon

        def x_limits(y: Tensor) -> tuple[Tensor, Tensor]:
            return (y - reach).clamp(0, 1), (y + reach).clamp(0, 1)

        def y_limits(x: Tensor) -> tuple[Tensor, Tensor]:
            return x - reach, x + reach

        def unit_limits(given: Tensor) -> tuple[Tensor, Tensor]:
            return given.new_zeros(len(given), 1), given.new_ones(len(given), 1)

        def y_density(y: Tensor, _: Tensor) -> Tensor:
            low, high = x_limits(y)
            return ((high - low) / (2 * reach)).log()

        def y_draw(given: Tensor, random: Random) -> Tensor:
            return random.uniform(len(given)) + reach * (2 * random.uniform(len(given)) - 1)

        return Conditionals(
            x_given_y=_uniform(x_limits),
            y_given_x=_uniform(y_limits),
            x_marginal=_uniform(unit_limits),
            y_marginal=Law(y_density, y_draw),
        )

    def _chi2(self) -> float:
        return 1 / (2 * self.epsilon)

    def _mi(self) -> float:
        if self.epsilon <= 0.5:  # The noise is narrower than x.
            return self.epsilon - math.log(2 * self.epsilon)
        return 1 / (4 * self.epsilon)

    def _lattice(self) -> Lattice:
        x = midpoints(0, 1)
        y = midpoints(-self.epsilon, 1 + self.epsilon)
        # A cell on the edge of the band counts by the share of it that lies inside.
        depth_in_cells = (self.epsilon - np.abs(y - x[:, None])) / (y[1] - y[0])
        return Lattice.of(x, y, np.clip(depth_in_cells + 0.5, 0, 1))

    def _hsic(self, bandwidth: float, normalize: bool) -> float:
        # Nodes over x and the noise make a weighted sample, whose V-statistic is the truth.
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
        x = np.repeat((nodes + 1) / 2, len(nodes))
        y = x + self.epsilon * np.tile(nodes, len(nodes))
        mass = np.outer(weights, weights).ravel() / 4
        x_gram = _centred_gram(x, mass, bandwidth)
        y_gram = _centred_gram(y, mass, bandwidth)
        value = mass @ (x_gram * y_gram) @ mass
        if normalize:
            value /= math.sqrt((mass @ x_gram**2 @ mass) * (mass @ y_gram**2 @ mass))
        return value


def _centred_gram(values: np.ndarray, mass: np.ndarray, bandwidth: float) -> np.ndarray:
    gram = gaussian_gram(values[:, None], bandwidth)
    means = gram @ mass
    return gram - means - means[:, None] + means @ mass


# Waves

# With fewer nodes to a period, the lattice would misstate hsic and dcor, so they count as unknown.
_NODES_A_PERIOD = 40


@dataclass(frozen=True)
class Sinusoid(Task):
    """A density proportional to 1 + amplitude · sin(frequency · x) sin(frequency · y) on [−π, π]²."""

    frequency: int = 1
    amplitude: float = 1.0

    def __post_init__(self) -> None:
        check_count("frequency", self.frequency)
        check_between("amplitude", self.amplitude, -math.inf)
        if abs(self.amplitude) > 1:
            raise InputError(f"amplitude must be from -1 to 1, not {self.amplitude!r}.")

    def conditionals(self) -> Conditionals:
        def tilt(value: Tensor, given: Tensor) -> Tensor:
            """The density over the uniform one. Given nothing, it is 1."""
            other = (self.frequency * given).sin().sum(1, keepdim=True)
            return 1 + self.amplitude * (self.frequency * value).sin() * other

        def density(value: Tensor, given: Tensor) -> Tensor:
            return (tilt(value, given) / (2 * math.pi)).log().where(value.abs() <= math.pi, -math.inf)

        def draw(given: Tensor, random: Random) -> Tensor:
            # The tilts at v and −v sum to 2, so a choice of sign does what rejection would.
            value = math.pi * (2 * random.uniform(len(given), 1) - 1)
            return value.where(2 * random.uniform(len(given), 1) < tilt(value, given), -value)

        law = Law(density, draw)
        return Conditionals(law, law, law, law)

    def _chi2(self) -> float:
        return self.amplitude**2 / 4

    def _mi(self) -> float:
        wave = np.sin(midpoints(-math.pi, math.pi))  # Each period holds the same, so the frequency drops out.
        ratio = 1 + self.amplitude * np.outer(wave, wave)
        return xlogy(ratio, ratio).mean()

    def _lattice(self) -> Lattice | None:
        if self.frequency * _NODES_A_PERIOD > NODES:
            return None
        nodes = midpoints(-math.pi, math.pi)
        wave = np.sin(self.frequency * nodes)
        return Lattice.of(nodes, nodes, 1 + self.amplitude * np.outer(wave, wave))


# Heavy tails

# A uniform draw is kept this far from 0 and 1, where the chi-square quantile is infinite or 0.
_EDGE = 1e-16


def _student_law(dim: int, freedom: float) -> Law:
    """Some columns of a Student-t with identity dispersion, given any others: again a Student-t."""

    def parts(given: Tensor) -> tuple[float, Tensor]:
        return freedom + given.shape[1], freedom + given.square().sum(1)

    def density(value: Tensor, given: Tensor) -> Tensor:
        degrees, spread = parts(given)
        constant = math.lgamma((degrees + dim) / 2) - math.lgamma(degrees / 2)
        tail = (degrees + dim) / 2 * torch.log1p(value.square().sum(1) / spread)
        return constant - dim / 2 * (math.pi * spread).log() - tail

    def draw(given: Tensor, random: Random) -> Tensor:
        degrees, spread = parts(given)
        uniform = random.uniform(len(given)).double().cpu().numpy()
        chi_square = special.chdtri(degrees, np.clip(uniform, _EDGE, 1 - _EDGE))
        scales = (spread / random.place(torch.from_numpy(chi_square))).sqrt()
        return random.normal(len(given), dim) * scales[:, None]

    return Law(density, draw, dim=dim)


@dataclass(frozen=True)
class Student(Task):
    """A joint Student-t with identity dispersion and ``dim`` columns per variable. They share only a scale."""

    dim: int = 1
    freedom: float = 3.0

    def __post_init__(self) -> None:
        check_count("dim", self.dim)
        check_between("freedom", self.freedom)

    def conditionals(self) -> Conditionals:
        law = _student_law(self.dim, self.freedom)
        return Conditionals(law, law, law, law)

    def _chi2(self) -> float:
        # Far out, p(x, y)² / (p(x) p(y)) falls as radius^(−2 dim), so its integral diverges at any freedom.
        return math.inf

    def _mi(self) -> float:
        def term(columns: int) -> float:
            half = (self.freedom + columns) / 2
            return math.lgamma(half) - half * special.digamma(half)

        return term(0) + term(2 * self.dim) - 2 * term(self.dim)


# Categorical variables


def _first_given_rest(table: np.ndarray) -> Law:
    """The distribution of a table's first axis, given the others."""
    totals = table.sum(0)
    shares = torch.from_numpy(np.moveaxis(table / np.where(totals > 0, totals, 1), 0, -1))

    def probabilities(given: Tensor) -> Tensor:
        return shares.to(given)[tuple(given.long().T)].expand(len(given), -1)

    return categorical(len(table), probabilities)


class Table(Task):
    """Any joint table of weights, with the axes (x, y) or (x, y, z)."""

    def __init__(self, weights: ArrayLike = ((4, 1), (1, 4))) -> None:
        table = np.array(weights, dtype=np.float64)
        are_weights = np.isfinite(table).all() and (table >= 0).all() and table.sum() > 0
        if table.ndim not in (2, 3) or not are_weights:
            raise InputError("weights must be a table with two or three axes of finite, non-negative numbers.")
        self.table = table / table.sum()

    def conditionals(self) -> Conditionals:
        table = self.table
        return Conditionals(
            x_given_y=_first_given_rest(table),
            y_given_x=_first_given_rest(table.swapaxes(0, 1)),
            x_marginal=_first_given_rest(table.sum(1)),
            y_marginal=_first_given_rest(table.sum(0)),
            z_marginal=_first_given_rest(table.sum((0, 1))) if table.ndim == 3 else None,
        )

    def _ratios(self) -> np.ndarray:
        """p(x, y | z) / (p(x | z) p(y | z)) in each cell."""
        product = self.table.sum(1, keepdims=True) * self.table.sum(0, keepdims=True)
        return self.table * self.table.sum((0, 1)) / np.where(product > 0, product, 1)

    def _chi2(self) -> float:
        return (self.table * self._ratios()).sum() - 1

    def _mi(self) -> float:
        return xlogy(self.table, self._ratios()).sum()

    def _lattice(self) -> Lattice | None:
        if self.table.ndim == 3:
            return None
        return Lattice.of(np.arange(len(self.table)), np.arange(self.table.shape[1]), self.table)

    def _dcor(self) -> float:
        # Labels have no order, so all distinct ones lie equally far apart.
        mass = self._lattice_for("dcor").mass
        return Lattice(np.eye(len(mass)), np.eye(mass.shape[1]), mass).dcor()


@dataclass(frozen=True)
class Groups(Task):
    """y marks a group that holds ``share`` of the rows, and x ~ N(shift · y, 1)."""

    share: float = 0.2
    shift: float = 2.0

    def __post_init__(self) -> None:
        check_between("share", self.share, 0, 1)
        check_between("shift", self.shift, -math.inf)

    def _law(self) -> GaussianMixture:
        shares = torch.tensor([1 - self.share, self.share], dtype=torch.float64, device="cpu")
        return GaussianMixture(shares, shares.new_tensor([[0], [self.shift]]), shares.new_ones(2, 1, 1))

    def conditionals(self) -> Conditionals:
        law = self._law()

        def x_density(x: Tensor, y: Tensor) -> Tensor:
            return -0.5 * ((x - self.shift * y).square() + math.log(2 * math.pi))

        def x_draw(y: Tensor, random: Random) -> Tensor:
            return self.shift * y + random.normal(len(y), 1)

        return Conditionals(
            x_given_y=Law(x_density, x_draw),
            y_given_x=categorical(2, lambda x: law.component_log_probs(x).softmax(0).T),
            x_marginal=law.conditional([0], []),
            y_marginal=categorical(2, lambda given: law.weights.to(given).expand(len(given), -1)),
        )

    def _joint_density(self, x: Tensor) -> np.ndarray:
        """Of each group at these values of x (a,): (2, a)."""
        return self._law().component_log_probs(x[:, None]).exp().numpy()

    def _lattice(self) -> Lattice:
        x = midpoints(min(0, self.shift) - NORMAL_REACH, max(0, self.shift) + NORMAL_REACH)
        return Lattice.of(x, np.arange(2), self._joint_density(torch.as_tensor(x)).T)

    def _cells(self) -> Table:
        """As a table. It can be wider and finer than the lattice, since nothing is summed over pairs."""
        x = torch.linspace(min(0, self.shift) - 10, max(0, self.shift) + 10, 4001, dtype=torch.float64)
        return Table(self._joint_density(x))

    def _chi2(self) -> float:
        return self._cells().truth("chi2")

    def _mi(self) -> float:
        return self._cells().truth("mi")
