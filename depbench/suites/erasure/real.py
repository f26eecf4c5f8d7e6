"""The real tasks: codes from a plain classifier, which knew nothing of s."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from depbench.downstream.data import digits, tabular
from depbench.downstream.data.distortions import rotate
from depbench.downstream.data.images import Images
from depbench.downstream.fairness.splits import Part, make_split
from depbench.downstream.training import seeded
from depbench.suites.erasure.networks import HIDDEN
from depbench.suites.erasure.problems import Exam, RealCodes
from depbench.tasks.erasure.base import Rows

CODE_COLUMNS = 16
_EPOCHS = 5
_BATCH = 128
_LEARNING_RATE = 2e-3
_VALIDATION_SHARE = 0.3


class Parts(NamedTuple):
    """A data set's features, with s and y."""

    train: Rows
    validation: Rows
    test: Rows
    checksum: str


def digit_parts(benchmark: digits.Benchmark) -> Parts:
    """s is the angle. Each training image is turned once."""
    angle = torch.randint(len(benchmark.angles), benchmark.train.y.shape)
    turned = Images(rotate(benchmark.train.pixels, tuple(benchmark.angles), angle), benchmark.train.y, angle)

    def rows(images: Images) -> Rows:
        assert images.s is not None
        return Rows(images.pixels.flatten(1) / 255, images.s, y=images.y)

    return Parts(rows(turned), rows(benchmark.validation), rows(benchmark.test), benchmark.checksum)


def table_parts(name: str, number: int) -> Parts:
    """s is the sensitive attribute, which is not among the features."""
    data = tabular.load(name)
    split = make_split(data, name, number, _VALIDATION_SHARE)

    def rows(part: Part) -> Rows:
        return Rows(torch.tensor(part.features), torch.tensor(part.sensitive), y=torch.tensor(part.target))

    return Parts(rows(split.train), rows(split.validation), rows(split.test), data.checksum)


# From the number of the repeat to the data. The last two need no download.
REAL_TASKS: dict[str, Callable[[int], Parts]] = {
    "mnist-rot": lambda number: digit_parts(digits.mnist_rot(number)),
    "adult": lambda number: table_parts("adult", number),
    "small-digits": lambda number: digit_parts(digits.small_digits(number)),
    "generated": lambda number: table_parts("generated", number),
}


@lru_cache(maxsize=4)
def real_problem(name: str, number: int) -> RealCodes:
    """The hidden layer's values before its ReLU, centred, and scaled to a mean variance of 1."""
    with seeded(number, "cpu"):
        parts = REAL_TASKS[name](number)
        encoder = _trained_encoder(parts.train)
        with torch.no_grad():
            reference = encoder(parts.train.x)
            centre = reference.mean(0)
            scale = reference.var(0).mean().sqrt()
            train, validation, test = (rows._replace(x=(encoder(rows.x) - centre) / scale) for rows in parts[:3])
        return RealCodes({"s": _count(train.s)}, train, _exam(validation), _exam(test), parts.checksum)


def _trained_encoder(train: Rows) -> nn.Module:
    assert train.y is not None
    encoder = nn.Sequential(nn.Linear(train.x.shape[1], HIDDEN[0]), nn.ReLU(), nn.Linear(HIDDEN[0], CODE_COLUMNS))
    classifier = nn.Sequential(encoder, nn.ReLU(), nn.Linear(CODE_COLUMNS, _count(train.y)))
    optimizer = torch.optim.Adam(classifier.parameters(), _LEARNING_RATE, fused=True)
    for _ in range(_EPOCHS):
        for chosen in torch.randperm(len(train.x)).split(_BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(train.x[chosen]), train.y[chosen]).backward()
            optimizer.step()
    return encoder


def _exam(rows: Rows) -> Exam:
    """In a random order. For the probes, every group is cut down to the size of the smallest."""
    rows = rows.take(torch.randperm(len(rows.x)))
    fewest = int(rows.s.bincount().min())
    kept = torch.cat([(rows.s == label).nonzero()[:fewest, 0] for label in range(_count(rows.s))])
    return Exam(rows, rows.take(kept[torch.randperm(len(kept))]))


def _count(labels: Tensor) -> int:
    return int(labels.max()) + 1
