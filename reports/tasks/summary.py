"""Scores of the runs of ``tasks``, and of a user's own suite."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import Mean, rms, share_interval
from depbench.reports.style import in_order

GOOD, BAD = 0.25, 0.5
LEVELS = (0.03, 0.07)
BMI_FAMILIES = ("scalar", "multinormal", "new margins", "curved", "heavy tails")
MEASURE_NAMES = {"chi2": "chi-square information", "mi": "mutual information", "dcor": "distance correlation"}
# An error below this is never bad, however small the truth. The values of hsic are about a hundredth of the others'.
_FLOOR, _FLOORS = 0.05, {"hsic": 0.0005}


def _named(name: str, settings: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
    return f"{name} ({listed})" if listed else name


def _of_use(cells: pd.DataFrame, use: str) -> pd.DataFrame:
    if "use" not in cells or (runs := cells[cells["use"] == use]).empty:
        return pd.DataFrame()
    # From the params: an estimator's option may have any name, and so hide a column.
    return runs.assign(
        problem=[_named(task, p["parameters"]) for task, p in zip(runs["task"], runs["params"], strict=True)],
        label=[_named(method, p["options"]) for method, p in zip(runs["method"], runs["params"], strict=True)],
    )


def accuracy_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """One row an estimate. ``relative`` is NaN where the truth is 0 or infinite.

    An estimate is ``good`` within 25% of the truth, and ``bad`` beyond 50% and a floor. Where the truth is 0, half
    the floor is good. Where it is infinite, every finite estimate is bad.
    """
    if (runs := _of_use(cells, "accuracy")).empty:
        return runs
    runs = with_columns(runs, ["low", "high"])
    truth, floor = runs["truth"], runs["measure"].map(lambda measure: _FLOORS.get(measure, _FLOOR))
    error = (runs["estimate"] - truth).mask(runs["estimate"] == truth, 0.0)
    scale = truth.where(np.isfinite(truth), 0.0)
    return runs.assign(
        error=error,
        relative=error / scale.where(scale > 0),
        good=error.abs() <= (GOOD * scale).where(scale > 0, floor / 2),
        bad=error.abs() > np.maximum(BAD * scale, floor),
        reliable=runs["reliable"] > 0,
        covered=((runs["low"] <= truth) & (truth <= runs["high"])).astype(float).where(runs["low"].notna()),
    )


def rejection_runs(cells: pd.DataFrame) -> pd.DataFrame:
    return _of_use(cells, "rejections")


def main_size(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs at 5,000 rows, or else at the largest size."""
    return runs[runs["size"] == (5000 if (runs["size"] == 5000).any() else runs["size"].max())]


def labels_of(runs: pd.DataFrame) -> list[str]:
    """Grouped by measure, because only estimators of one measure compete."""
    measures = runs.groupby("label")["measure"].first()
    return sorted(in_order(list(measures.index)), key=lambda label: _measure_order(measures[label]))


def _measure_order(measure: str) -> tuple[int, str]:
    return ("chi2", "mi", "hsic", "dcor", measure).index(measure), measure


def by_problem(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one estimator: a row for each problem and size, over seeds. ``off`` is the median relative error."""
    table = (
        runs.assign(off=runs["relative"].abs(), miss=runs["error"].abs(), flagged=~runs["reliable"])
        .groupby(["problem", "size"], sort=False)
        .agg(
            family=("family", "first"),
            truth=("truth", "first"),
            estimate=("estimate", "median"),
            bias=("error", "mean"),
            rmse=("error", rms),
            miss=("miss", "median"),
            off=("off", "median"),
            bad=("bad", "mean"),
            covered=("covered", "mean"),
            flagged=("flagged", "mean"),
            seconds=("seconds", "median"),
            runs=("seed", "size"),
        )
    )
    return table.reset_index()


def scores(runs: pd.DataFrame) -> dict[str, float]:
    """Of one estimator at one size. A task counts as hit if the median relative error over seeds is within 25%."""
    scored = (problems := by_problem(runs))[problems["off"].notna()]
    bmi = scored[scored["family"].isin(BMI_FAMILIES)]
    return {
        "tasks": len(scored),
        "hits": (scored["off"] <= GOOD).sum(),
        "bmi_tasks": len(bmi),
        "bmi_hits": (bmi["off"] <= GOOD).sum(),
        "off": scored["off"].median(),
        "coverage": runs.loc[np.isfinite(runs["truth"]), "covered"].mean(),
        "bad_if_reliable": runs.loc[runs["reliable"], "bad"].mean(),
        "reliable_if_bad": runs.loc[runs["bad"], "reliable"].mean(),
        "reliable_if_good": runs.loc[runs["good"], "reliable"].mean(),
        "seconds": runs["seconds"].median(),
    }


def rejection_rate(runs: pd.DataFrame) -> Mean:
    total = int(runs["repeats"].sum())
    return share_interval(int(runs["rejected"].sum()), total) if total else Mean(math.nan, math.nan, math.nan)


def level_verdict(rate: Mean) -> str:
    """A rate outside 3% to 7% is held against a test only if its whole interval is."""
    if math.isnan(rate.value):
        return "–"
    if LEVELS[0] <= rate.value <= LEVELS[1]:
        return "within"
    return "too high" if rate.low > LEVELS[1] else "too low" if rate.high < LEVELS[0] else "outside, within noise"
