"""Images with a label y and a nuisance s, split for an invariance benchmark."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import InputError

TRAIN, VALIDATION, TEST = PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Images:
    """``pixels``: uint8 of shape (n, channels, height, width). ``s`` is None where no known level applies."""

    pixels: Tensor
    y: Tensor
    s: Tensor | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Tensor | slice) -> "Images":
        return Images(self.pixels[rows], self.y[rows], None if self.s is None else self.s[rows])

    def to(self, device: str) -> "Images":
        return Images(self.pixels.to(device), self.y.to(device), None if self.s is None else self.s.to(device))


def as_input(pixels: Tensor) -> Tensor:
    """Bytes as numbers in [0, 1], laid out as convolutions like them."""
    return torch.empty_like(pixels, dtype=torch.float32, memory_format=torch.channels_last).copy_(pixels).div_(255)


@dataclass(frozen=True)
class Benchmark:
    """Attributes:
    levels: The name of each level of s.
    shifted: Further test sets by name, under conditions that training never saw.
    angles: If given, ``train`` is upright, and each draw is turned by one of these. s is its index.
    """

    train: Images
    validation: Images
    test: Images
    classes: int
    levels: Sequence[str]
    checksum: str
    shifted: Mapping[str, Images] = field(default_factory=dict)
    angles: Sequence[float] = ()


def from_labels(
    name: str, pixels: np.ndarray, y: Sequence[object], s: Sequence[str], parts: Sequence[str]
) -> Benchmark:
    """A benchmark from one label, nuisance level and part for each image."""
    (classes, y_codes), (levels, s_codes) = (np.unique(np.asarray(side), return_inverse=True) for side in (y, s))
    part_of = np.asarray(parts)
    for side, found in (("y", classes), ("s", levels)):
        if len(found) < 2:
            raise InputError(f"{name} has only one value of {side}, {found[0].item()!r}. It needs at least two.")
    for part in PARTS:
        if (count := int((part_of == part).sum())) < 8:
            raise InputError(f"{name} has {count} {part} images, and each part needs at least 8.")
    for side, found, codes in (("y", classes, y_codes), ("s", levels, s_codes)):
        if len(unseen := np.setdiff1d(codes, codes[part_of == TRAIN])):
            raise InputError(f"{name} has no training image with {side} = {found[unseen[0]].item()!r}.")
    digest = hashlib.sha256()
    for array in (pixels, y_codes.astype("<i8"), s_codes.astype("<i8"), part_of.astype("S10")):
        digest.update(np.ascontiguousarray(array).data)
    everything = Images(torch.from_numpy(pixels), torch.from_numpy(y_codes), torch.from_numpy(s_codes))
    train, validation, test = (everything.take(torch.from_numpy(part_of == part)) for part in PARTS)
    return Benchmark(train, validation, test, len(classes), levels.tolist(), digest.hexdigest()[:16])


def alternate(position: int) -> str:
    """Every other position trains. The rest take turns to test and to validate."""
    return (TRAIN, TEST, TRAIN, VALIDATION)[position % 4]


def split_within(groups: Sequence[object]) -> list[str]:
    """A fixed random 60/20/20 split inside each group. A group's first image always trains."""
    seen: dict[object, int] = {}
    parts = [TRAIN] * len(groups)
    for row in np.random.default_rng(0).permutation(len(groups)):
        position = seen[groups[row]] = seen.get(groups[row], -1) + 1
        parts[row] = (TRAIN, TEST, TRAIN, VALIDATION, TRAIN)[position % 5]
    return parts
