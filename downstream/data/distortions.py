"""Rotation and stroke width, as in MNIST-ROT and MNIST-DIL."""

import math
from functools import cache

import torch
from torch import Tensor, nn


@cache
def _sources(height: int, width: int, angles: tuple[float, ...], device: torch.device) -> Tensor:
    """For each angle, the pixel that each pixel is copied from: (angles, height × width)."""
    # The published data turns about a point one pixel off the centre, and so does this.
    row_pivot, column_pivot = height / 2 + 0.5, width / 2 + 0.5
    rows = torch.arange(height, dtype=torch.float64, device=device)[:, None] - row_pivot
    columns = torch.arange(width, dtype=torch.float64, device=device) - column_pivot
    maps = []
    for angle in angles:
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        row = (cos * rows + sin * columns + row_pivot + 0.5).floor().clamp(0, height - 1)
        column = (cos * columns - sin * rows + column_pivot + 0.5).floor().clamp(0, width - 1)
        maps.append((row * width + column).long().flatten())
    return torch.stack(maps)


def rotate(pixels: Tensor, angles: tuple[float, ...], choice: Tensor) -> Tensor:
    """Turn image i anticlockwise by ``angles[choice[i]]`` degrees: nearest neighbour, edges repeated."""
    _, channels, height, width = pixels.shape
    sources = _sources(height, width, angles, pixels.device).index_select(0, choice)
    return pixels.flatten(2).gather(2, sources[:, None].expand(-1, channels, -1)).view_as(pixels)


def restroke(pixels: Tensor, kernel: int) -> Tensor:
    """The maximum over a square of side ``kernel``, which dilates; for a negative one the minimum, which erodes."""
    side, sign = abs(kernel), math.copysign(1, kernel)
    padded = nn.functional.pad(sign * pixels.float(), (side // 2, (side - 1) // 2) * 2, mode="replicate")
    return (sign * nn.functional.max_pool2d(padded, side, stride=1)).to(pixels.dtype)
