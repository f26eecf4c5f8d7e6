"""Domain generalisation tasks: labelled domains, one unlabelled domain, and one that training never sees."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from depbench.core.errors import InputError
from depbench.downstream.data.archives import read_images
from depbench.downstream.data.collections import Copy
from depbench.downstream.data.digits import load_mnist, load_small_digits
from depbench.downstream.data.files import checksum
from depbench.downstream.data.images import Images

ANGLES, TEST_ANGLE = (0, 15, 30, 45, 60), 75  # The last of ANGLES is unlabelled.
# Those with at least 400 cells: eight labelled, then the unlabelled one, then the test patient.
PATIENTS = (
    *("C132P93", "C137P98", "C180P141", "C182P143", "C184P145", "C39P4", "C68P29", "C99P60"),
    *("C59P20", "C116P77"),
)
MALARIA = Copy(
    "malaria",
    rf"(?P<y>Parasitized|Uninfected)/(?P<patient>{'|'.join(PATIENTS)})(\D[^/]*)\.png$",
    "cell_images/Parasitized/C116P77ThinF_IMG_20150930_171219_cell_100.png",
    "https://data.lhncbc.nlm.nih.gov/public/Malaria/cell_images.zip",
    (64, 64),
)


@dataclass(frozen=True)
class Domains:
    """In each part, ``s`` is the domain. The unlabelled domain has the last index, which is its alone.

    Attributes:
        unlabelled: Its ``y`` is for scoring, and training never reads it.
        validation: Labelled images that choose the checkpoint. Without them, the training images do.
        audit: The training, validation and test images of the probes. The last two took no part in the loss.
        prior: p(y).
        turns: Whether training draws are flipped and turned by quarters at random.
        other_tests: Further test sets of the unseen domain, by name.
    """

    labelled: Images
    unlabelled: Images
    validation: Images | None
    test: Images
    audit: tuple[Images, Images, Images]
    names: Sequence[str]
    prior: Sequence[float]
    checksum: str
    turns: bool = False
    other_tests: Mapping[str, Images] = field(default_factory=dict)


def turn(pixels: Tensor, angle: float) -> Tensor:
    """Anticlockwise about the centre, by nearest neighbour, with black corners. Pillow says which pixel goes where."""
    height, width = pixels.shape[2:]
    numbers = Image.fromarray(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
    sources = torch.from_numpy(np.array(numbers.rotate(angle, Image.Resampling.NEAREST))).long().flatten()
    return nn.functional.pad(pixels.flatten(2), (1, 0))[:, :, sources].view_as(pixels)


def rotated_mnist(seed: int) -> Domains:
    """The same 1,000 digits make every domain, as published. The official test set supplies fresh ones."""
    return _rotated(*load_mnist(), 100, seed, checksum("mnist"))


def rotated_digits(seed: int) -> Domains:
    """The same task on scikit-learn's digits, which need no download."""
    digits = load_small_digits()
    return _rotated(digits.take(slice(1000)), digits.take(slice(1000, None)), 30, seed, "scikit-learn")


def _rotated(pool: Images, fresh: Images, per_class: int, seed: int, source: str) -> Domains:
    rng = np.random.default_rng(seed)
    rows = [rng.choice(np.flatnonzero(pool.y.numpy() == digit), per_class, replace=False) for digit in range(10)]
    digits = pool.take(torch.from_numpy(np.concatenate(rows)))

    def at(images: Images, angle: int) -> Images:
        domain = torch.full_like(images.y, ANGLES.index(angle)) if angle in ANGLES else None
        return Images(turn(images.pixels, angle), images.y, domain)

    # Each fresh digit is seen at one angle, so no probe can recognise a digit that it trained on.
    shares = torch.from_numpy(rng.permutation(len(fresh))[:6000]).tensor_split(len(ANGLES))
    mixed = _joined([at(fresh.take(share), angle) for share, angle in zip(shares, ANGLES, strict=True)])
    order, sixth = torch.from_numpy(rng.permutation(len(mixed))), len(mixed) // 6
    audit = mixed.take(order[2 * sixth :]), mixed.take(order[:sixth]), mixed.take(order[sixth : 2 * sixth])
    labelled, names = _joined([at(digits, angle) for angle in ANGLES[:-1]]), [f"{angle}°" for angle in ANGLES]
    others = {"fresh": at(fresh, TEST_ANGLE)}
    return Domains(
        labelled, at(digits, ANGLES[-1]), None, at(digits, TEST_ANGLE), audit, names, [0.1] * 10, source, False, others
    )


def _joined(parts: Sequence[Images]) -> Images:
    domains = [part.s for part in parts if part.s is not None]
    return Images(torch.cat([p.pixels for p in parts]), torch.cat([p.y for p in parts]), torch.cat(domains))


@cache
def load_cells() -> tuple[Images, str]:
    """The ten patients' cells at 64 × 64, with ``s`` the index in ``PATIENTS``, and their checksum."""
    source = MALARIA.find("malaria")
    pixels, names = read_images(source, re.compile(MALARIA.pattern), MALARIA.size, colour=True, bilinear=True)
    y = np.array([name["y"] == "Parasitized" for name in names], dtype="<i8")
    patients = np.array([PATIENTS.index(name["patient"]) for name in names], dtype="<i8")
    for index, patient in enumerate(PATIENTS):
        for label, kind in enumerate(("uninfected", "parasitised")):
            if (count := int(((patients == index) & (y == label)).sum())) < 5:
                raise InputError(f"{source} has {count} {kind} cells of the patient {patient}; it needs at least 5.")
    digest = hashlib.sha256(np.ascontiguousarray(pixels).tobytes() + y.tobytes() + patients.tobytes()).hexdigest()
    return Images(*map(torch.from_numpy, (pixels, y, patients))), digest[:16]


def malaria(seed: int, side: int = 64) -> Domains:
    """The labelled patients' cells are split 80/20 at random. ``side`` below 64 averages pixels down."""
    cells, digest = load_cells()
    if side != cells.pixels.shape[-1]:
        parts = [
            nn.functional.adaptive_avg_pool2d(part.float(), side).round().byte() for part in cells.pixels.split(512)
        ]
        cells = Images(torch.cat(parts), cells.y, cells.s)
    assert cells.s is not None
    unlabelled, test = (cells.take(cells.s == len(PATIENTS) - place) for place in (2, 1))
    known = cells.take(cells.s < len(PATIENTS) - 2)
    order, held = torch.from_numpy(np.random.default_rng(seed).permutation(len(known))), len(known) // 5
    train, validation = known.take(order[held:]), known.take(order[:held])
    audit = train, validation.take(slice(held // 2)), validation.take(slice(held // 2, None))
    test = Images(test.pixels, test.y, None)
    return Domains(train, unlabelled, validation, test, audit, PATIENTS[:-1], (0.12, 0.88), digest, turns=True)
