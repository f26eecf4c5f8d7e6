"""``chi2-quad``'s integral: CHI2 Eq. 6, 1 + chi2 = ∫ f(y) dy with f(y) = E_{x|y} p(y | x), by the midpoint rule.

The integrand is often far wider than the data: for Gaussians its variance is (1 + ρ²) / (1 − ρ²). So the range outside
which it is negligible is found by search first, and the nodes are placed there.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.conditionals import Conditionals
from depbench.core.doubts import Doubt
from depbench.core.errors import UnsupportedError
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.base import rounding_margin
from depbench.estimators.chi2.integrals import Band, Integral, log_integrand, within_band

OPEN_INTEGRAND = Doubt("open-integrand", "The integrand does not die away, so the true value may be infinite.")
# The threshold is the change, as a share of the integral, that sampling noise does not explain.
FEW_NODES = Doubt("few-nodes", "Halving the nodes changes the value by {error:.3g}: use more nodes.", threshold=0.01)

# The share of the integral that cutting its range can cost. Halving the nodes does not show it.
_EDGE_ERROR = 1e-8
# The search for a range starts from so many draws of y, or of x at each node, on a grid of so many nodes.
_OUTER_START_DRAWS = 256
_INNER_START_DRAWS = 32
_SEARCH_NODES = 48
# The rule over x has so many nodes for each one over y. Draws of x are at least so many at a node.
_INNER_PER_OUTER = 4
_MIN_INNER_DRAWS = 16

# The logs of m integrands, each at its own j points: (m, j) -> (m, j).
LogIntegrand = Callable[[Tensor], Tensor]

# In nats below the peak: 7e-13 of it.
_NEGLIGIBLE = 28.0
# The search starts so many spans of the draws beyond them, and gives up after so many grids.
_FIRST_REACH = 1.5
_MAX_GRIDS = 10
# So many halvings place an abrupt edge to within 4e-9 of a step of the grid.
_BISECTIONS = 28


class _AtNodes(NamedTuple):
    """f at each node, and its sampling variance."""

    means: Tensor
    variances: Tensor


def check_integrable(x_dim: int, y_dim: int, continuous_z: bool) -> None:
    if min(x_dim, y_dim) > 1:
        raise UnsupportedError("chi2-quad needs one scalar variable, but both have several columns. Use chi2-mc.")
    if continuous_z:
        raise UnsupportedError("chi2-quad conditions continuous variables on a discrete z only. Use chi2-mc.")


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
        inner_count = _INNER_PER_OUTER * count if has_scalar_x else max(_MIN_INNER_DRAWS, draws // nodes)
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


class Support(NamedTuple):
    """``low`` and ``high`` have shape (m, 1). ``is_closed`` is False if some integrand never died away."""

    low: Tensor
    high: Tensor
    is_closed: bool

    def midpoints(self, count: int) -> Tensor:
        """The nodes of the midpoint rule, shape (m, count)."""
        steps = torch.arange(count, dtype=self.low.dtype, device=self.low.device) + 0.5
        return self.low + (self.high - self.low) * steps / count


def find_support(log_f: LogIntegrand, draws: Tensor, count: int, passes: int) -> Support:
    """Widen a grid of ``count`` nodes around each row of ``draws`` (m, k) until it holds the integrand, then narrow it.

    Each of ``passes`` narrows it to the nodes that are not negligible.
    """
    low, high = draws.aminmax(dim=1, keepdim=True)
    reach = _FIRST_REACH * (high - low).clamp(min=1e-30)
    support = Support(low - reach, high + reach, is_closed=False)
    for _ in range(_MAX_GRIDS):
        grid = support.midpoints(count)
        values = log_f(grid)
        floor = values.amax(1, keepdim=True) - _NEGLIGIBLE
        alive = values > floor
        span = support.high - support.low
        if (alive[:, 0] | alive[:, -1]).any():
            support = Support(support.low - span * alive[:, :1], support.high + span * alive[:, -1:], is_closed=False)
            continue

        inside, beyond = _ends(alive)
        edges = grid.gather(1, beyond)
        passes -= 1
        if passes > 0:
            support = Support(edges[:, :1] - span / count, edges[:, 1:] + span / count, is_closed=False)
            continue

        # A density that ends abruptly needs its exact edge, or the rule converges only as 1/nodes.
        is_abrupt = values.gather(1, beyond).isneginf() & (values.gather(1, inside) > floor + _NEGLIGIBLE / 2)
        if is_abrupt.any():
            edges = _bisect(log_f, floor, grid.gather(1, inside), edges)
        return Support(edges[:, :1], edges[:, 1:], is_closed=True)
    return support


def _ends(alive: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the last live node of each row, and the nodes just beyond those. Both have shape (m, 2)."""
    count = alive.shape[1]
    first = alive.byte().argmax(1, keepdim=True).clamp(min=1)
    last = (count - 1 - alive.flip(1).byte().argmax(1, keepdim=True)).clamp(max=count - 2)
    return torch.cat([first, last], 1), torch.cat([first - 1, last + 1], 1)


def _bisect(log_f: LogIntegrand, floor: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        is_alive = log_f(middle) > floor
        inside = torch.where(is_alive, middle, inside)
        outside = torch.where(is_alive, outside, middle)
    return outside
