"""Errors of the runs on tasks with known truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, mean_interval, rms
from depbench.reports.style import in_order

# The sizes at which headline figures are read, where a run has them. Otherwise its largest size is used.
REFERENCE_SIZES = (5000, 16384)
# Relative error means little near independence, so rankings start here.
CLEAR_RHO = 0.3
FAR_OFF = 0.25

ACCESS_NAMES = {"known": "known conditionals", "channel": "a known echo channel", "samples": "samples only"}


def problem_name(task: str, params: Mapping[str, Any]) -> str:
    names = {"dim": "D", "rho": "ρ", "epsilon": "ε"}
    own = {name: value for name, value in params.items() if name not in ("options", "access", "size")}
    return " ".join([task, *(f"{names.get(name, name)}={value:g}" for name, value in own.items())])


def truth_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """One row a run, with its error. ``relative`` is NaN where the truth is 0."""
    if "truth" not in cells or "access" not in cells:
        return pd.DataFrame()
    runs = with_columns(
        cells[cells["truth"].notna()], ["dim", "rho", "low", "high", "pilot_draws", "depth", "reliable"]
    )
    error = runs["estimate"] - runs["truth"]
    covered = (runs["low"] <= runs["truth"]) & (runs["truth"] <= runs["high"])
    return runs.assign(
        problem=[problem_name(task, params) for task, params in zip(runs["task"], runs["params"], strict=True)],
        error=error,
        relative=error / runs["truth"].where(runs["truth"].abs() > 1e-12),
        covered=covered.astype(float).where(runs["low"].notna()),
    )


def at_reference(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's runs at the reference size."""
    rank = runs["size"].where(~runs["size"].isin(REFERENCE_SIZES), np.inf)
    return runs[rank == rank.groupby([runs["access"], runs["label"]]).transform("max")]


def summarize(runs: pd.DataFrame) -> dict[str, float]:
    """Of runs that differ only in their seed."""
    return {
        "truth": runs["truth"].iloc[0],
        "bias": runs["error"].mean(),
        "spread": runs["error"].std(),
        "rmse": rms(runs["error"]),
        "relative_rmse": rms(runs["relative"]),
        "median_relative": runs["relative"].abs().median() if runs["relative"].notna().any() else np.nan,
        "coverage": runs["covered"].mean(),
        "flagged": 1 - runs["reliable"].mean(),
        "seconds": runs["seconds"].median(),
        "runs": len(runs),
    }


def ranked_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that count for a ranking, each with its ``family`` of tasks."""
    runs = at_reference(runs[runs["relative"].notna()])
    runs = runs[(runs["task"] != "gaussian") | runs["rho"].between(CLEAR_RHO, 0.9)]
    pairs = runs[["task", "dim"]].values
    return runs.assign(family=[f"Gaussian, D={dim:g}" if task == "gaussian" else "non-Gaussian" for task, dim in pairs])


def contests(runs: pd.DataFrame) -> dict[tuple[str, str, str], pd.DataFrame]:
    """Mean absolute relative error, as seeds × methods, for each access, measure and family of tasks.

    Methods in one contest met the same problems and seeds, so their columns are paired.
    """
    result = {}
    for key, group in ranked_runs(runs).groupby(["access", "measure", "family"]):
        paired = group.pivot_table("relative", ["seed", "problem"], "label").dropna().abs()
        if len(paired):
            errors = paired.groupby("seed").mean()
            result[key] = errors[sorted(in_order(errors.columns), key=lambda label: errors[label].mean())]
    return result


def times_the_leader(errors: pd.DataFrame, label: str) -> Mean:
    """A method's error over that of the contest's leader, paired by seed.

    The interval is taken on logarithms, because one wild run would otherwise hide a consistent gap.
    """
    logs = np.log(errors.clip(lower=1e-16))
    return Mean(*np.exp(mean_interval(logs[label] - logs.iloc[:, 0])))


def is_behind(errors: pd.DataFrame, label: str) -> bool:
    return times_the_leader(errors, label).low > 1
