"""The folds of the fairness runs, and Table 1's choice among them. Every choice looks at validation rows only."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.store import Record
from depbench.reports.blocks import setting
from depbench.reports.frames import Columns, cell_frame, known_first, matching
from depbench.reports.statistics import Mean, mean_interval

TASKS = ("adult", "compas", "german", "drug", "crime")
CRITERIA = {"parity": "demographic parity", "odds": "equalised odds", "opportunity": "equal opportunity"}
GAPS = {"parity": "parity_gap", "odds": "odds_gap", "opportunity": "deo"}  # What each criterion is judged by.
METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "deo": "DEO",
    "parity_gap": "parity gap",
    "odds_gap": "odds gap",
}
PAPERS_WEIGHT = 1
PAPERS_RECIPE = "paper"  # Also that of a record which names none.

_ONE_FOLD = ("task", "recipe", "criterion", "label", "setting", "seed", "device")
_FIXED_TEST_SETS = ("adult", "generated")
_TEST_TO_OTHER_ROWS = 1 / 9  # In ten folds.

# With a stopping rule, a network has each of these twice: at the round that it picks, and at the last.
_OF_A_ROUND = (
    *("accuracy", "balanced_accuracy", "deo", "parity_gap", "odds_gap", "r2", "audit_chi2", "audit_reliable"),
    *(f"validation_{name}" for name in METRIC_NAMES),
    *("deo_floor", "true_positives_0", "true_positives_1"),
)
_OF_A_FOLD = (
    *("majority_rate", "deo_undefined", "positives_0", "positives_1", "rule_applied", "seconds_per_step"),
    *("stale_batches", "incomplete_batches", "leak", "leak_pvalue"),
)
_FAIRNESS = Columns(
    params=("criterion", "recipe", "balanced", "lambda", "batch", "rounds"),
    options=("bound",),
    metrics=(*_OF_A_ROUND, *(f"{name}_last" for name in _OF_A_ROUND), *_OF_A_FOLD),
)


def fairness_runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a fold. Without a stopping rule, its ``_last`` metrics are its only ones."""
    runs = cell_frame(records, "fairness", _FAIRNESS)
    runs["is_baseline"] = runs["rounds"].isna()
    runs["is_stacked"] = runs["recipe"].notna()  # The first release trained each network alone, and named no recipe.
    runs["recipe"] = runs["recipe"].astype(object).fillna(PAPERS_RECIPE)
    has_no_rule = runs["accuracy_last"].isna() & runs["r2_last"].isna()
    for name in _OF_A_ROUND:
        runs[f"{name}_last"] = runs[f"{name}_last"].mask(has_no_rule, runs[name])
    settings = zip(runs["lambda"], runs["batch"], runs["bound"], strict=True)
    runs["setting"] = [_setting(weight, batch, bound) for weight, batch, bound in settings]
    # A merged folder may have a fold from both releases, which must not count twice.
    stacked_first = runs.sort_values("is_stacked", ascending=False, kind="stable")
    return stacked_first.drop_duplicates(list(_ONE_FOLD)).sort_index()


def _setting(weight: float, batch: float, bound: float) -> str:
    if weight > 0:
        return f"λ={setting(weight)}, batch {batch:.0f}"
    if weight == 0:
        return f"batch {batch:.0f}"
    if math.isnan(bound):
        return "searched"
    return f"bound {setting(bound)}"


def penalised(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["lambda"] > 0]


def by_task(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for task in known_first(runs["task"], TASKS):
        yield task, matching(runs, task=task)


def classifications(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["r2"].isna()]


def axes_of(runs: pd.DataFrame) -> tuple[str, str]:
    """Of one task and criterion: the metrics that stand for accuracy and for unfairness."""
    gap = GAPS[runs["criterion"].iloc[0]]
    if runs["r2"].notna().any():
        return "r2", gap
    return "balanced_accuracy" if runs["balanced"].notna().any() else "accuracy", gap


def mean_of(task: str, values: pd.Series) -> Mean:
    """With the allowance for overlapping folds, except on a fixed test set."""
    return mean_interval(values, 0.0 if task in _FIXED_TEST_SETS else _TEST_TO_OTHER_ROWS)


def under_protocol(runs: pd.DataFrame) -> pd.DataFrame:
    """Table 1's folds: the paper's recipe for equalised odds, at λ = 1 or without a penalty."""
    own = matching(classifications(runs), recipe=PAPERS_RECIPE, criterion="odds")
    return own[own["lambda"].isin((0, PAPERS_WEIGHT)) | own["is_baseline"]]


def paper_protocol(runs: pd.DataFrame, task: str, label: str) -> pd.DataFrame:
    """Of the batch sizes that ran on the most splits, the one with the lowest mean validation DEO."""
    own = matching(under_protocol(runs), task=task, label=label)
    if own.empty:
        return own
    splits = own.groupby("setting")["seed"].transform("size")
    means = own[splits == splits.max()].groupby("setting")["validation_deo"].mean().fillna(math.inf)
    return matching(own, setting=means.idxmin())


def main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task and criterion: the baselines, and the batch size at which most settings were run."""
    counts = runs.drop_duplicates(["label", "setting"]).groupby("batch").size()
    if counts.empty:
        return runs
    return runs[runs["is_baseline"] | (runs["batch"] == counts.idxmax())]


def pooled_deo(own: pd.DataFrame) -> float:
    """DEO from the counts of all folds together, in which no fold is undefined."""
    hits = [own[f"true_positives_{group}"].sum() for group in (0, 1)]
    totals = [own[f"positives_{group}"].sum() for group in (0, 1)]
    if not all(totals):
        return math.nan
    return abs(hits[0] / totals[0] - hits[1] / totals[1])
