"""How fast this machine can raise exponentials and multiply matrices: the floor under every kernel."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from depbench.core.devices import check_dtype, full_precision, is_cpu
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed

_ROUNDS = 15


class Rates(NamedTuple):
    """Each is a second's worth. ``exps`` is the faster of torch's ``exp`` and ``exp2``."""

    exps: float
    natural_exps: float
    flops: float


class _Blocks(NamedTuple):
    """The sides of the square that is raised and of the one that is multiplied, and the raisings in one round."""

    raised: int
    multiplied: int
    calls: int


_CPU_BLOCKS = _Blocks(256, 512, 20)  # They stay in cache.
_GPU_BLOCKS = _Blocks(4096, 4096, 5)  # They fill the device.


def rates(dtype: torch.dtype, device: str) -> Rates:
    """The best of several rounds. Products are without TF32, as ours are."""
    blocks = _CPU_BLOCKS if is_cpu(device) else _GPU_BLOCKS
    generator = torch.Generator(device).manual_seed(0)
    exponents = -torch.rand(blocks.raised, blocks.raised, generator=generator, dtype=dtype, device=device)
    matrix = torch.rand(blocks.multiplied, blocks.multiplied, generator=generator, dtype=dtype, device=device)
    raised = torch.empty_like(exponents)
    natural = exponents.numel() * _calls_per_second(partial(torch.exp, exponents, out=raised), blocks.calls, device)
    binary = exponents.numel() * _calls_per_second(partial(torch.exp2, exponents, out=raised), blocks.calls, device)
    with full_precision(matrix):
        products = _calls_per_second(partial(torch.mm, matrix, matrix, out=torch.empty_like(matrix)), 1, device)
    return Rates(max(natural, binary), natural, 2 * blocks.multiplied**3 * products)


def _calls_per_second(call: Callable[[], object], calls: int, device: str) -> float:
    def one_round() -> None:
        for _ in range(calls):
            call()

    return calls / min(timed(one_round, device)[1] for _ in range(_ROUNDS))


def time_floor(cell: Cell) -> Outcome:
    found = rates(check_dtype(cell.params["dtype"]), cell.device)
    return Outcome({f"{name}_per_second": rate for name, rate in found._asdict().items()})
