"""The arms of the DIVA runs, and their paired comparisons with λ = 0."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, mean_interval
from depbench.reports.style import in_order

TITLES = {
    "rotated-mnist": "rotated MNIST",
    "malaria": "malaria cells",
    "rotated-digits": "scikit-learn's digits, rotated (a stand-in for rotated MNIST)",
}
# CHI2 Table 2, as (mean, standard error) by λ. It says AUC for both rows, but the first can only be accuracy.
PAPER = {
    "rotated-mnist": {0.0: (0.769, 0.012), 0.1: (0.771, 0.008), 1.0: (0.784, 0.007)},
    "malaria": {0.0: (0.703, 0.025), 0.1: (0.717, 0.029), 1.0: (0.755, 0.025)},
}
INERT, HELPS, HURTS, UNCLEAR, TOO_FEW = "inert", "helps", "hurts", "no effect shown", "too few seeds"


@dataclass(frozen=True)
class Arm:
    """One method at one λ on one task. ``runs`` and ``plain``, which is λ = 0, are indexed by seed."""

    task: str
    method: str
    weight: float
    runs: pd.DataFrame
    plain: pd.DataFrame

    @property
    def name(self) -> str:
        if self.method == "none":
            return "DIVA, λ = 0"
        weight = f"{self.weight:g}" if self.weight < 1000 else f"{self.weight:.0e}".replace("e+0", "e").replace("+", "")
        return self.method if self.method == "classifier" else f"{self.method}, λ = {weight}"

    @property
    def is_inert(self) -> bool:
        return bool(self.runs["inert"].iloc[0] == 1)

    @property
    def acts(self) -> bool:
        return self.weight > 0 and not self.is_inert

    def change(self, metric: str) -> Mean:
        return mean_interval(self.runs[metric] - self.plain[metric])

    def share(self, metric: str) -> float:
        """Its mean over that of λ = 0, on the seeds that both have."""
        seeds = self.runs.index.intersection(self.plain.index)
        base = self.plain.loc[seeds, metric].mean()
        return float(self.runs.loc[seeds, metric].mean() / base) if base > 0 else math.nan

    def verdict(self) -> str:
        change = self.change(headline_metric(self.task))
        if self.is_inert:
            return INERT
        if math.isnan(change.low):
            return TOO_FEW
        return HELPS if change.low > 0 else HURTS if change.high < 0 else UNCLEAR


def headline_metric(task: str) -> str:
    return "auc" if task == "malaria" else "accuracy"


def metric_name(task: str) -> str:
    return "ROC AUC" if task == "malaria" else "accuracy"


def papers_gain(task: str) -> float:
    return PAPER[task][1.0][0] - PAPER[task][0.0][0] if task in PAPER else math.nan


def arms_by_task(cells: pd.DataFrame) -> Iterator[list[Arm]]:
    """The classifier and λ = 0 come first."""
    if "chosen_epoch" not in cells:
        return
    optional = ["inert", "gradient_ratio", "largest_gradient_ratio", "dcor", "dcor_mean_code"]
    runs = with_columns(cells[cells["chosen_epoch"].notna()], optional).set_index("seed").sort_index()
    for task in (task for task in TITLES if task in set(runs["task"])):
        own = runs[runs["task"] == task]
        methods = dict.fromkeys(["classifier", "none", "chi2-eq11", *in_order(list(own["method"]))])
        yield [
            Arm(task, method, float(weight), part, own[own["method"] == "none"])
            for method in methods
            for weight, part in own[own["method"] == method].groupby("lambda")
        ]
