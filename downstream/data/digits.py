"""MNIST-ROT with its MNIST-DIL test sets, and the same built on scikit-learn's small digits."""

import gzip
import struct
from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from depbench.downstream.data.distortions import restroke, rotate
from depbench.downstream.data.files import checksum, files_of, read_checked
from depbench.downstream.data.images import Benchmark, Images

ANGLES = (-45.0, -22.5, 0.0, 22.5, 45.0)
UNSEEN_ANGLES = (55.0, 65.0)
KERNELS = (-2, 2, 3, 4)


def parse_idx(content: bytes) -> Tensor:
    """An idx file of bytes: its fourth byte counts the big-endian sizes that follow."""
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy())


@cache
def load_mnist() -> tuple[Images, Images]:
    """The official training and test sets, upright."""
    arrays = [parse_idx(gzip.decompress(read_checked(file))) for file in files_of("mnist")]
    return Images(arrays[0][:, None], arrays[1].long(), None), Images(arrays[2][:, None], arrays[3].long(), None)


def mnist_rot(seed: int) -> Benchmark:
    return _rotated(*load_mnist(), 10_000, seed, checksum("mnist"))


def load_small_digits() -> Images:
    """1,797 digits that come with scikit-learn, enlarged to 16 × 16 so that they survive being turned."""
    digits = load_digits()
    pixels = nn.functional.interpolate(torch.from_numpy(digits.images)[:, None] / 16, size=14, mode="bilinear")
    padded = nn.functional.pad(255 * pixels, (1, 1, 1, 1)).round().to(torch.uint8)
    return Images(padded, torch.from_numpy(digits.target).long(), None)


def small_digits(seed: int) -> Benchmark:
    everything = load_small_digits()
    return _rotated(everything.take(slice(1397)), everything.take(slice(1397, None)), 300, seed, "scikit-learn")


def _rotated(known: Images, test: Images, validation_rows: int, seed: int, source: str) -> Benchmark:
    rng = np.random.default_rng(seed)

    def turned(images: Images, angles: tuple[float, ...]) -> Images:
        choice = torch.from_numpy(rng.integers(len(angles), size=len(images)))
        return Images(rotate(images.pixels, angles, choice), images.y, choice if angles == ANGLES else None)

    order = torch.from_numpy(rng.permutation(len(known)))
    train, validation = known.take(order[validation_rows:]), known.take(order[:validation_rows])
    upright = torch.full_like(test.y, ANGLES.index(0))
    shifted = {f"angle_{angle:g}": turned(test, (-angle, angle)) for angle in UNSEEN_ANGLES}
    shifted |= {f"kernel_{kernel}": Images(restroke(test.pixels, kernel), test.y, upright) for kernel in KERNELS}
    levels = [f"{angle:g}°" for angle in ANGLES]
    return Benchmark(train, turned(validation, ANGLES), turned(test, ANGLES), 10, levels, source, shifted, ANGLES)
