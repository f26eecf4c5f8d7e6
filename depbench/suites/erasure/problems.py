"""A task as a cell meets it: rows to train, to search and to test on, and what an output costs there."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from depbench.core.randomness import Random
from depbench.suites.erasure.networks import Levels, squared_error
from depbench.suites.erasure.probing import label_accuracy
from depbench.tasks.erasure.base import ErasureTask, Rows
from depbench.tasks.erasure.fairness import FairClassification

Costs = Mapping[str, float]


class Exam(NamedTuple):
    """Rows as they come, for the costs; and rows whose labels of s are equally likely, for the probes."""

    natural: Rows
    balanced: Rows


@dataclass(frozen=True)
class Problem(ABC):
    """``validation`` chooses the weight. ``test`` scores that choice, and nothing else sees it."""

    levels: Levels
    train: Rows
    validation: Exam
    test: Exam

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
class RealCodes(Problem):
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

    def exam(rows: int) -> Exam:
        return Exam(task.draw(2 * probe_rows, random), task.draw(rows, random, balanced=True))

    parts = (task.levels, task.draw(train_rows, random), exam(probe_rows // 2), exam(probe_rows))
    if isinstance(task, FairClassification):
        return Classification(*parts, task)
    return Transport(*parts, task)
