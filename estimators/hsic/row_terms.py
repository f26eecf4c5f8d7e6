"""Row means of the product of the two centred Gram matrices, whose spread gives HSIC's standard error.

Only the rows in ``probe`` are made, each without its pair with itself.
"""

from torch import Tensor

from depbench.estimators.hsic.kernels import CPU_TILE, DEVICE_TILE, Factor, Kernel
from depbench.estimators.hsic.tiles import Gram


def from_factors(
    factors: tuple[Factor, Factor], moments: tuple[Tensor, Tensor, Tensor], probe: Tensor, n: int
) -> Tensor:
    """For K = AAᵀ and L = BBᵀ on n rows. ``moments`` are AᵀB, Aᵀ1 and Bᵀ1."""
    cross, a_total, b_total = moments
    a = factors[0].rows(probe).double() - a_total / n
    b = factors[1].rows(probe).double() - b_total / n
    centred_cross = cross - a_total.outer(b_total) / n
    own_pairs = a.square().sum(1) * b.square().sum(1)
    return (((a @ centred_cross) * b).sum(1) - own_pairs) / (n - 3)


def from_tiles(kernels: tuple[Kernel, Kernel], totals: Tensor, probe: Tensor) -> Tensor:
    """``totals`` (2, n) are the row sums of both Gram matrices. The centring is that of the U-statistic."""
    n = len(kernels[0])
    grams = [Gram(kernel) for kernel in kernels]
    means = (totals - 1) / (n - 2)
    shifts = means[:, probe] - means.sum(1, keepdim=True) / (n - 1)

    def centred(side: int, columns: slice) -> Tensor:
        tile = grams[side].tile(probe, columns).double()
        return tile.sub_(means[side, columns]).sub_(shifts[side, :, None])

    tile_size = CPU_TILE if probe.is_cpu else DEVICE_TILE
    step = tile_size**2 // len(probe)
    terms = totals.new_zeros(len(probe))
    for start in range(0, n, step):
        columns = slice(start, start + step)
        terms += centred(0, columns).mul_(centred(1, columns)).sum(1)
    own_pairs = (1 - means[:, probe] - shifts).prod(0)
    return (terms - own_pairs) / (n - 3)
