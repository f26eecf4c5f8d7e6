"""How near a penalty's gradient on one batch is to the true one: the runs, their tables and their finding."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from depbench.harness.store import Record
from depbench.reports.blocks import Finding, Table, fixed, number
from depbench.reports.frames import Columns, cell_frame, matching
from depbench.reports.penalties.standings import narrowest_code, over_seeds, standing
from depbench.reports.statistics import Mean
from depbench.reports.style import by_label

_USUAL_BATCH = 128  # Headline figures are read at the batch size nearest to it.

_GRADIENT = Columns(
    params=("code_dim", "rho", "batch"),
    metrics=("cosine", "squared_bias", "variance", "gain", "reading", "true_value", "seconds_per_step"),
)


def gradient_runs(records: Sequence[Record]) -> pd.DataFrame:
    return cell_frame(records, "gradient", _GRADIENT)


def bias(runs: pd.DataFrame) -> float:
    """The length of the mean gradient's error, over the true gradient's."""
    squared = runs["squared_bias"].mean()  # It is unbiased, and so can be negative.
    if math.isnan(squared):
        return squared
    return math.sqrt(max(0.0, squared))


def at_main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    distances = np.abs(np.log(runs["batch"] / _USUAL_BATCH))
    return matching(runs, batch=runs.loc[distances.idxmin(), "batch"])


def cosines(runs: pd.DataFrame) -> dict[str, Mean]:
    """One figure for each penalty: on the scalar code, at the main batch size."""
    main = at_main_batch(narrowest_code(runs))
    return {label: over_seeds(own, "cosine") for label, own in main.groupby("label")}


def main_table(runs: pd.DataFrame) -> Table:
    main = at_main_batch(runs)
    return _table(f"At batch {main['batch'].iloc[0]:.0f}", main, "{dim:.0f}-column code, ρ = {rho:g}", folded=False)


def full_table(runs: pd.DataFrame) -> Table:
    return _table("Every batch size", runs, "{dim:.0f}-column code, ρ = {rho:g}, batch {batch:.0f}", folded=True)


def _table(title: str, runs: pd.DataFrame, setting: str, folded: bool) -> Table:
    rows = []
    for (dim, rho, batch), part in runs.groupby(["code_dim", "rho", "batch"]):
        for label, own in by_label(part):
            rows.append([setting.format(dim=dim, rho=rho, batch=batch), label, *_scores(own)])
    columns = ["Setting", "Penalty", "Cosine", "Relative bias", "Gain", "Relative variance", "Reading", "Truth"]
    return Table(title, [*columns, "ms a step"], rows, keys=2, folded=folded)


def _scores(runs: pd.DataFrame) -> list[str]:
    means = [runs[name].mean() for name in ("gain", "variance", "reading", "true_value")]
    milliseconds = 1000 * runs["seconds_per_step"].median()
    return [fixed(runs["cosine"].mean(), 2), *(number(value, 2) for value in [bias(runs), *means, milliseconds])]


def gradient_finding(runs: pd.DataFrame) -> Finding:
    """At the weakest dependence, where a gradient is hardest to get right."""
    runs = narrowest_code(at_main_batch(runs))
    runs = matching(runs, rho=runs["rho"].min())
    leader, means = standing(runs, "cosine", lowest_first=False)
    rho, batch, dim = runs[["rho", "batch", "code_dim"]].iloc[0]
    return (
        f"On Gaussian batches of {batch:.0f} rows, the gradient closest to the true direction was that of {leader}.",
        f"Mean cosine at ρ = {rho:g}, with a {dim:.0f}-column code: {means}.",
    )
