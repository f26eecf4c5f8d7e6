"""The range outside which an integrand is negligible, found by search. It is often far wider than the data."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# The logs of m integrands, each at its own j points: (m, j) -> (m, j).
LogIntegrand = Callable[[Tensor], Tensor]

# In nats below the peak: 7e-13 of it.
_NEGLIGIBLE = 28.0
# The search starts so many spans of the draws beyond them, and gives up after so many grids.
_FIRST_REACH = 1.5
_MAX_GRIDS = 10
# So many halvings place an abrupt edge to within 4e-9 of a step of the grid.
_BISECTIONS = 28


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
