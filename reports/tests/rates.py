"""The records of ``tests`` as frames, and the figures that are pooled from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from depbench.harness.store import Record
from depbench.reports.blocks import span_of
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.statistics import UNDEFINED, Mean, mean_interval, share_interval

RATE_KIND = "test-rates"
COST_KIND = "test-cost"
LEVEL = 0.05
# In one scenario. Over the suite's three dozen, a valid test is then blamed in under one run of twenty.
_CHANCE_OF_BLAME = 0.001
# The method that the others are compared with.
DEFAULT = "auto"

FAMILIES = {
    "no-z": "No z",
    "oscillation": "Fine oscillation",
    "wide": "One signal in 200 columns",
    "discrete-z": "Discrete z",
    "continuous-z": "Continuous z",
    "serial": "Serial rows",
    "subjects": "Repeated subjects",
}

_COLUMNS = Columns(
    params=("dependent", "told", "draws", "rows"),
    labels=("family", "description"),
    metrics=("rejected", "doubted", "seconds", "held_out"),
)


def runs_of(records: Sequence[Record], kind: str) -> pd.DataFrame:
    """One row a cell, by family, and within one with the scenarios that were held out last."""
    runs = cell_frame(records, kind, _COLUMNS)
    place = runs["family"].map({family: place for place, family in enumerate(FAMILIES)})
    return runs.assign(place=place).sort_values(["place", "held_out", "task"]).drop(columns="place")


def rate(runs: pd.DataFrame, count: str = "rejected") -> Mean:
    """The share of all these cells' draws."""
    if runs.empty:
        return UNDEFINED
    return share_interval(int(runs[count].sum()), int(runs["draws"].sum()))


def worst(nulls: pd.DataFrame) -> pd.Series:
    """The cell with the largest share of rejections."""
    return nulls.loc[(nulls["rejected"] / nulls["draws"]).idxmax()]


def is_invalid(nulls: pd.DataFrame) -> bool:
    """Whether they hold more false rejections than a test at the level would give by chance."""
    return binom.sf(nulls["rejected"].sum() - 1, nulls["draws"].sum(), LEVEL) < _CHANCE_OF_BLAME


def valid_tasks(runs: pd.DataFrame, label: str) -> list[str]:
    """The scenarios on which a method was not seen to break its level."""
    nulls = matching(runs, label=label, dependent=False, told=True)
    return [str(task) for task, cells in nulls.groupby("task", sort=False) if not is_invalid(cells)]


def broken_tasks(nulls: pd.DataFrame) -> list[str]:
    """Of one method: the scenarios on which it was."""
    return [str(task) for task, cells in nulls.groupby("task", sort=False) if is_invalid(cells)]


def sample_sizes(runs: pd.DataFrame) -> str:
    return f"{span_of(runs['rows'])} rows"


def power_gain(runs: pd.DataFrame, label: str) -> Mean:
    """The default's power less that of another method, paired on every draw that both have."""
    dependent = matching(runs, dependent=True)
    pairs = matching(dependent, label=DEFAULT).merge(matching(dependent, label=label), on=["task", "seed", "rows"])
    differences = []
    for own, other in zip(pairs["arrays_x"], pairs["arrays_y"], strict=True):
        draws = zip(own["pvalues"], other["pvalues"], strict=False)
        differences += [int(first <= LEVEL) - int(second <= LEVEL) for first, second in draws]
    return mean_interval(differences)


def pvalues(runs: pd.DataFrame) -> np.ndarray:
    return np.array([value for arrays in runs["arrays"] for value in arrays["pvalues"]], dtype=float)
