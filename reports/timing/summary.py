"""The timing cells by kind of work and by machine."""

import math
import re

import pandas as pd

from depbench.reports.frames import with_columns
from depbench.reports.statistics import log_slope

# The least speed-up that each duel is held to.
TARGETS = {
    **{"hsic-hyppo": 40, "hsic-dense": 6, "hsic-scalars": 500, "hsic-test": 100, "hsic-penalty": 2},
    **{"kde": 30, "echo": 15, "dcor-scalars": 1, "dcor": 1, "ksg": 1},
}
USUAL = {"estimate": (5000, "float64"), "penalty": (512, "float32")}
_OPTIONAL = [
    *("work", "dtype", "access", "dim", "size", "style", "seconds", "extra_mb", "error_against_cpu", "host_waits"),
    *("host_waits_unvalidated", "exp_seconds", "product_seconds", "natural_exp_seconds", "seconds_each"),
]


def timing_runs(cells: pd.DataFrame) -> pd.DataFrame:
    """One row for each measurement on each machine, as the median over repeats. ``where`` names machine and device."""
    runs = with_columns(cells, _OPTIONAL).astype({"work": object, "dtype": object, "access": object})
    # Records from before the suite had kinds of work are all estimates in float64.
    runs = runs.fillna({"work": "estimate", "dtype": "float64", "access": "samples"})
    runs["where"] = [
        machine if device == "cpu" else _after_cores(machine) for machine, device in runs[["machine", "device"]].values
    ]
    keys = ["device", "machine", "where", "work", "task", "label", "access", "dim", "size", "dtype", "style"]
    groups = runs.groupby(keys, dropna=False, sort=False)
    words = [name for name in ("title", "peer") if name in runs]
    return (
        groups.median(numeric_only=True).join(groups[words].first()).reset_index().sort_values("device", kind="stable")
    )


def _after_cores(machine: str) -> str:
    return re.split(r" cores?, ", machine)[-1]


def of_kind(runs: pd.DataFrame, work: str) -> pd.DataFrame:
    return runs[(runs["work"] == work) & (runs["access"] == "samples")]


def targets(duels: pd.DataFrame) -> pd.Series:
    """They hold for one CPU thread at full size, which the smoke preset does not run."""
    return duels["task"].map(TARGETS).where((duels["device"] == "cpu") & duels["seconds_each"].isna())


def ladder(runs: pd.DataFrame, work: str) -> pd.DataFrame:
    """Those in the default precision."""
    own = of_kind(runs, work)
    return own[own["dtype"] == USUAL[work][1]].sort_values("size", kind="stable")


def growth(steps: pd.DataFrame, metric: str, work: str) -> float:
    """The exponent in size, fitted from the usual size up: below it, overheads hide it."""
    large = steps[steps["size"] >= USUAL[work][0]]
    if metric == "extra_mb":  # Under a megabyte, the gauge reads mostly noise.
        return log_slope(large["size"], large[metric].clip(lower=1)) if (large[metric] > 1).any() else math.nan
    return log_slope(large["size"], large[metric])
