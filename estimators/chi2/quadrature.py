"""CHI2 Eq. 6: ∫ f(y) dy with f(y) = E_{x|y} p(y | x), on nodes placed where f lives."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from depbench.core.errors import UnsupportedError
from depbench.core.protocols import Conditionals
from depbench.core.randomness import Random
from depbench.core.results import Z_95
from depbench.estimators.chi2.integrals import Band, Integral, log_integrand, rounding, within_band

_NEGLIGIBLE = 28.0  # nats below the peak
_EDGE_ERROR = 1e-8  # What cutting the range can cost. Halving the nodes does not show it.
_SEARCH_NODES = 48
_INNER_PER_OUTER = 4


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
    model = model if model.y_given_x.dim == 1 else model.swapped()
    inner = _inner_rule if model.x_given_y.dim == 1 else _inner_draws

    def log_f(y: Tensor) -> Tensor:
        return inner(model, y[0], 4 * _SEARCH_NODES, None, random)[0].log()[None]

    low, high, enclosed = _enclose(log_f, model.sample(256, random)[1].T, _SEARCH_NODES, passes=2)
    results = []
    for count in (nodes, max(2, nodes // 2)):
        size = _INNER_PER_OUTER * count if inner is _inner_rule else max(16, draws // nodes)
        means, variances = inner(model, _midpoints(low, high, count)[0], size, band, random)
        step = float(high - low) / count
        results.append((step * float(means.sum()), step * math.sqrt(float(variances.sum()))))
    (value, noise), (coarse, coarse_noise) = results
    error = max(0.0, abs(value - coarse) - Z_95 * math.hypot(noise, coarse_noise))
    doubts = []
    if not enclosed:
        doubts.append("The integrand does not die away, so the true value may be infinite.")
    if error > 0.01 * max(1.0, value):
        doubts.append(f"Halving the nodes changes the value by {error:.3g}: use more nodes.")
    details = {"quadrature_error": error, "sampling_error": noise}
    margin = error + Z_95 * noise + rounding(value, random) + _EDGE_ERROR * value
    return Integral(value, margin, details, tuple(doubts))


def _midpoints(low: Tensor, high: Tensor, count: int) -> Tensor:
    return low + (high - low) * (torch.arange(count, dtype=low.dtype, device=low.device) + 0.5) / count


def _enclose(log_f: Callable[[Tensor], Tensor], draws: Tensor, count: int, passes: int) -> tuple[Tensor, Tensor, bool]:
    """For each row of ``draws`` (m, k), the range (m, 1) where ``log_f``: (m, j) -> (m, j) is not negligible."""
    low, high = draws.aminmax(dim=1, keepdim=True)
    span = (high - low).clamp(min=1e-30)
    low, high = low - 1.5 * span, high + 1.5 * span
    for _ in range(10):
        grid = _midpoints(low, high, count)
        values = log_f(grid)
        floor = values.amax(1, keepdim=True) - _NEGLIGIBLE
        alive, span = values > floor, high - low
        if (alive[:, 0] | alive[:, -1]).any():
            low, high = low - span * alive[:, :1], high + span * alive[:, -1:]
            continue
        first = alive.byte().argmax(1, keepdim=True).clamp(min=1)
        last = (count - 1 - alive.flip(1).byte().argmax(1, keepdim=True)).clamp(max=count - 2)
        inside, beyond = torch.cat([first, last], 1), torch.cat([first - 1, last + 1], 1)
        edges = grid.gather(1, beyond)
        passes -= 1
        if passes <= 0:
            # A density that ends abruptly needs its exact edge, or the rule converges only as 1/nodes.
            if (values.gather(1, beyond).isneginf() & (values.gather(1, inside) > floor + _NEGLIGIBLE / 2)).any():
                edges = _bisect(log_f, floor, grid.gather(1, inside), edges)
            return edges[:, :1], edges[:, 1:], True
        low, high = edges[:, :1] - span / count, edges[:, 1:] + span / count
    return low, high, False


def _bisect(log_f: Callable[[Tensor], Tensor], floor: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    for _ in range(28):
        middle = (inside + outside) / 2
        hit = log_f(middle) > floor
        inside, outside = torch.where(hit, middle, inside), torch.where(hit, outside, middle)
    return outside


def _flat(y: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each node ``count`` times as a column, and the empty z that goes with it."""
    repeated = y.repeat_interleave(count)[:, None]
    return repeated, repeated[:, :0]


def _band_factor(model: Conditionals, y: Tensor, forward: Tensor, band: Band | None) -> Tensor | float:
    if band is None:
        return 1.0
    return within_band(forward - model.y_marginal.log_prob(*_flat(y, 1))[:, None], band)


def _inner_rule(model: Conditionals, y: Tensor, count: int, band: Band | None, random: Random) -> tuple[Tensor, Tensor]:
    """f at each node by quadrature over x, and its sampling variance, which is zero."""

    def logs(x: Tensor) -> tuple[Tensor, Tensor]:
        backward, forward = log_integrand(model, x.reshape(-1, 1), *_flat(y, x.shape[1]))
        return (backward + forward).view_as(x), forward.view_as(x)

    draws = model.x_given_y.sample(_flat(y, 32)[0], random).view(len(y), -1)
    low, high, _ = _enclose(lambda x: logs(x)[0], draws, max(_SEARCH_NODES, count // 2), passes=1)
    log_terms, forward = logs(_midpoints(low, high, count))
    means = (log_terms.double().exp() * _band_factor(model, y, forward, band)).mean(1) * (high - low)[:, 0]
    return means, torch.zeros_like(means)


def _inner_draws(
    model: Conditionals, y: Tensor, count: int, band: Band | None, random: Random
) -> tuple[Tensor, Tensor]:
    """f at each node by Monte Carlo, and its sampling variance."""
    repeated, _ = _flat(y, count)
    forward = model.y_given_x.log_prob(repeated, model.x_given_y.sample(repeated, random)).view(len(y), -1)
    possible = model.y_marginal.log_prob(*_flat(y, 1))[:, None] > -math.inf
    terms = (forward.double().exp() * _band_factor(model, y, forward, band)).where(possible, 0)
    return terms.mean(1), terms.var(1) / count
