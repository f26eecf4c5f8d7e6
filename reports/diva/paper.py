"""DIVA's tasks and arms as the CHI2 paper has them, with its Table 2. Those figures are the paper's."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from depbench.reports.frames import known_first

CLASSIFIER = "classifier"  # The arm without DIVA's other codes.
PRINTED = "chi2-eq11"  # The arm with Eq. 11 as the paper prints it.
LARGEST_WEIGHT = 1.0  # That the paper tries.
SEEDS = 10

_DIGIT_SCORES = {"accuracy": "Accuracy", "auc": "ROC AUC", "accuracy_fresh": "Accuracy, fresh digits"}
_DIGIT_NOTE = "Scores are on the training digits at 75°, as published. Fresh digits were never seen at any angle."
_METRIC_NAMES = {"accuracy": "accuracy", "auc": "ROC AUC"}


@dataclass(frozen=True)
class Task:
    """How a task is reported.

    Attributes:
        scores: The metrics on the unseen domain, with their titles. The task is judged by the first.
        note: On those. ``{majority}`` stands for the share of the commonest class.
        published: The paper's mean and standard error, by λ.
    """

    name: str
    title: str
    scores: Mapping[str, str]
    note: str
    published: Mapping[float, tuple[float, float]] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return next(iter(self.scores))

    @property
    def metric_name(self) -> str:
        return _METRIC_NAMES[self.metric]

    @property
    def papers_gain(self) -> float:
        if not self.published:
            return math.nan
        return self.published[LARGEST_WEIGHT][0] - self.published[0.0][0]


_TASKS = (
    # The paper says AUC for both its rows, but this one can only be accuracy.
    Task(
        "rotated-mnist",
        "rotated MNIST",
        _DIGIT_SCORES,
        _DIGIT_NOTE,
        {0.0: (0.769, 0.012), 0.1: (0.771, 0.008), 1.0: (0.784, 0.007)},
    ),
    Task(
        "malaria",
        "malaria cells",
        {"auc": "ROC AUC", "accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"},
        "Guessing “parasitised” has accuracy {majority}.",
        {0.0: (0.703, 0.025), 0.1: (0.717, 0.029), 1.0: (0.755, 0.025)},
    ),
    Task("rotated-digits", "scikit-learn's digits, rotated (a stand-in for rotated MNIST)", _DIGIT_SCORES, _DIGIT_NOTE),
)
_BY_NAME = {task.name: task for task in _TASKS}


def task_named(name: str) -> Task:
    """A task that is not listed here is judged by its accuracy."""
    scores = {"accuracy": "Accuracy", "auc": "ROC AUC", "balanced_accuracy": "Balanced accuracy"}
    return _BY_NAME.get(name, Task(name, name, scores, "Guessing the commonest class has accuracy {majority}."))


def task_order(names: Collection[str]) -> list[str]:
    return known_first(names, _BY_NAME)
