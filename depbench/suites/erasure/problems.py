"""A task as a cell meets it: rows to train, validate and test on, what an output costs, and how much of s it shows.

On a synthetic task the cost is the error over the least that independence allows. On a real task, whose embeddings
come from a plain classifier, it is the accuracy that is given up. What is left of s is the advantage of fresh probes:
their balanced accuracy above chance, on rows that training never saw.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from depbench.core.randomness import Random
from depbench.downstream.data import digits, tabular
from depbench.downstream.data.digits import rotate
from depbench.downstream.data.images import Images
from depbench.downstream.fairness.splits import Part, make_split
from depbench.downstream.training import descend, seeded
from depbench.estimators.probes import driver
from depbench.suites.erasure.methods import HIDDEN, Levels, bands, squared_error
from depbench.tasks.erasure import ErasureTask, FairClassification, Rows

Costs = Mapping[str, float]


class EvaluationRows(NamedTuple):
    """Rows as they come, for the costs; and rows whose labels of s are equally likely, for the probes."""

    natural: Rows
    balanced: Rows


@dataclass(frozen=True)
class Problem(ABC):
    """``validation`` chooses the weight. ``test`` scores that choice, and nothing else sees it."""

    levels: Levels
    train: Rows
    validation: EvaluationRows
    test: EvaluationRows

    @abstractmethod
    def costs(self, output: Tensor, rows: Rows) -> Costs:
        """What an output (n, columns) has lost."""

    @abstractmethod
    def price(self, costs: Costs) -> float:
        """The one cost that a cell's allowance limits."""


@dataclass(frozen=True)
class Transport(Problem):
    """Stay near x. The price is ``error_ratio``, the squared error over the least that independence allows."""

    task: ErasureTask

    def costs(self, output: Tensor, rows: Rows) -> Costs:
        error = float(squared_error(output, rows.x))
        return {"error": error, "error_ratio": error / self.task.optimum()}

    def price(self, costs: Costs) -> float:
        return costs["error_ratio"]


@dataclass(frozen=True)
class Classification(Transport):
    """Predict y. Errors and gaps are taken under the true P(y, s | x), so the labels add no noise to them."""

    task: FairClassification

    def costs(self, output: Tensor, rows: Rows) -> Costs:
        answers = output[:, 0].cpu() > 0.5
        shares = torch.full(answers.shape, 1 / len(answers), dtype=torch.float64)
        error, gap = self.task.stakes(rows.x.cpu()).error_and_gap(answers, shares)
        regret = error - self.task.least_error(abs(gap))
        return {"error": error, "error_ratio": error / self.task.optimum(), "gap": abs(gap), "regret": regret}


@dataclass(frozen=True)
class RealEmbeddings(Problem):
    """Stay near x, where no optimum is known. The price is ``label_loss``, the accuracy on y that is given up."""

    checksum: str

    def costs(self, output: Tensor, rows: Rows) -> Costs:
        assert rows.y is not None
        error = float(squared_error(output, rows.x))
        accuracy = label_accuracy(output, rows.y)
        return {
            "error": error,
            "error_share": error / float(rows.x.var(0).sum()),
            "label_accuracy": accuracy,
            "label_loss": label_accuracy(rows.x, rows.y) - accuracy,
        }

    def price(self, costs: Costs) -> float:
        return costs["label_loss"]


