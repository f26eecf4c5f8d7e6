"""The kernels as a competent user would write them in PyTorch alone, with gradients by autograd."""

from collections.abc import Iterator

import torch
from torch import Tensor

# The entries in one block of rows of a Gram matrix. A CPU is fastest on blocks that stay in its cache, and a GPU on
# blocks that fill it.
_CPU_BLOCK_ENTRIES = 2**19
_GPU_BLOCK_ENTRIES = 2**25

_LOWEST_EXPONENT = -40  # It keeps denormal numbers, which are slow, out of the products.


def gram(points: Tensor, bandwidth: float) -> Tensor:
    norms = points.square().sum(1)
    squares = torch.addmm(norms, points, points.T, alpha=-2) + norms[:, None]
    return (squares * (-0.5 / bandwidth**2)).exp()


def hsic(x: Tensor, y: Tensor, bandwidth: float) -> Tensor:
    """The V-statistic of a batch, from row means: no centring matrix is multiplied."""
    first = gram(x, bandwidth)
    second = gram(y, bandwidth)
    return _v_statistic((first * second).mean(), first.mean(1), second.mean(1))


def blocked_hsic(x: Tensor, y: Tensor, median_rows: int) -> Tensor:
    """The same without gradients, a block of rows at a time. A bandwidth is the first rows' median distance."""
    rows = len(x)
    block_rows = max(1, (_CPU_BLOCK_ENTRIES if x.is_cpu else _GPU_BLOCK_ENTRIES) // rows)
    first_blocks = _gram_blocks(x, block_rows, median_rows)
    second_blocks = _gram_blocks(y, block_rows, median_rows)
    product = x.new_zeros(())
    first_means = []
    second_means = []
    for first, second in zip(first_blocks, second_blocks, strict=True):
        product += first.flatten() @ second.flatten()
        first_means.append(first.mean(1))
        second_means.append(second.mean(1))
    return _v_statistic(product / rows**2, torch.cat(first_means), torch.cat(second_means))


def _gram_blocks(points: Tensor, block_rows: int, median_rows: int) -> Iterator[Tensor]:
    """Each block is written over the last, since fresh memory would cost as much as the arithmetic."""
    scaled = points / torch.pdist(points[:median_rows]).median()
    halves = -0.5 * scaled.square().sum(1)
    memory = points.new_empty(block_rows, len(points))
    for block, own_halves in zip(scaled.split(block_rows), halves.split(block_rows), strict=True):
        exponents = torch.addmm(halves, block, scaled.T, out=memory[: len(block)])
        yield exponents.add_(own_halves[:, None]).exp_()


def _v_statistic(mean_product: Tensor, first_means: Tensor, second_means: Tensor) -> Tensor:
    return mean_product + first_means.mean() * second_means.mean() - 2 * (first_means * second_means).mean()


def echo(f: Tensor, log_s: Tensor, generator: torch.Generator) -> Tensor:
    """The code at full depth, through a (batch, depth, dim) tensor. Rows echo in the order of ``EchoChannel``."""
    rows = len(f)
    order = torch.randperm(rows, generator=generator, device=f.device)
    others = order[(order.argsort()[:, None] + torch.arange(1, rows, device=f.device)) % rows]
    # index_select, because the backward pass of plain indexing is several times slower.
    log_scales, shifts = (values.index_select(0, others.flatten()).view(rows, rows - 1, -1) for values in (log_s, f))
    gains = (log_scales.cumsum(1) - log_scales).clamp(min=_LOWEST_EXPONENT).exp()
    return f + log_s.exp() * (gains * shifts).sum(1)
