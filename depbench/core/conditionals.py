"""Conditional distributions: the interface that known and learned ones share, and those of a Gaussian mixture.

Tasks give their true distributions in this form, and estimators give the models that they fit. So the code that
integrates the density ratio p(y | x, z) / p(y | z) serves both.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from depbench.core.randomness import Random


class Conditional(Protocol):
    """A distribution of ``value`` (n, dim) given ``given`` (n, k). A marginal has k = 0.

    A discrete one has ``dim == 1`` and takes the values 0 to ``levels - 1``, held as floats.
    """

    @property
    def dim(self) -> int: ...

    @property
    def levels(self) -> int | None: ...

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor: ...

    def sample(self, given: Tensor, random: Random) -> Tensor: ...


@dataclass(frozen=True)
class _Fixed:
    """A conditional whose last conditioning column is held at one level."""

    inner: Conditional
    level: int

    @property
    def dim(self) -> int:
        return self.inner.dim

    @property
    def levels(self) -> int | None:
        return self.inner.levels

    def _extend(self, given: Tensor) -> Tensor:
        return torch.cat([given, given.new_full((len(given), 1), self.level)], 1)

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor:
        return self.inner.log_prob(value, self._extend(given))

    def sample(self, given: Tensor, random: Random) -> Tensor:
        return self.inner.sample(self._extend(given), random)


@dataclass(frozen=True)
class Conditionals:
    """The distributions of a pair (x, y), perhaps given z. It holds no truth.

    With a z, its columns follow the other conditioning columns: ``x_given_y`` is p(x | y, z) and
    ``y_marginal`` is p(y | z). ``channel`` is set where y is an echo code of x, and maps x to (f, log S).
    """

    x_given_y: Conditional
    y_given_x: Conditional
    x_marginal: Conditional
    y_marginal: Conditional
    z_marginal: Conditional | None = None
    channel: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    def swapped(self) -> "Conditionals":
        return Conditionals(self.y_given_x, self.x_given_y, self.y_marginal, self.x_marginal, self.z_marginal)

    def at_level(self, level: int) -> "Conditionals":
        """The pair within one stratum of a discrete z."""
        return Conditionals(
            x_given_y=_Fixed(self.x_given_y, level),
            y_given_x=_Fixed(self.y_given_x, level),
            x_marginal=_Fixed(self.x_marginal, level),
            y_marginal=_Fixed(self.y_marginal, level),
        )

    def sample_z(self, count: int, random: Random) -> Tensor:
        """Draws of z, shape (count, dim z); no columns if there is no z."""
        nothing = random.place(torch.empty(count, 0, device=random.device))
        if self.z_marginal is None:
            return nothing
        return self.z_marginal.sample(nothing, random)

    def sample(self, count: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
        """Draws of (x, y, z) from the joint distribution."""
        z = self.sample_z(count, random)
        y = self.y_marginal.sample(z, random)
        return self.x_given_y.sample(torch.cat([y, z], 1), random), y, z

    def log_ratio(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """log p(y | x, z) − log p(y | z), shape (n,)."""
        return self.y_given_x.log_prob(y, torch.cat([x, z], 1)) - self.y_marginal.log_prob(y, z)


@runtime_checkable
class HasConditionals(Protocol):
    """What may stand in place of x and y in ``estimate``. Tasks do."""

    def conditionals(self) -> Conditionals: ...


# Gaussian mixtures

# Rows are scored so many numbers at a time, which stay in cache.
_CHUNK_ELEMENTS = 2**18
# A term this far below the largest adds nothing in float64.
_MIN_EXPONENT = -60


def log_sum_exp(values: Tensor) -> Tensor:
    """logsumexp over the first axis, without the slow underflow of far terms."""
    if len(values) == 1:
        return values[0]
    peak = values.amax(0)
    return (values - peak).clamp(min=_MIN_EXPONENT).exp().sum(0).log() + peak


@dataclass(frozen=True)
class GaussianMixture:
    """``weights`` (k,), ``means`` (k, d) and ``covariances`` (k, d, d). It follows its inputs' device."""

    weights: Tensor
    means: Tensor
    covariances: Tensor

    @cached_property
    def roots(self) -> Tensor:
        return torch.linalg.cholesky(self.covariances)

    @cached_property
    def whiteners(self) -> Tensor:
        """W with (v − mean) W standard normal, shape (k, d, d)."""
        identity = torch.eye(self.means.shape[1], dtype=self.means.dtype, device=self.means.device)
        inverses = torch.linalg.solve_triangular(self.roots, identity.expand_as(self.roots), upper=False)
        return inverses.mT.contiguous()

    @cached_property
    def log_peaks(self) -> Tensor:
        """Log of each weight times its component's highest density, shape (k,)."""
        log_volumes = self.roots.diagonal(dim1=1, dim2=2).log().sum(1)
        return self.weights.log() - log_volumes - 0.5 * self.means.shape[1] * math.log(2 * math.pi)

    def component_log_probs(self, values: Tensor) -> Tensor:
        """log p(component, value): (n, d) -> (k, n)."""
        white = self.whiteners.to(values).mT @ (values.T.contiguous() - self.means.to(values)[:, :, None])
        return self.log_peaks.to(values)[:, None] - 0.5 * white.square_().sum(1)

    def log_prob(self, values: Tensor) -> Tensor:
        chunks = values.split(max(1, _CHUNK_ELEMENTS // max(1, self.means.numel())))
        return torch.cat([log_sum_exp(self.component_log_probs(chunk)) for chunk in chunks])

    def marginal(self, columns: Sequence[int]) -> "GaussianMixture":
        index = list(columns)
        return GaussianMixture(self.weights, self.means[:, index], self.covariances[:, index][:, :, index])

    def conditional(self, target: Sequence[int], given: Sequence[int]) -> "MixtureConditional":
        return MixtureConditional(self.marginal([*given, *target]), self.marginal(given))

    def conditionals(self, x_dim: int, y_dim: int) -> Conditionals:
        """Read the columns as x, then y, then z for any that remain."""
        columns = list(range(self.means.shape[1]))
        x = columns[:x_dim]
        y = columns[x_dim : x_dim + y_dim]
        z = columns[x_dim + y_dim :]
        return Conditionals(
            x_given_y=self.conditional(x, y + z),
            y_given_x=self.conditional(y, x + z),
            x_marginal=self.conditional(x, z),
            y_marginal=self.conditional(y, z),
            z_marginal=self.conditional(z, []) if z else None,
        )


@dataclass(frozen=True)
class MixtureConditional:
    """The last columns of ``joint`` given its first ones, whose distribution is ``given``."""

    joint: GaussianMixture
    given: GaussianMixture
    levels: None = None

    @property
    def dim(self) -> int:
        return self.joint.means.shape[1] - self.given.means.shape[1]

    def log_prob(self, value: Tensor, given: Tensor) -> Tensor:
        return self.joint.log_prob(torch.cat([given, value], 1)) - self.given.log_prob(given)

    def sample(self, given: Tensor, random: Random) -> Tensor:
        components = random.categorical(self.given.component_log_probs(given).softmax(0).T)
        values = random.normal(len(given), self.dim)
        known = given.shape[1]
        means = self.joint.means.to(given)
        roots = self.joint.roots.to(given)
        whiteners = self.given.whiteners.to(given)
        for index, (mean, root, whitener) in enumerate(zip(means, roots, whiteners, strict=True)):
            rows = (components == index).nonzero()[:, 0]
            # The Cholesky root turns white noise into the joint, and the given columns fix the first of it.
            white = torch.cat([(given[rows] - mean[:known]) @ whitener, values[rows]], 1)
            values[rows] = mean[known:] + white @ root[known:].T
        return values
