"""What a probe may learn from, and what it is asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Lesson:
    """The rows that a probe sees. The labels of the rows that it is scored on are not among them.

    Attributes:
        train: (n, d) features to fit on. Every class occurs in their ``train_labels``.
        asked: (m, d) features to predict. The first ``len(choosing_labels)`` are the choosing rows, on which a probe
            may stop its training or pick a setting.
    """

    train: np.ndarray
    train_labels: np.ndarray
    asked: np.ndarray
    choosing_labels: np.ndarray
    classes: int
    seed: int

    @property
    def width(self) -> int:
        return self.train.shape[1]

    @property
    def choosing(self) -> np.ndarray:
        return self.asked[: len(self.choosing_labels)]

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the training rows."""
        return np.bincount(self.train_labels, minlength=self.classes) / len(self.train_labels)

    def score(self, log_probs: np.ndarray) -> float:
        """The mean log-likelihood of the choosing rows, which are the first rows of ``log_probs``."""
        rows = np.arange(len(self.choosing_labels))
        return float(log_probs[rows, self.choosing_labels].mean())

    def on_columns(self, columns: np.ndarray) -> "Lesson":
        return replace(self, train=self.train[:, columns], asked=self.asked[:, columns])


# It returns the log-probabilities of the classes on the asked rows: (m, classes).
Probe = Callable[[Lesson], np.ndarray]
