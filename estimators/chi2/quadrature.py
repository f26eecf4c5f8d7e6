"""CHI2 Eq. 6: ∫ f(y) dy with f(y) = E_{x|y} p(y | x), on nodes placed where f lives."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.chi2.integrals import Band, Integral, log_integrand, within_band
from depbench.estimators.chi2.support import find_support
from depbench.estimators.precision import rounding_margin

OPEN_INTEGRAND = Doubt("open-integrand", "The integrand does not die away, so the true value may be infinite.")
# Of the change, as a share of the integral, that sampling noise does not explain.
FEW_NODES = Doubt("few-nodes", "Halving the nodes changes the value by {error:.3g}: use more nodes.", threshold=0.01)

# The share of the integral that cutting its range can cost. Halving the nodes does not show it.
_EDGE_ERROR = 1e-8
# The search for a range starts from so many draws of y, or of x at each node, on a grid of so many nodes.
_OUTER_START_DRAWS = 256
_INNER_START_DRAWS = 32
_SEARCH_NODES = 48
# The rule over x has so many nodes for each one over y. Draws of x are at least so many at a node.
_INNER_PER_OUTER = 4
_LEAST_INNER_DRAWS = 16


class _AtNodes(NamedTuple):
    """f at each node, and its sampling variance."""

    means: Tensor
    variances: Tensor


def check_integrable(x_dim: int, y_dim: int, continuous_z: bool) -> None:
    if min(x_dim, y_dim) > 1:
        raise UnsupportedError("chi2-quad needs one scalar side, but both have several columns. Use chi2-mc.")
    if continuous_z:
        raise UnsupportedError("chi2-quad conditions continuous sides on a discrete z only. Use chi2-mc.")


def quadrature_integral(model: Conditionals, random: Random, band: Band | None, nodes: int, draws: int) -> Integral:
    """The midpoint rule over y. The inner expectation is a rule too for a scalar x, otherwise ``draws`` draws.

    On a smooth integrand that vanishes at both ends, the midpoint rule converges faster than any power.
    """
    check_integrable(model.x_given_y.dim, model.y_given_x.dim, model.z_marginal is not None)
    if model.y_given_x.dim > 1:
        model = model.swapped()
    has_scalar_x = model.x_given_y.dim == 1
    inner = _inner_rule if has_scalar_x else _inner_draws

    def log_f(y: Tensor) -> Tensor:
        return inner(model, y[0], _INNER_PER_OUTER * _SEARCH_NODES, None, random).means.log()[None]

    _, y_draws, _ = model.sample(_OUTER_START_DRAWS, random)
    support = find_support(log_f, y_draws.T, _SEARCH_NODES, passes=2)

    def rule(count: int) -> tuple[float, float]:
        """The integral on so many nodes, and its standard error."""
        inner_count = _INNER_PER_OUTER * count if has_scalar_x else max(_LEAST_INNER_DRAWS, draws // nodes)
        f = inner(model, support.midpoints(count)[0], inner_count, band, random)
        step = float(support.high - support.low) / count
        return step * float(f.means.sum()), step * math.sqrt(float(f.variances.sum()))

    value, noise = rule(nodes)
    coarse, coarse_noise = rule(max(2, nodes // 2))
    error = max(0.0, abs(value - coarse) - Z_95 * math.hypot(noise, coarse_noise))
    margin = error + Z_95 * noise + rounding_margin(value, random.dtype) + _EDGE_ERROR * value
    doubts = (OPEN_INTEGRAND.when(not support.is_closed), FEW_NODES.if_above(error / max(1.0, value), error=error))
    return Integral(value, margin, {"quadrature_error": error, "sampling_error": noise}, doubts)


def _inner_rule(model: Conditionals, y: Tensor, count: int, band: Band | None, random: Random) -> _AtNodes:
    """By quadrature over x, which has no variance."""

    def logs(x: Tensor) -> tuple[Tensor, Tensor]:
        """Of the integrand and of p(y | x), with a row of x for each node."""
        repeated = _repeated(y, x.shape[1])
        backward, forward = log_integrand(model, x.reshape(-1, 1), repeated, repeated[:, :0])
        return (backward + forward).view_as(x), forward.view_as(x)

    x_draws = model.x_given_y.sample(_repeated(y, _INNER_START_DRAWS), random).view(len(y), -1)
    support = find_support(lambda x: logs(x)[0], x_draws, max(_SEARCH_NODES, count // 2), passes=1)
    log_terms, forward = logs(support.midpoints(count))
    terms = log_terms.double().exp() * within_band(forward - _log_marginal(model, y), band)
    means = terms.mean(1) * (support.high - support.low)[:, 0]
    return _AtNodes(means, torch.zeros_like(means))


def _inner_draws(model: Conditionals, y: Tensor, count: int, band: Band | None, random: Random) -> _AtNodes:
    """By Monte Carlo."""
    repeated = _repeated(y, count)
    x = model.x_given_y.sample(repeated, random)
    forward = model.y_given_x.log_prob(repeated, x).view(len(y), -1)
    log_marginal = _log_marginal(model, y)
    terms = forward.double().exp() * within_band(forward - log_marginal, band)
    terms = terms.where(log_marginal > -math.inf, 0)
    return _AtNodes(terms.mean(1), terms.var(1) / count)


def _repeated(y: Tensor, count: int) -> Tensor:
    """Each node ``count`` times, as a column."""
    return y.repeat_interleave(count)[:, None]


def _log_marginal(model: Conditionals, y: Tensor) -> Tensor:
    """log p(y) at each node, as a column."""
    column = y[:, None]
    return model.y_marginal.log_prob(column, column[:, :0])[:, None]
