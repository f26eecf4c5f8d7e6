"""MNIST-ROT with its MNIST-DIL test sets, and the same built on scikit-learn's small digits.

In MNIST-ROT the nuisance is one of five angles. Further test sets have angles and stroke widths that training never
sees, to show whether a network has learned to ignore the nuisance or only its five levels.
"""

import gzip
import math
import struct
from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from depbench.downstream.data.catalog import checksum, files_of, read_checked
from depbench.downstream.data.images import Benchmark, Images

ANGLES = (-45.0, -22.5, 0.0, 22.5, 45.0)
UNSEEN_ANGLES = (55.0, 65.0)
KERNELS = (-2, 2, 3, 4)

_MNIST_VALIDATION_ROWS = 10_000  # As in the published MNIST-ROT.
# scikit-learn's digits leave 400 to test, and about as many to validate.
_SMALL_KNOWN_ROWS = 1397
_SMALL_VALIDATION_ROWS = 300
_SMALL_WHITE = 16


def parse_idx(content: bytes) -> Tensor:
    """An idx file of bytes: its fourth byte counts the big-endian sizes that follow."""
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    return torch.from_numpy(values.reshape(shape).copy())


@cache
def load_mnist() -> tuple[Images, Images]:
    """The official training and test sets, upright."""
    arrays = [parse_idx(gzip.decompress(read_checked(file))) for file in files_of("mnist")]
    train_pixels, train_labels, test_pixels, test_labels = arrays
    train = Images(train_pixels[:, None], train_labels.long(), None)
    test = Images(test_pixels[:, None], test_labels.long(), None)
    return train, test


def mnist_rot(seed: int) -> Benchmark:
    known, test = load_mnist()
    return _rotated(known, test, _MNIST_VALIDATION_ROWS, seed, checksum("mnist"))


def load_small_digits() -> Images:
    """1,797 digits that come with scikit-learn, enlarged to 16 × 16 so that they survive being turned."""
    digits = load_digits()
    pixels = torch.from_numpy(digits.images)[:, None] / _SMALL_WHITE
    enlarged = nn.functional.interpolate(pixels, size=14, mode="bilinear")
    padded = nn.functional.pad(255 * enlarged, (1, 1, 1, 1))
    return Images(padded.round().to(torch.uint8), torch.from_numpy(digits.target).long(), None)


def small_digits(seed: int) -> Benchmark:
    everything = load_small_digits()
    known = everything.take(slice(_SMALL_KNOWN_ROWS))
    test = everything.take(slice(_SMALL_KNOWN_ROWS, None))
    return _rotated(known, test, _SMALL_VALIDATION_ROWS, seed, "scikit-learn")


def _rotated(known: Images, test: Images, validation_rows: int, seed: int, source: str) -> Benchmark:
    rng = np.random.default_rng(seed)
    order = torch.from_numpy(rng.permutation(len(known)))
    shifted = _shifted(test, rng)
    return Benchmark(
        train=known.take(order[validation_rows:]),
        validation=_turned(known.take(order[:validation_rows]), ANGLES, rng),
        test=_turned(test, ANGLES, rng),
        classes=10,
        levels=[f"{angle:g}°" for angle in ANGLES],
        checksum=source,
        shifted=shifted,
        angles=ANGLES,
    )


def _turned(images: Images, angles: tuple[float, ...], rng: np.random.Generator) -> Images:
    """Each image at one of the angles, whose index is its s."""
    choice = torch.from_numpy(rng.integers(len(angles), size=len(images)))
    return Images(rotate(images.pixels, angles, choice), images.y, choice)


def _shifted(test: Images, rng: np.random.Generator) -> dict[str, Images]:
    """The test images at angles and stroke widths that training never sees."""
    shifted = {}
    for angle in UNSEEN_ANGLES:
        turned = _turned(test, (-angle, angle), rng)
        shifted[f"angle_{angle:g}"] = Images(turned.pixels, turned.y, None)  # No level of s stands for this angle.
    upright = torch.full_like(test.y, ANGLES.index(0))
    for kernel in KERNELS:
        shifted[f"kernel_{kernel}"] = Images(restroke(test.pixels, kernel), test.y, upright)
    return shifted


# Rotation and stroke width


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
