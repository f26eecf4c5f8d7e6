"""The folds of the fairness runs, and comparisons over them. Every choice here looks at validation rows only."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.harness.store import Record
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.statistics import Mean, mean_interval

TASKS = ("adult", "compas", "german", "drug", "crime")
CRITERIA = {"odds": "equalised odds", "opportunity": "equal opportunity", "parity": "demographic parity"}
DEO_CRITERIA = ("odds", "opportunity")  # Those that DEO can judge.
PAPERS_WEIGHT = 1
# How much validation accuracy a tuned penalty may give up against the unpenalised network.
ACCURACY_SLACK = 0.005

_FIXED_TEST_SETS = ("adult", "generated")
_TEST_TO_OTHER_ROWS = 1 / 9  # In ten folds.

# A network has each of these twice: at the round that the stopping rule picks, and at the last.
_OF_A_ROUND = (
    *("accuracy", "balanced_accuracy", "deo", "parity_gap", "odds_gap", "r2", "audit_chi2", "audit_reliable"),
    *("validation_accuracy", "validation_deo", "deo_floor", "true_positives_0", "true_positives_1"),
)
_OF_A_FOLD = (
    *("majority_rate", "deo_undefined", "positives_0", "positives_1", "rule_applied", "seconds_per_step"),
    *("stale_batches", "incomplete_batches", "leak", "leak_pvalue"),
)
_FAIRNESS = Columns(
    params=("criterion", "lambda", "batch", "rounds"),
    options=("bound",),
    metrics=(*_OF_A_ROUND, *(f"{name}_last" for name in _OF_A_ROUND), *_OF_A_FOLD),
)


def fairness_runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a fold. A baseline is no network and has no rounds, so its ``_last`` metrics are its only ones."""
    runs = cell_frame(records, "fairness", _FAIRNESS)
    runs["is_baseline"] = runs["rounds"].isna()
    for name in _OF_A_ROUND:
        runs[f"{name}_last"] = runs[f"{name}_last"].mask(runs["is_baseline"], runs[name])
    settings = zip(runs["lambda"], runs["batch"], runs["bound"], strict=True)
    return runs.assign(setting=[_setting(weight, batch, bound) for weight, batch, bound in settings])


def _setting(weight: float, batch: float, bound: float) -> str:
    if weight > 0:
        return f"λ={weight:g}, batch {batch:g}"
    if weight == 0:
        return f"batch {batch:g}"
    if math.isnan(bound):
        return "searched"
    return f"bound {bound:g}"


def penalised(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["lambda"] > 0]


def by_task(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for task in known_first(runs["task"], TASKS):
        yield task, matching(runs, task=task)


def classifications(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["r2"].isna()]


def axes_of(runs: pd.DataFrame) -> tuple[str, str]:
    """Of one task and criterion: the metrics that stand for accuracy and for unfairness."""
    is_regression = runs["r2"].notna().any()
    score = "r2" if is_regression else "accuracy"
    if runs["criterion"].iloc[0] == "parity":
        return score, "parity_gap"
    return score, "odds_gap" if is_regression else "deo"


def mean_of(runs: pd.DataFrame, values: pd.Series) -> Mean:
    """With the allowance for overlapping folds, except on a fixed test set."""
    is_fixed = runs["task"].iloc[0] in _FIXED_TEST_SETS
    return mean_interval(values, 0.0 if is_fixed else _TEST_TO_OTHER_ROWS)


def _with_lowest(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The folds of the one setting with the lowest mean of the metric."""
    if runs.empty:
        return runs
    means = runs.groupby("setting")[metric].mean().fillna(math.inf)
    return matching(runs, setting=means.idxmin())


def paper_protocol(runs: pd.DataFrame, task: str, label: str) -> pd.DataFrame:
    """Equalised odds at λ = 1 or without a penalty, with the batch size that has the lowest mean validation DEO."""
    own = matching(runs, task=task, label=label, criterion="odds")
    own = own[own["lambda"].isin((0, PAPERS_WEIGHT)) | own["is_baseline"]]
    return _with_lowest(own, "validation_deo")


def tuned(runs: pd.DataFrame, task: str, label: str, criterion: str) -> pd.DataFrame:
    """At the last round: the lowest mean validation DEO among settings that keep validation accuracy."""
    part = matching(runs, task=task, criterion=criterion)
    accuracy = part.groupby(["label", "setting"])["validation_accuracy_last"].transform("mean")
    needed = accuracy[part["method"] == NO_PENALTY].max() - ACCURACY_SLACK
    return _with_lowest(matching(part[accuracy >= needed], label=label), "validation_deo_last")


def main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task and criterion: the baselines, and the batch size at which most values of λ were run."""
    counts = runs.groupby("batch")["lambda"].nunique()
    if counts.empty:
        return runs
    return runs[runs["is_baseline"] | (runs["batch"] == counts.idxmax())]


def paired(runs: pd.DataFrame, own: pd.DataFrame, metric: str) -> Mean:
    """One setting's metric less that of the unpenalised network on the same folds, weights and batches."""
    first = own.iloc[0]
    plain = matching(runs, method=NO_PENALTY, task=first["task"], criterion=first["criterion"], batch=first["batch"])
    return mean_of(own, own.set_index("seed")[metric] - plain.set_index("seed")[metric])


def pooled_deo(own: pd.DataFrame) -> float:
    """DEO from the counts of all folds together, in which no fold is undefined."""
    hits = [own[f"true_positives_{group}"].sum() for group in (0, 1)]
    totals = [own[f"positives_{group}"].sum() for group in (0, 1)]
    if not all(totals):
        return math.nan
    return abs(hits[0] / totals[0] - hits[1] / totals[1])
