"""Echo noise (DSF Eqs. 4 to 6): a stochastic code whose mutual information with its input is exact."""

import math
import warnings
from functools import lru_cache

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from depbench.core.batches import check_pair
from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.options import check_between, check_count, check_flag

_LOG_CLIP_RANGE = (-800, -1e-15)  # From where exp underflows to just below S = 1.
_CLIP_ROUNDING = 1e-5  # A log S that is over the clip by less is not announced.


@lru_cache
def log_clip(depth: int, tolerance: float) -> float:
    """log r, where r^depth / (1 − r) = tolerance bounds the noise that a cut at ``depth`` leaves out."""

    def log_excess(log_r: float) -> float:
        return depth * log_r - math.log(-math.expm1(log_r)) - math.log(tolerance)

    return float(brentq(log_excess, *_LOG_CLIP_RANGE))


def echo_noise(f: Tensor, scale: Tensor, depth: int) -> Tensor:
    """ε_i = f_{i+1} + S_{i+1} (f_{i+2} + S_{i+2} (...)), ``depth`` terms around the cycle of rows.

    Each row is the affine map v -> f + S v. Composing runs of doubling length needs log₂(depth) shifts,
    and no (batch, depth, dim) tensor.
    """
    shift = f
    gain = scale
    length = 1
    for bit in f"{depth:b}"[1:]:
        shift = torch.addcmul(shift, gain, shift.roll(-length, 0))
        gain = gain * gain.roll(-length, 0)
        length *= 2
        if bit == "1":
            shift = torch.addcmul(f, scale, shift.roll(-1, 0))
            gain = scale * gain.roll(-1, 0)
            length += 1
    return shift.roll(-1, 0)


class EchoChannel(nn.Module):
    """``code, rate = channel(f, log_s)``: code = f + S ε, and rate = −Σ log S in nats for each row.

    ``code`` is the representation. The noise ε is that of the other rows of the batch, so the two are distributed
    alike, and the mean rate is exactly I(x; code). A row never echoes itself. Gradients flow into the other rows too.

    The sum behind ε has at most batch − 1 terms. To keep the rate true, S is clipped so that the terms left
    out are below ``tolerance`` times the size of f. The representation and the rate use the same clipped S, and a
    ``DepbenchWarning`` says when the clip changed it, as it will in a small batch.

    Args:
        depth: Terms in the sum. By default, and at most, batch − 1.
        tolerance: See above. The default is float32's resolution.
        clip: With False, S is used as given, and a cut sum carries more information than the rate says.

    Attributes:
        validate: Set it to False, and the input is not searched for NaN, nor the clip announced. On a GPU each
            of those looks waits for the device.

    Example:
        >>> import torch, depbench
        >>> code, rate = depbench.EchoChannel()(torch.randn(128, 4), torch.full((128, 4), -1.0))
        >>> code.shape, float(rate.mean())
        (torch.Size([128, 4]), 4.0)
    """

    validate: bool = True

    def __init__(self, depth: int | None = None, tolerance: float = 2.0**-23, clip: bool = True) -> None:
        super().__init__()
        if depth is not None:
            check_count("depth", depth)
        check_between("tolerance", tolerance, 0, 1)
        check_flag("clip", clip)
        self.depth = depth
        self.tolerance = tolerance
        self.clip = clip

    def max_log_s(self, batch: int) -> float:
        """The clip at this batch size. ``max_log_s(batch) + logsigmoid(b)`` stays under it, with gradients."""
        return log_clip(self._depth(batch), self.tolerance)

    def _depth(self, batch: int) -> int:
        if batch < 2:
            raise InputError(f"Echo noise comes from other rows, so it needs at least 2; got {batch}.")
        return min(self.depth or batch, batch - 1)

    def forward(self, f: Tensor, log_s: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Draw a representation.

        Args:
            f, log_s: The representation's location, and the logarithm of its scale: (batch, dim).
            generator: For the one shuffle. Without it, the shuffle draws as dropout would.

        Returns:
            The representation (batch, dim), and each row's rate in nats (batch,).
        """
        wide_f, log_s = check_pair(self.validate, f=f, log_s=log_s)
        depth = self._depth(len(f))
        if self.clip:
            log_s = self._clipped(log_s, depth)
        elif depth < (self.depth or 0):
            warnings.warn(f"A batch of {len(f)} rows cut the depth to {depth}.", DepbenchWarning, stacklevel=4)
        order = torch.randperm(len(f), generator=generator, device=generator.device if generator else f.device)
        order = order.to(f.device)
        scale = log_s.exp()
        noise = echo_noise(wide_f.index_select(0, order), scale.index_select(0, order), depth)
        code = torch.addcmul(wide_f, scale, noise.index_select(0, order.argsort()))
        return code.to(f.dtype), -log_s.sum(1)

    def _clipped(self, log_s: Tensor, depth: int) -> Tensor:
        limit = log_clip(depth, self.tolerance)
        if self.validate and log_s.detach().max() > limit + _CLIP_ROUNDING:
            warnings.warn(
                f"EchoChannel clipped S to {math.exp(limit):.3g}, the most that a sum of {depth} terms "
                "allows. The rate is that of the clipped code. Use a larger batch, or see max_log_s.",
                DepbenchWarning,
                stacklevel=5,
            )
        return log_s.clamp(max=limit)
