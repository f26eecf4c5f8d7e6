"""The arms of the DIVA runs, and their paired comparisons with λ = 0."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record
from depbench.reports.blocks import setting
from depbench.reports.diva.paper import CLASSIFIER, PRINTED, Task, task_named, task_order
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import in_order

INERT = "inert"
HELPS = "helps"
HURTS = "hurts"
UNCLEAR = "no effect shown"
TOO_FEW = "too few seeds"

_DIVA = Columns(
    params=("lambda", "budget"),
    metrics=(
        *("accuracy", "auc", "balanced_accuracy", "accuracy_fresh", "majority", "unlabelled_accuracy"),
        *("unlabelled_auc", "domain_accuracy", "domain_majority", "dcor", "dcor_mean_code", "leak"),
        *("leak_accuracy", "leak_chance", "validation_accuracy", "validation_merit"),
        *("inert", "gradient_ratio", "largest_gradient_ratio", "seconds_per_step"),
    ),
)


@dataclass(frozen=True)
class Arm:
    """One method at one λ on one task. ``runs`` and ``plain``, which is λ = 0, are indexed by seed."""

    task: Task
    method: str
    weight: float
    runs: pd.DataFrame
    plain: pd.DataFrame

    @property
    def name(self) -> str:
        if self.is_plain:
            return "DIVA, λ = 0"
        if self.weight == 0:
            return self.method
        return f"{self.method}, λ = {setting(self.weight)}"

    @property
    def is_plain(self) -> bool:
        return self.method == NO_PENALTY

    @property
    def is_inert(self) -> bool:
        return bool(self.runs["inert"].iloc[0] == 1)

    @property
    def acts(self) -> bool:
        return self.weight > 0 and not self.is_inert

    @property
    def gain(self) -> Mean:
        """The change in the task's own score."""
        return self.change(self.task.metric)

    def change(self, metric: str) -> Mean:
        return mean_interval(self.runs[metric] - self.plain[metric])

    def share(self, metric: str) -> float:
        """Its mean over that of λ = 0, on the seeds that both have."""
        seeds = self.runs.index.intersection(self.plain.index)
        base = self.plain.loc[seeds, metric].mean()
        return float(self.runs.loc[seeds, metric].mean() / base) if base > 0 else math.nan

    def verdict(self) -> str:
        if self.is_inert:
            return INERT
        if not self.gain.has_interval:
            return TOO_FEW
        if self.gain.low > 0:
            return HELPS
        if self.gain.high < 0:
            return HURTS
        return UNCLEAR


def repeated(arms: Sequence[Arm]) -> list[Arm]:
    """Without the inert arms, and the weights that a penalty's search tried on fewer seeds than its chosen one."""
    most_seeds: dict[str, int] = defaultdict(int)
    for arm in arms:
        most_seeds[arm.method] = max(most_seeds[arm.method], len(arm.runs))
    return [arm for arm in arms if not arm.is_inert and len(arm.runs) == most_seeds[arm.method]]


def diva_runs(records: Sequence[Record]) -> pd.DataFrame:
    return cell_frame(records, "diva", _DIVA)


def arms_by_task(records: Sequence[Record]) -> Iterator[list[Arm]]:
    """The classifier and λ = 0 come first."""
    runs = diva_runs(records).set_index("seed").sort_index()
    for name in task_order(runs["task"]):
        own = matching(runs, task=name)
        plain = matching(own, method=NO_PENALTY)
        arms = []
        for method in known_first(in_order(own["method"]), (CLASSIFIER, NO_PENALTY, PRINTED)):
            for weight, part in matching(own, method=method).groupby("lambda"):
                arms.append(Arm(task_named(name), method, float(weight), part, plain))
        yield arms
