"""Images with a label y and a nuisance s, split for an invariance benchmark."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from depbench.core.errors import InputError

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
PARTS = (TRAIN, VALIDATION, TEST)

_MIN_IMAGES = 8  # In each part. Batch norm, echo noise and the audit all need several rows.
_ALTERNATING = (TRAIN, TEST, TRAIN, VALIDATION)
_THREE_IN_FIVE = (TRAIN, TEST, TRAIN, VALIDATION, TRAIN)


@dataclass(frozen=True)
class Images:
    """``pixels``: uint8 of shape (n, channels, height, width). ``s`` is None where no known level applies.

    ``features`` (n, width) are the output of frozen layers. If there are any, an encoder reads them for the pixels.
    """

    pixels: Tensor
    y: Tensor
    s: Tensor | None
    features: Tensor | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def known_s(self) -> Tensor:
        """``s``, of images that are sure to have one."""
        assert self.s is not None
        return self.s

    def take(self, rows: Tensor | slice) -> "Images":
        if isinstance(rows, Tensor) and rows.dtype == torch.long:  # Several times faster than indexing.
            return self._mapped(lambda part: part.index_select(0, rows.to(part.device)))
        return self._mapped(lambda part: part[rows])

    def to(self, device: str) -> "Images":
        return self._mapped(lambda part: part.to(device))

    def inputs(self) -> Tensor:
        """What an encoder reads."""
        return as_input(self.pixels) if self.features is None else self.features.float()

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Images":
        return replace(self, **{name: change(part) for name, part in vars(self).items() if part is not None})


def joined(parts: Sequence[Images]) -> Images:
    """Of images that all have an ``s``."""
    pixels = torch.cat([part.pixels for part in parts])
    y = torch.cat([part.y for part in parts])
    s = torch.cat([part.known_s for part in parts])
    return Images(pixels, y, s)


def as_input(pixels: Tensor) -> Tensor:
    """Bytes as numbers in [0, 1], laid out as convolutions like them."""
    return torch.empty_like(pixels, dtype=torch.float32, memory_format=torch.channels_last).copy_(pixels).div_(255)


@dataclass(frozen=True)
class Benchmark:
    """The three parts of one data set.

    Attributes:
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
    part_of = np.asarray(parts)
    classes, y_codes = _coded(name, "y", y)
    levels, s_codes = _coded(name, "s", s)
    _check_sizes(name, part_of)
    _check_trained_on(name, "y", np.asarray(y), part_of)
    _check_trained_on(name, "s", np.asarray(s), part_of)
    digest = hashlib.sha256()
    for array in (pixels, y_codes.astype("<i8"), s_codes.astype("<i8"), part_of.astype("S10")):
        digest.update(np.ascontiguousarray(array).data)
    everything = Images(torch.from_numpy(pixels), torch.from_numpy(y_codes), torch.from_numpy(s_codes))
    train, validation, test = (everything.take(torch.from_numpy(part_of == part)) for part in PARTS)
    return Benchmark(train, validation, test, len(classes), levels.tolist(), digest.hexdigest()[:16])


def _coded(name: str, variable: str, labels: Sequence[object]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each image's index among them."""
    distinct, codes = np.unique(np.asarray(labels), return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"{name} has only one value of {variable}, {distinct[0].item()!r}. It needs at least two.")
    return distinct, codes


def _check_sizes(name: str, part_of: np.ndarray) -> None:
    for part in PARTS:
        count = int((part_of == part).sum())
        if count < _MIN_IMAGES:
            raise InputError(f"{name} has {count} {part} images, and each part needs at least {_MIN_IMAGES}.")


def _check_trained_on(name: str, variable: str, labels: np.ndarray, part_of: np.ndarray) -> None:
    unseen = np.setdiff1d(labels, labels[part_of == TRAIN])
    if len(unseen):
        raise InputError(f"{name} has no training image with {variable} = {unseen[0].item()!r}.")


def alternate(position: int) -> str:
    """Every other position trains. The rest take turns to test and to validate."""
    return _ALTERNATING[position % len(_ALTERNATING)]


def split_within(groups: Sequence[object]) -> list[str]:
    """A fixed random 60/20/20 split inside each group. A group's first image always trains."""
    seen: Counter[object] = Counter()
    parts = [TRAIN] * len(groups)
    for row in np.random.default_rng(0).permutation(len(groups)):
        group = groups[row]
        parts[row] = _THREE_IN_FIVE[seen[group] % len(_THREE_IN_FIVE)]
        seen[group] += 1
    return parts
