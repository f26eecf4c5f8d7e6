"""Random changes to training images that keep their class and their domain."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def flip_and_turn(pixels: Tensor) -> Tensor:
    """One of the square's eight symmetries for each image."""
    pixels = _either(pixels.flip(2), pixels)
    pixels = _either(pixels.flip(3), pixels)
    return _either(pixels.transpose(2, 3), pixels)


def _either(first: Tensor, second: Tensor) -> Tensor:
    """For each image, one of the two by a fair coin."""
    heads = torch.rand(len(first), 1, 1, 1, device=first.device) < 0.5
    return torch.where(heads, first, second)


def shift(pixels: Tensor, most: int) -> Tensor:
    """Each image moved by up to so many pixels along each axis, with black filling in."""
    count, _, height, width = pixels.shape
    windows = pad(pixels, (most,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * most + 1, (2, count), device=pixels.device)
    return windows[torch.arange(count, device=pixels.device), :, down, across]
