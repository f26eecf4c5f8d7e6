"""Seeds and random draws that leave the global generators alone."""

import hashlib
import json
import secrets

import torch
from torch import Tensor

from depbench.core.options import check_count


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that depends on ``parts`` alone, in any process and on any machine."""
    text = json.dumps(parts, sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "big")


class Random:
    """A private stream of draws, with the device and precision that a computation works in.

    Draws are made on the CPU in float64 and then moved, so one seed means the same draws on every device
    and in either precision.

    Args:
        seed: Fixes the stream; None draws a fresh one.
        device: Where the draws are put.
        dtype: Their precision.

    Example:
        >>> import torch, depbench
        >>> random = depbench.Random(0, dtype=torch.float32)
        >>> draws = random.normal(3, 2)
        >>> draws.shape, draws.dtype
        (torch.Size([3, 2]), torch.float32)
        >>> torch.equal(draws, depbench.Random(0).normal(3, 2).float())
        True
    """

    def __init__(
        self, seed: int | None, device: str | torch.device = "cpu", dtype: torch.dtype = torch.float64
    ) -> None:
        if seed is not None:
            check_count("seed", seed, least=0)
        self.device = torch.device(device)
        self.dtype = dtype
        self._generator = torch.Generator()
        self._generator.manual_seed(secrets.randbits(32) if seed is None else derive_seed(int(seed)))

    def place(self, values: Tensor) -> Tensor:
        """These values on the working device, in the working precision."""
        return values.to(self.device, self.dtype)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal draws of this shape."""
        return self.place(torch.randn(shape, generator=self._generator, device="cpu", dtype=torch.float64))

    def uniform(self, *shape: int) -> Tensor:
        """Draws from 0 to 1 of this shape."""
        return self.place(torch.rand(shape, generator=self._generator, device="cpu", dtype=torch.float64))

    def permutation(self, count: int) -> Tensor:
        """The numbers below ``count`` in a random order."""
        return torch.randperm(count, generator=self._generator, device="cpu").to(self.device)

    def categorical(self, probabilities: Tensor) -> Tensor:
        """One index for each row of ``probabilities``: (n, k) -> (n,)."""
        below = probabilities.cumsum(1)[:, :-1] <= self.uniform(len(probabilities), 1)
        return below.sum(1)

    def seed(self) -> int:
        """A seed for a library that keeps its own generator."""
        return int(torch.randint(2**31 - 1, (), generator=self._generator, device="cpu"))
