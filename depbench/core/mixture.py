"""Gaussian mixtures and their conditionals. Tasks use them as known laws, estimators as learned ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random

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
    """The last columns of ``joint`` given its first ones, whose law is ``given``."""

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
