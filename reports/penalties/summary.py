"""Scores of the runs of ``penalties``."""

import math

import numpy as np
import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, mean_interval

BATCH = 128
# How far the task loss may exceed the least that a code independent of s can have.
LOSS_SLACK = 0.02


def gradient_runs(cells: pd.DataFrame) -> pd.DataFrame:
    if "cosine" not in cells:
        return pd.DataFrame()
    return with_columns(cells[cells["cosine"].notna()], ["squared_bias", "variance", "gain", "true_value"])


def gaming_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """``gap`` is the truth less the reading, as a share of the dependence without a penalty."""
    if "true_mi" not in cells:
        return pd.DataFrame()
    runs = with_columns(cells[cells["true_mi"].notna()], ["reading", "true_value", "unpenalised_value"])
    return runs.assign(gap=(runs["true_value"] - runs["reading"]) / runs["unpenalised_value"])


def bias(runs: pd.DataFrame) -> float:
    """The length of the mean gradient's error, over the true gradient's."""
    squared = runs["squared_bias"].mean()
    return squared if math.isnan(squared) else math.sqrt(max(0.0, squared))


def at_main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["batch"] == min(runs["batch"].unique(), key=lambda batch: abs(math.log(batch / BATCH)))]


def over_seeds(runs: pd.DataFrame, metric: str) -> Mean:
    return mean_interval(runs.groupby("seed")[metric].mean())


def at_equal_loss(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one code: for each penalty and seed, the least ``true_mi`` within the allowed task loss, if any is."""
    rows = [(label, seed, _least_left(own)) for (label, seed), own in runs.groupby(["label", "seed"])]
    return pd.DataFrame(rows, columns=["label", "seed", "true_mi"]).dropna()


def _least_left(sweep: pd.DataFrame) -> float:
    """Between two λ, log mi is taken as linear in the loss. Else the answer would hang on where the grid falls."""
    sweep = sweep.sort_values("lambda")
    excess, mi = (sweep["task_loss"] - sweep["fair_loss"] - LOSS_SLACK).to_numpy(), sweep["true_mi"].to_numpy()
    found = list(mi[excess <= 0])
    for step in np.flatnonzero((excess[:-1] <= 0) != (excess[1:] <= 0)):
        share = excess[step] / (excess[step] - excess[step + 1])
        found.append(mi[step] ** (1 - share) * mi[step + 1] ** share)
    return min(found, default=math.nan)


def most_gamed(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one penalty: the runs of the code and λ at which its reading falls furthest below the truth."""
    gaps = runs.groupby(["code_dim", "lambda"])["gap"].transform("mean")
    return runs[gaps == gaps.max()]
