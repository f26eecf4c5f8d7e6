"""Domain generalisation tasks: labelled domains, one unlabelled domain, and one that training never sees."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from depbench.core.errors import InputError
from depbench.downstream.data.catalog import checksum
from depbench.downstream.data.collections import Copy, read_images
from depbench.downstream.data.digits import load_mnist, load_small_digits
from depbench.downstream.data.images import Images, joined

ANGLES = (0, 15, 30, 45, 60)  # The last is unlabelled.
TEST_ANGLE = 75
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

_DIGITS = 10
_MNIST_PER_DIGIT = 100  # As published.
# Of scikit-learn's 1,797 digits, 1,000 are drawn from, and the rest are fresh.
_SMALL_POOL_ROWS = 1000
_SMALL_PER_DIGIT = 30
_MAX_AUDIT_ROWS = 6000  # Leaves 1,000 each to validate and test a probe on.
_UNLABELLED_PATIENT = len(PATIENTS) - 2
_TEST_PATIENT = len(PATIENTS) - 1
_CELL_KINDS = ("uninfected", "parasitised")
_CELL_PRIOR = (0.12, 0.88)  # As published.
_MIN_CELLS = 5  # Of each kind and patient. With fewer, a part of the split could lack a class, and so an AUC.
_SHRUNK_AT_ONCE = 512  # Bounds the memory that the cells take as floats.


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
    # Pixels are numbered from 1, because Pillow fills the corners with 0. A black pixel is then put at that place.
    numbers = np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)
    turned_numbers = Image.fromarray(numbers).rotate(angle, Image.Resampling.NEAREST)
    sources = torch.from_numpy(np.array(turned_numbers)).long().flatten()
    after_black = nn.functional.pad(pixels.flatten(2), (1, 0))
    return after_black[:, :, sources].view_as(pixels)


def rotated_mnist(seed: int) -> Domains:
    """The same 1,000 digits make every domain, as published. The official test set supplies fresh ones."""
    pool, fresh = load_mnist()
    return _rotated(pool, fresh, _MNIST_PER_DIGIT, seed, checksum("mnist"))


def rotated_digits(seed: int) -> Domains:
    """The same task on scikit-learn's digits, which need no download."""
    digits = load_small_digits()
    pool = digits.take(slice(_SMALL_POOL_ROWS))
    fresh = digits.take(slice(_SMALL_POOL_ROWS, None))
    return _rotated(pool, fresh, _SMALL_PER_DIGIT, seed, "scikit-learn")


def _rotated(pool: Images, fresh: Images, per_digit: int, seed: int, source: str) -> Domains:
    rng = np.random.default_rng(seed)
    labels = pool.y.numpy()
    rows = [rng.choice(np.flatnonzero(labels == digit), per_digit, replace=False) for digit in range(_DIGITS)]
    digits = pool.take(torch.from_numpy(np.concatenate(rows)))
    return Domains(
        labelled=joined([_at_angle(digits, angle) for angle in ANGLES[:-1]]),
        unlabelled=_at_angle(digits, ANGLES[-1]),
        validation=None,
        test=_at_angle(digits, TEST_ANGLE),
        audit=_audit_digits(fresh, rng),
        names=[f"{angle}°" for angle in ANGLES],
        prior=[1 / _DIGITS] * _DIGITS,
        checksum=source,
        other_tests={"fresh": _at_angle(fresh, TEST_ANGLE)},
    )


def _at_angle(images: Images, angle: int) -> Images:
    domain = torch.full_like(images.y, ANGLES.index(angle)) if angle in ANGLES else None
    return Images(turn(images.pixels, angle), images.y, domain)


def _audit_digits(fresh: Images, rng: np.random.Generator) -> tuple[Images, Images, Images]:
    """Each fresh digit is seen at one angle, so no probe can recognise a digit that it trained on."""
    rows = torch.from_numpy(rng.permutation(len(fresh))[:_MAX_AUDIT_ROWS])
    shares = rows.tensor_split(len(ANGLES))
    mixed = joined([_at_angle(fresh.take(share), angle) for share, angle in zip(shares, ANGLES, strict=True)])
    order = torch.from_numpy(rng.permutation(len(mixed)))
    sixth = len(mixed) // 6
    validation, test, train = order.tensor_split([sixth, 2 * sixth])
    return mixed.take(train), mixed.take(validation), mixed.take(test)


def load_cells() -> tuple[Images, str]:
    """The ten patients' cells at 64 × 64, with ``s`` the index in ``PATIENTS``, and their checksum."""
    source = MALARIA.find("malaria")
    pixels, names = read_images(source, re.compile(MALARIA.pattern), MALARIA.size, colour=True, bilinear=True)
    y = np.array([name["y"] == "Parasitized" for name in names], dtype="<i8")
    patients = np.array([PATIENTS.index(name["patient"]) for name in names], dtype="<i8")
    _check_cell_counts(y, patients, str(source))
    digest = hashlib.sha256(np.ascontiguousarray(pixels).tobytes() + y.tobytes() + patients.tobytes()).hexdigest()
    return Images(torch.from_numpy(pixels), torch.from_numpy(y), torch.from_numpy(patients)), digest[:16]


def _check_cell_counts(y: np.ndarray, patients: np.ndarray, source: str) -> None:
    for index, patient in enumerate(PATIENTS):
        counts = np.bincount(y[patients == index], minlength=len(_CELL_KINDS))
        for kind, count in zip(_CELL_KINDS, counts, strict=True):
            if count < _MIN_CELLS:
                raise InputError(
                    f"{source} has {count} {kind} cells of the patient {patient}; it needs at least {_MIN_CELLS}."
                )


@lru_cache(maxsize=1)
def _cells_of_copy(copy: str | None) -> tuple[Images, str]:
    """A cluster's worker outlives a run, so what it keeps is keyed by the copy."""
    MALARIA.check_unchanged("malaria", copy)
    return load_cells()


def malaria(seed: int, side: int = 64, copy: str | None = None) -> Domains:
    """The labelled patients' cells are split 80/20 at random.

    Args:
        side: Below 64, pixels are averaged down.
        copy: The signature that the files must have. By default, whichever they have now.
    """
    cells, digest = _cells_of_copy(copy or MALARIA.signature())
    cells = _shrunk(cells, side)
    patients = cells.known_s
    known = cells.take(patients < _UNLABELLED_PATIENT)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(known)))
    held_out = len(known) // 5
    train = known.take(order[held_out:])
    validation = known.take(order[:held_out])
    test = cells.take(patients == _TEST_PATIENT)
    return Domains(
        labelled=train,
        unlabelled=cells.take(patients == _UNLABELLED_PATIENT),
        validation=validation,
        test=Images(test.pixels, test.y, None),
        audit=(train, validation.take(slice(held_out // 2)), validation.take(slice(held_out // 2, None))),
        names=PATIENTS[:_TEST_PATIENT],
        prior=_CELL_PRIOR,
        checksum=digest,
        turns=True,
    )


def _shrunk(cells: Images, side: int) -> Images:
    if side == cells.pixels.shape[-1]:
        return cells
    parts = cells.pixels.split(_SHRUNK_AT_ONCE)
    averaged = [nn.functional.adaptive_avg_pool2d(part.float(), side).round().byte() for part in parts]
    return Images(torch.cat(averaged), cells.y, cells.s)
