"""Errors of the runs on tasks with known truth, and the contests between their methods."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from depbench.harness.store import Record
from depbench.reports.blocks import setting
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.margins import logarithms
from depbench.reports.statistics import Mean, mean_interval, rms
from depbench.reports.style import in_order

# The sizes at which headline figures are read, where a run has them. Otherwise its largest size is used.
REFERENCE_SIZES = (5000, 16384)
CLEAR_RHO = 0.3  # Relative error means little near independence, so rankings start here.
TOP_RHO = 0.9  # Above it, only the methods with known conditionals are run.
FAR_OFF = 0.25  # A relative error that an estimate should own up to.
_LEAST_TRUTH = 1e-12  # A smaller truth is 0 with rounding, and has no relative error.

MEASURE_NAMES = {"mi": "mutual information", "chi2": "chi-square information", "hsic": "HSIC"}
ACCESS_NAMES = {"known": "known conditionals", "channel": "a known echo channel", "samples": "samples only"}
_SYMBOLS = {"dim": "D", "rho": "ρ", "epsilon": "ε"}
_NOT_THE_TASKS_PARAMS = ("options", "access", "size")

_TRUTH = Columns(
    params=("access", "size", "dim", "rho"),
    options=("proposal",),
    labels=("measure", "size_unit"),
    metrics=("estimate", "truth", "low", "high", "reliable", "seconds", "pilot_draws"),
)
_TRUNCATION = Columns(params=("rho",), options=("depth", "clip"), metrics=("estimate", "measured", "truth"))


class Contest(NamedTuple):
    """``errors`` holds mean absolute relative errors as seeds × methods, the leader first.

    Its methods met the same problems and seeds, so the columns are paired.
    """

    access: str
    measure: str
    family: str
    errors: pd.DataFrame


def problem_name(task: str, params: Mapping[str, Any]) -> str:
    own = {name: value for name, value in params.items() if name not in _NOT_THE_TASKS_PARAMS}
    settings = [f"{_SYMBOLS.get(name, name)}={_written(value)}" for name, value in own.items()]
    return " ".join([task, *settings])


def _written(value: object) -> str:
    return setting(value) if isinstance(value, int | float) else str(value)


def truth_runs(records: Sequence[Record]) -> pd.DataFrame:
    """One row a run, with its error.

    ``relative`` is NaN where the truth is 0, ``covered`` where there is no interval, and ``reliable`` where the
    estimator gave no verdict on itself.
    """
    runs = cell_frame(records, "truth", _TRUTH)
    truth = runs["truth"]
    error = runs["estimate"] - truth
    covered = (runs["low"] <= truth) & (truth <= runs["high"])
    return runs.assign(
        problem=[problem_name(task, params) for task, params in zip(runs["task"], runs["params"], strict=True)],
        is_gaussian=runs["task"] == "gaussian",
        error=error,
        relative=error / truth.where(truth.abs() > _LEAST_TRUTH),
        covered=covered.astype(float).where(runs["low"].notna()),
    )


def truncation_runs(records: Sequence[Record]) -> pd.DataFrame:
    return cell_frame(records, "truncation", _TRUNCATION)


def clearly_dependent(runs: pd.DataFrame) -> pd.DataFrame:
    """Without the Gaussian runs near independence."""
    return runs[~runs["is_gaussian"] | (runs["rho"] >= CLEAR_RHO)]


def with_proposals(runs: pd.DataFrame) -> pd.DataFrame:
    """The Gaussian runs that draw from a proposal, given known conditionals.

    ``is_adaptive`` marks those that fit it to a pilot. The others were told to use the marginal.
    """
    known = runs[runs["is_gaussian"] & (runs["access"] == "known") & (runs["rho"] <= TOP_RHO)]
    is_marginal = known["proposal"] == "marginal"
    return known.assign(is_adaptive=~is_marginal)[is_marginal | known["pilot_draws"].notna()]


def at_reference(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's runs at the reference size."""
    preference = runs["size"].where(~runs["size"].isin(REFERENCE_SIZES), np.inf)
    best = preference.groupby([runs["access"], runs["label"]]).transform("max")
    return runs[preference == best]


def summarize(runs: pd.DataFrame) -> dict[str, float]:
    """Of runs that differ only in their seed."""
    return {
        "truth": runs["truth"].iloc[0],
        "bias": runs["error"].mean(),
        "spread": runs["error"].std(),
        "rmse": rms(runs["error"]),
        "relative_rmse": rms(runs["relative"]),
        "median_relative": runs["relative"].dropna().abs().median(),
        "coverage": runs["covered"].mean(),
        "flagged": 1 - runs["reliable"].mean(),
        "seconds": runs["seconds"].median(),
        "runs": len(runs),
    }


def ranked_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that count for a ranking, each with its ``family`` of tasks."""
    runs = at_reference(runs[runs["relative"].notna()])
    runs = runs[~runs["is_gaussian"] | runs["rho"].between(CLEAR_RHO, TOP_RHO)]
    gaussian_families = runs["dim"].map("Gaussian, D={:g}".format).astype(object)
    return runs.assign(family=gaussian_families.where(runs["is_gaussian"], "non-Gaussian"))


def contests(runs: pd.DataFrame) -> list[Contest]:
    """One for each access, measure and family of tasks."""
    found = []
    for (access, measure, family), group in ranked_runs(runs).groupby(["access", "measure", "family"]):
        paired = group.pivot_table("relative", ["seed", "problem"], "label").dropna().abs()
        if paired.empty:
            continue
        errors = paired.groupby("seed").mean()
        ranking = errors[in_order(errors.columns)].mean().sort_values(kind="stable")
        found.append(Contest(access, measure, family, errors[ranking.index]))
    return found


def times_the_leader(errors: pd.DataFrame, label: str) -> Mean:
    """A method's error over that of the contest's leader, paired by seed.

    The interval is taken on logarithms, because one wild run would otherwise hide a consistent gap.
    """
    logs = logarithms(errors)
    log_ratio = mean_interval(logs[label] - logs.iloc[:, 0])
    return Mean(*np.exp(log_ratio))


def is_behind(errors: pd.DataFrame, label: str) -> bool:
    return times_the_leader(errors, label).low > 1
