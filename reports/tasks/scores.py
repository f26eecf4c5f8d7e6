"""Scores of the estimates of ``tasks``, of ``hard``, and of a user's own suite."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from depbench.harness.store import Record
from depbench.reports.frames import Columns, cell_frame, known_first, with_settings
from depbench.reports.statistics import rms
from depbench.reports.style import in_order

GOOD = 0.25  # A relative error that still gives the size of a dependence.
BAD = 0.5  # One that would mislead.
USUALLY = 0.5  # The share of an estimator's runs from which something counts as its way on a task.
BMI_FAMILIES = ("scalar", "multinormal", "new margins", "curved", "heavy tails")
MEASURE_NAMES = {"chi2": "chi-square information", "mi": "mutual information", "dcor": "distance correlation"}

_MAIN_ROWS = 5000  # Every preset has this size.
_MEASURE_ORDER = ("chi2", "mi", "hsic", "dcor")
# An error below its measure's floor is never bad, however small the truth.
_USUAL_FLOOR = 0.05
_FLOORS = {"hsic": 0.0005}  # Values of this measure are about a hundredth of the others'.
_GOOD_AT_ZERO = 0.6  # Of the floor: 0.03, which is what a correlation of 0.24 holds in nats.

_ACCURACY = Columns(
    params=("family", "size"),
    labels=("measure",),
    metrics=("estimate", "truth", "low", "high", "reliable", "seconds", "columns", "discrete_sides", "conditional"),
)


def named(runs: pd.DataFrame) -> pd.DataFrame:
    """With a ``problem`` and a ``label`` that spell out every parameter and option, since a user may sweep any."""
    problems = []
    labels = []
    for run in runs.itertuples():
        problems.append(with_settings(run.task, run.params["parameters"]))
        labels.append(with_settings(run.method, run.options))
    return runs.assign(problem=problems, label=labels)


def accuracy_runs(records: Sequence[Record], kind: str = "accuracy") -> pd.DataFrame:
    """One row an estimate. ``relative`` is NaN where the truth is 0 or infinite.

    An estimate is ``good`` within 25% of the truth, and ``bad`` beyond 50% and a floor. Where the truth is 0, an
    estimate within 0.03 is good. Where it is infinite, every finite estimate is bad.

    It is ``vouched`` for or ``flagged`` by its estimator, or neither if that gave no verdict. ``reliable`` is then NaN.
    """
    runs = named(cell_frame(records, kind, _ACCURACY))
    if runs.empty:
        return runs
    truth = runs["truth"]
    floor = runs["measure"].map(_FLOORS).fillna(_USUAL_FLOOR)
    error = (runs["estimate"] - truth).mask(runs["estimate"] == truth, 0.0)  # Also where both are infinite.
    scale = truth.where(np.isfinite(truth), 0.0)
    tolerance = (GOOD * scale).where(scale > 0, _GOOD_AT_ZERO * floor)
    covered = (runs["low"] <= truth) & (truth <= runs["high"])
    return runs.assign(
        error=error,
        relative=error / scale.where(scale > 0),
        good=error.abs() <= tolerance,
        bad=error.abs() > np.maximum(BAD * scale, floor),
        vouched=runs["reliable"] == 1,
        flagged=runs["reliable"] == 0,
        covered=covered.astype(float).where(runs["low"].notna()),
    )


def main_size(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs at 5,000 rows, or else at the largest size."""
    size = _MAIN_ROWS if _MAIN_ROWS in set(runs["size"]) else runs["size"].max()
    return runs[runs["size"] == size]


def usual_forms(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's runs at its fewest options, for a reader who knows a method by its name alone."""
    counts = runs["options"].map(len)
    return runs[counts == counts.groupby(runs["method"]).transform("min")]


def by_estimator(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each label and its runs, grouped by measure, because only estimators of one measure compete."""
    measures = runs.groupby("label")["measure"].first()
    for measure in known_first(sorted(measures), _MEASURE_ORDER):
        for label in in_order(measures.index[measures == measure]):
            yield label, runs[runs["label"] == label]


def by_problem(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one estimator: a row for each problem and size, over seeds. ``off`` is the median relative error."""
    groups = runs.assign(off=runs["relative"].abs(), miss=runs["error"].abs()).groupby(["problem", "size"], sort=False)
    table = groups.agg(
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
    return table.reset_index()


def scores(runs: pd.DataFrame) -> dict[str, float]:
    """Of one estimator at one size. A task counts as hit if the median relative error over seeds is within 25%."""
    problems = by_problem(runs)
    scored = problems[problems["off"].notna()]
    bmi = scored[scored["family"].isin(BMI_FAMILIES)]
    return {
        "tasks": len(scored),
        "hits": (scored["off"] <= GOOD).sum(),
        "bmi_tasks": len(bmi),
        "bmi_hits": (bmi["off"] <= GOOD).sum(),
        "off": scored["off"].median(),
        "coverage": runs.loc[np.isfinite(runs["truth"]), "covered"].mean(),
        "bad_if_reliable": runs.loc[runs["vouched"], "bad"].mean(),
        "reliable_if_bad": runs.loc[runs["bad"], "reliable"].mean(),
        "seconds": runs["seconds"].median(),
    }
