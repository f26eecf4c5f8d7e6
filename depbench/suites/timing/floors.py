"""How fast this machine can raise exponentials and multiply matrices: the floor under every kernel."""

from typing import NamedTuple

import torch

from depbench.core.devices import check_dtype
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed


class Rates(NamedTuple):
    """Each is a second's worth. ``exps`` is the faster of torch's ``exp`` and ``exp2``."""

    exps: float
    natural_exps: float
    flops: float


def rates(dtype: torch.dtype, device: str, rounds: int = 15) -> Rates:
    """The best of several rounds, on blocks that suit the device: a CPU's stay in cache."""
    side, product_side, calls = (256, 512, 20) if device == "cpu" else (4096, 4096, 5)
    generator = torch.Generator(device).manual_seed(0)
    block, matrix = (-torch.rand(n, n, generator=generator, dtype=dtype, device=device) for n in (side, product_side))
    raised, product = torch.empty_like(block), torch.empty_like(matrix)

    def best(function: object, *arguments: torch.Tensor, out: torch.Tensor, calls: int) -> float:
        assert callable(function)
        seconds = [
            timed(lambda: [function(*arguments, out=out) for _ in range(calls)], device)[1] for _ in range(rounds)
        ]
        return calls / max(min(seconds), 1e-9)

    natural, binary = (side**2 * best(each, block, out=raised, calls=calls) for each in (torch.exp, torch.exp2))
    return Rates(
        max(natural, binary), natural, 2 * product_side**3 * best(torch.mm, matrix, matrix, out=product, calls=1)
    )


def time_floor(cell: Cell) -> Outcome:
    found = rates(check_dtype(cell.params["dtype"]), cell.device)
    return Outcome({f"{name}_per_second": rate for name, rate in found._asdict().items()})