def drawn_problem(task: ErasureTask, train_rows: int, probe_rows: int, seed: int) -> Problem:
    """Independent samples of a synthetic task. The search gets half as many rows to probe as the test."""
    random = Random(seed)

    def evaluation_rows(rows: int) -> EvaluationRows:
        return EvaluationRows(task.draw(2 * probe_rows, random), task.draw(rows, random, balanced=True))

    parts = (task.levels, task.draw(train_rows, random), evaluation_rows(probe_rows // 2), evaluation_rows(probe_rows))
    if isinstance(task, FairClassification):
        return Classification(*parts, task)
    return Transport(*parts, task)


# Probes

# Names in ``driver.PROBES``.
LINEAR = ("linear",)
QUICK = ("quadratic", "network")
FULL = (*LINEAR, *QUICK, "neighbours", "trees", "trees, whitened")


def advantages(embedding: Tensor, rows: Rows, probes: Sequence[str], seed: int) -> dict[str, float]:
    """Each probe's balanced accuracy above chance. The labels of s must be equally likely, at each level of z.

    A continuous s is predicted as its quartile and as its half, and the better of the two counts.
    """
    is_continuous = rows.s.is_floating_point()
    labels = (bands(rows.s, 4) if is_continuous else rows.s).cpu().numpy()
    found = {}
    for name, log_probs in _predictions(embedding, labels, rows.z, probes, seed).items():
        tested = labels[-len(log_probs) :]
        found[name] = driver.advantage(log_probs, tested)
        if is_continuous:
            halves = np.logaddexp(log_probs[:, 0::2], log_probs[:, 1::2])
            found[name] = max(found[name], driver.advantage(halves, tested // 2))
    return found


def label_accuracy(embedding: Tensor, y: Tensor) -> float:
    """Of a fresh linear classifier."""
    labels = y.cpu().numpy()
    log_probs = _predictions(embedding, labels, None, LINEAR, seed=0)["linear"]
    return driver.accuracy(log_probs, labels[-len(log_probs) :])


def _predictions(
    embedding: Tensor, labels: np.ndarray, z: Tensor | None, probes: Sequence[str], seed: int
) -> dict[str, np.ndarray]:
    """Each probe's log-probabilities for the last 45% of the rows. The first 45% train it, and 10% validate."""
    training = round(0.45 * len(labels))
    split = driver.Split(*np.split(np.arange(len(labels)), [training, training + round(0.1 * len(labels))]))
    given = None if z is None else torch.nn.functional.one_hot(z)[:, 1:].cpu().numpy()
    chosen = {name: driver.PROBES[name] for name in probes}
    found = driver.fit_probes(embedding.cpu().numpy(), labels, split, chosen, given, seed)
    return {name: predictions.test for name, predictions in found.items()}


# The real tasks

EMBEDDING_COLUMNS = 16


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
    split = make_split(data, name, number, validation_share=0.3)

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
def real_problem(name: str, number: int) -> RealEmbeddings:
    """The hidden layer's values before its ReLU, centred, and scaled to a mean variance of 1."""
    with seeded(number, "cpu"):
        parts = REAL_TASKS[name](number)
        encoder = _trained_encoder(parts.train)
        with torch.no_grad():
            reference = encoder(parts.train.x)
            centre = reference.mean(0)
            scale = reference.var(0).mean().sqrt()
            train, validation, test = (rows._replace(x=(encoder(rows.x) - centre) / scale) for rows in parts[:3])
        return RealEmbeddings(
            {"s": _count(train.s)}, train, _evaluation_rows(validation), _evaluation_rows(test), parts.checksum
        )


def _trained_encoder(train: Rows, epochs: int = 5, batch: int = 128, rate: float = 2e-3) -> nn.Module:
    assert train.y is not None
    encoder = nn.Sequential(nn.Linear(train.x.shape[1], HIDDEN[0]), nn.ReLU(), nn.Linear(HIDDEN[0], EMBEDDING_COLUMNS))
    classifier = nn.Sequential(encoder, nn.ReLU(), nn.Linear(EMBEDDING_COLUMNS, _count(train.y)))
    optimizer = torch.optim.Adam(classifier.parameters(), rate, fused=True)
    for _ in range(epochs):
        for chosen in torch.randperm(len(train.x)).split(batch):
            descend(optimizer, nn.functional.cross_entropy(classifier(train.x[chosen]), train.y[chosen]))
    return encoder


def _evaluation_rows(rows: Rows) -> EvaluationRows:
    """In a random order. For the probes, every group is cut down to the size of the smallest."""
    rows = rows.take(torch.randperm(len(rows.x)))
    fewest = int(rows.s.bincount().min())
    kept = torch.cat([(rows.s == label).nonzero()[:fewest, 0] for label in range(_count(rows.s))])
    return EvaluationRows(rows, rows.take(kept[torch.randperm(len(kept))]))


def _count(labels: Tensor) -> int:
    return int(labels.max()) + 1
