"""What an encoder that trains against a penalty leaves and hides: the runs, their table and their findings."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from depbench.harness.store import Record
from depbench.reports.blocks import Finding, Table, difference, fixed, number, percent
from depbench.reports.frames import Columns, cell_frame
from depbench.reports.penalties.standings import over_seeds, standing
from depbench.reports.statistics import Mean
from depbench.reports.style import by_label

# How far the task loss may exceed the least that a code independent of s can have.
LOSS_SLACK = 0.02
_FOOLED_GAP = 0.1  # The seeds' noise in a gap is a few hundredths, so a larger one is the penalty's own.

_GAMING = Columns(
    params=("code_dim", "lambda", "batch"),
    metrics=("true_mi", "task_loss", "fair_loss", "reading", "true_value", "unpenalised_value"),
)


def gaming_runs(records: Sequence[Record]) -> pd.DataFrame:
    """``gap`` is the truth less the reading, as a share of the dependence without a penalty."""
    runs = cell_frame(records, "gaming", _GAMING)
    return runs.assign(gap=(runs["true_value"] - runs["reading"]) / runs["unpenalised_value"])


def at_equal_loss(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one code: for each penalty and seed, the least ``true_mi`` within the allowed task loss, if any is."""
    rows = [(label, seed, _least_left(own)) for (label, seed), own in runs.groupby(["label", "seed"])]
    return pd.DataFrame(rows, columns=["label", "seed", "true_mi"]).dropna()


def _least_left(sweep: pd.DataFrame) -> float:
    """Between two λ, log mi is taken as linear in the loss. Else the answer would hang on where the grid falls."""
    sweep = sweep.sort_values("lambda")
    excess = (sweep["task_loss"] - sweep["fair_loss"] - LOSS_SLACK).to_numpy()
    mi = sweep["true_mi"].to_numpy()
    is_allowed = excess <= 0
    candidates = list(mi[is_allowed])
    for step in np.flatnonzero(is_allowed[:-1] != is_allowed[1:]):
        share = excess[step] / (excess[step] - excess[step + 1])
        candidates.append(mi[step] ** (1 - share) * mi[step + 1] ** share)
    return min(candidates, default=math.nan)


def most_gamed(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one penalty: the runs of the code and λ at which its reading falls furthest below the truth."""
    gaps = runs.groupby(["code_dim", "lambda"])["gap"].transform("mean")
    return runs[gaps == gaps.max()]


def largest_gaps(runs: pd.DataFrame) -> dict[str, Mean]:
    """Of each penalty whose measure is known."""
    scored = runs[runs["gap"].notna()]
    return {label: over_seeds(most_gamed(own), "gap") for label, own in scored.groupby("label")}


def gaming_table(runs: pd.DataFrame) -> Table:
    rows = []
    for dim, part in runs.groupby("code_dim"):
        for label, own in by_label(part):
            left = _in_millinats(over_seeds(at_equal_loss(own), "true_mi"))
            worst = most_gamed(own)
            rows.append(
                [f"{dim:.0f}", label, left, difference(over_seeds(worst, "gap")), number(worst["lambda"].mean())]
            )
    columns = ["Code columns", "Penalty", "True mi left, millinats (95%)", "Largest gap (95%)", "At λ"]
    note = (
        "What is left is read off each seed's curve at the allowed loss, between the two nearest λ; a dash means that "
        "no λ kept within it. Without a gap, the penalty's measure is not known."
    )
    return Table("At equal task loss", columns, rows, note, keys=2)


def _in_millinats(mean: Mean) -> str:
    value, low, high = (fixed(1000 * each, 2) for each in mean)
    return f"{value} ({low} to {high})" if mean.has_interval else value


def gaming_findings(runs: pd.DataFrame) -> list[Finding]:
    return [*_least_dependence(runs), *_fooled(runs)]


def _least_dependence(runs: pd.DataFrame) -> Iterator[Finding]:
    for dim, part in runs.groupby("code_dim"):
        best = at_equal_loss(part)
        if best.empty:
            continue
        leader, means = standing(best, "true_mi", lowest_first=True)
        headline = f"In a {dim:.0f}-column linear code of Gaussian data, the least dependence was left by {leader}."
        yield headline, f"True mi left at equal task loss, in nats: {means}."


def _fooled(runs: pd.DataFrame) -> Iterator[Finding]:
    gaps = pd.Series({label: gap.value for label, gap in largest_gaps(runs).items()})
    if gaps.empty:
        return
    fooled = gaps[gaps > _FOOLED_GAP].sort_values(ascending=False, kind="stable")
    headline = f"{len(fooled)} of {len(gaps)} penalties read over a tenth too low at some λ, on a linear Gaussian code."
    if fooled.empty:
        yield headline, ""
        return
    shares = ", ".join(f"{label} {percent(gap)}" for label, gap in fooled.items())
    yield headline, f"The gap, as a share of the unpenalised dependence: {shares}."
