"""The kernels as one would first write them in PyTorch: dense, and differentiated by autograd."""

import torch
from torch import Tensor


def gram(points: Tensor, bandwidth: float | None, median_rows: int | None = None) -> Tensor:
    """By default the bandwidth is the median distance, among the first ``median_rows`` rows or among all."""
    norms = points.square().sum(1)
    squares = torch.addmm(norms, points, points.T, alpha=-2) + norms[:, None]
    variance = squares[:median_rows, :median_rows].median() if bandwidth is None else bandwidth**2
    return (squares * (-0.5 / variance)).exp()


def hsic(x: Tensor, y: Tensor, bandwidth: float | None, median_rows: int | None = None) -> Tensor:
    """The V-statistic, from row means: no centring matrix is multiplied."""
    first, second = gram(x, bandwidth, median_rows), gram(y, bandwidth, median_rows)
    first_means, second_means = first.mean(1), second.mean(1)
    return (first * second).mean() + first_means.mean() * second_means.mean() - 2 * (first_means * second_means).mean()


def echo(f: Tensor, log_s: Tensor, generator: torch.Generator) -> Tensor:
    """The code at full depth, through a (batch, depth, dim) tensor. Rows echo in the order of ``EchoChannel``."""
    rows = len(f)
    order = torch.randperm(rows, generator=generator, device=f.device)
    others = order[(order.argsort()[:, None] + torch.arange(1, rows, device=f.device)) % rows]
    # index_select, because the backward pass of plain indexing is several times slower.
    log_scales, shifts = (side.index_select(0, others.flatten()).view(rows, rows - 1, -1) for side in (log_s, f))
    # The floor keeps denormal numbers, which are slow, out of the products.
    return f + log_s.exp() * ((log_scales.cumsum(1) - log_scales).clamp(min=-40).exp() * shifts).sum(1)
