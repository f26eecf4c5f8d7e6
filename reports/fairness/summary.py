"""Settings and comparisons of the fairness runs. Every choice here looks at validation rows only."""

import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, mean_interval

BASELINES = ("svm", "fairlearn")
TASKS = ("adult", "compas", "german", "drug", "crime")
CRITERIA = {"odds": "equalised odds", "opportunity": "equal opportunity", "parity": "demographic parity"}
# How much validation accuracy a tuned penalty may give up against the unpenalised network.
ACCURACY_SLACK = 0.005

_SCORES = ["accuracy", "balanced_accuracy", "deo", "parity_gap", "odds_gap", "r2", "audit_chi2", "audit_reliable"]
_SCORES += ["validation_accuracy", "validation_deo", "deo_floor", "true_positives_0", "true_positives_1"]
_OTHERS = ["lambda", "batch", "rounds", "bound", "seconds_per_step", "majority_rate", "rule_applied", "deo_undefined"]
_OTHERS += ["stale_batches", "incomplete_batches"]


def fairness_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """One row a fold. A baseline has no rounds, so its ``_last`` metrics are its only ones."""
    if "criterion" not in cells:
        return pd.DataFrame()
    runs = with_columns(cells[cells["criterion"].notna()], [*_SCORES, *(f"{n}_last" for n in _SCORES), *_OTHERS])
    baseline = runs["method"].isin(BASELINES)
    runs = runs.assign(**{f"{name}_last": runs[f"{name}_last"].mask(baseline, runs[name]) for name in _SCORES})
    return runs.assign(setting=[_setting(*row) for row in runs[["method", "lambda", "batch", "bound"]].values])


def _setting(method: str, weight: float, batch: float, bound: float) -> str:
    if method in BASELINES:
        return f"bound {bound:g}" if method == "fairlearn" else "searched"
    return f"batch {batch:g}" if method == "none" else f"λ={weight:g}, batch {batch:g}"


def tasks_of(runs: pd.DataFrame) -> list[str]:
    return sorted(runs["task"].unique(), key=lambda task: (*TASKS, task).index(task))


def axes_of(task: str, criterion: str) -> tuple[str, str]:
    """The metrics that stand for accuracy and for unfairness."""
    if task == "crime":
        return "r2", "parity_gap" if criterion == "parity" else "odds_gap"
    return "accuracy", "parity_gap" if criterion == "parity" else "deo"


def mean_of(runs: pd.DataFrame, values: pd.Series) -> Mean:
    """With the allowance for overlapping folds, except on a fixed test set."""
    return mean_interval(values, 0.0 if runs["task"].iloc[0] in ("adult", "generated") else 1 / 9)


def lowest_validation_deo(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """The folds of the one setting with the lowest mean of ``column``."""
    means = runs.groupby("setting")[column].mean().fillna(float("inf"))
    return runs[runs["setting"] == means.idxmin()]


def paper_protocol(runs: pd.DataFrame, task: str, label: str) -> pd.DataFrame:
    """Equalised odds at λ = 1, with the batch size that has the lowest mean validation DEO."""
    own = runs[(runs["task"] == task) & (runs["label"] == label) & (runs["criterion"] == "odds")]
    own = own[(own["lambda"] == 1) | own["method"].isin(("none", *BASELINES))]
    return lowest_validation_deo(own, "validation_deo") if len(own) else own


def tuned(runs: pd.DataFrame, task: str, label: str, criterion: str) -> pd.DataFrame:
    """At the last round: the lowest mean validation DEO among settings that keep validation accuracy."""
    part = runs[(runs["task"] == task) & (runs["criterion"] == criterion)]
    accuracy = part.groupby(["label", "setting"])["validation_accuracy_last"].transform("mean")
    own = part[(part["label"] == label) & (accuracy >= accuracy[part["method"] == "none"].max() - ACCURACY_SLACK)]
    return lowest_validation_deo(own, "validation_deo_last") if len(own) else own


def main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task and criterion: the baselines, and the batch size at which most values of λ were run."""
    counts = runs.groupby("batch")["lambda"].nunique()
    return runs[runs["batch"].isna() | (runs["batch"] == (counts.idxmax() if len(counts) else None))]


def paired(runs: pd.DataFrame, own: pd.DataFrame, metric: str) -> Mean:
    """One setting's metric less that of the unpenalised network on the same folds, weights and batches."""
    same = (runs[["task", "criterion", "batch"]] == own[["task", "criterion", "batch"]].iloc[0]).all(axis=1)
    plain = runs[same & (runs["method"] == "none")]
    return mean_of(own, own.set_index("seed")[metric] - plain.set_index("seed")[metric])


def pooled_deo(own: pd.DataFrame, suffix: str = "") -> float:
    """DEO from the counts of all folds together, in which no fold is undefined."""
    hits = [own[f"true_positives_{group}{suffix}"].sum() for group in (0, 1)]
    totals = [own[f"positives_{group}"].sum() for group in (0, 1)]
    return abs(hits[0] / totals[0] - hits[1] / totals[1]) if all(totals) else float("nan")
