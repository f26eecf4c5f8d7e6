"""Rotation and stroke width, as in MNIST-ROT and MNIST-DIL."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn


def _source_pixels(height: int, width: int, angle: float) -> np.ndarray:
    """The number of the pixel that each pixel is copied from: (height × width,)."""
    # The published data turns about a point one pixel off the centre, and so does this.
    row_pivot = height / 2 + 0.5
    column_pivot = width / 2 + 0.5
    rows = np.arange(height)[:, None] - row_pivot
    columns = np.arange(width) - column_pivot
    cos = math.cos(math.radians(angle))
    sin = math.sin(math.radians(angle))
    nearest_row = np.floor(cos * rows + sin * columns + row_pivot + 0.5).clip(0, height - 1)
    nearest_column = np.floor(cos * columns - sin * rows + column_pivot + 0.5).clip(0, width - 1)
    return (nearest_row * width + nearest_column).astype(np.int64).ravel()


@cache
def _source_table(height: int, width: int, angles: tuple[float, ...], device: torch.device) -> Tensor:
    """A row of source pixels for each angle. It is worked out on the host, so that no device needs float64."""
    table = np.stack([_source_pixels(height, width, angle) for angle in angles])
    return torch.from_numpy(table).to(device)


def rotate(pixels: Tensor, angles: tuple[float, ...], choice: Tensor) -> Tensor:
    """Turn image i anticlockwise by ``angles[choice[i]]`` degrees: nearest neighbour, edges repeated."""
    _, channels, height, width = pixels.shape
    sources = _source_table(height, width, angles, pixels.device).index_select(0, choice)
    return pixels.flatten(2).gather(2, sources[:, None].expand(-1, channels, -1)).view_as(pixels)


def restroke(pixels: Tensor, kernel: int) -> Tensor:
    """The maximum over a square of side ``kernel``, which dilates; for a negative one the minimum, which erodes."""
    side = abs(kernel)
    sign = math.copysign(1, kernel)  # A minimum is the negated maximum of the negated pixels.
    margins = (side // 2, (side - 1) // 2) * 2
    padded = nn.functional.pad(sign * pixels.float(), margins, mode="replicate")
    return (sign * nn.functional.max_pool2d(padded, side, stride=1)).to(pixels.dtype)
