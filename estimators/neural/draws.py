"""Normal draws for a critic on a device without float64."""

import numpy as np
import torch
from torch import Tensor

from depbench.core.randomness import Random

_BLOCK = 16  # Torch makes normal draws in blocks of so many.
_FRACTION_BITS = 53


class NarrowRandom(Random):
    """The draws of ``Random``, with no float64 tensor on the way to float32 ones.

    Torch's float32 draws are another stream, which would change what a seed means. So this takes the generator's
    bits, and does torch's float64 Box-Muller transform in NumPy.
    """

    def normal(self, *shape: int) -> Tensor:
        count = int(np.prod(shape))
        assert count % _BLOCK == 0
        bits = torch.empty(count, dtype=torch.long, device="cpu").random_(generator=self._generator).numpy()
        uniform = (bits % 2**_FRACTION_BITS / 2**_FRACTION_BITS).reshape(-1, 2, _BLOCK // 2)
        radius = np.sqrt(-2 * np.log(1 - uniform[:, 0]))
        angle = 2 * np.pi * uniform[:, 1]
        draws = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(shape)
        return torch.as_tensor(draws.astype(str(self.dtype).removeprefix("torch.")), device=self.device)
