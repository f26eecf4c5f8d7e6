"""What the working precision adds to an interval."""

import torch

# A sum of a few thousand terms is off by up to so many units of rounding.
_ROUNDINGS = 64


def rounding_margin(value: float, dtype: torch.dtype) -> float:
    """The least half-width of an interval around this value, even where nothing was sampled."""
    return _ROUNDINGS * torch.finfo(dtype).eps * abs(value)
