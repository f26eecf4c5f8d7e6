"""Tables of bias, spread and error."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from depbench.reports.blocks import Table, number, percent
from depbench.reports.statistics import Mean
from depbench.reports.style import by_label
from depbench.reports.truth.errors import (
    ACCESS_NAMES,
    Contest,
    at_reference,
    contests,
    summarize,
    times_the_leader,
)

_LEVEL_WITHIN = 1.5  # Times the leader's error.
_MOST_TIMES = 1000  # A larger ratio only says that the leader is exact.
_RANKING_COLUMNS = ["Measure", "Tasks", "Estimator", "Mean relative error", "Times the lowest (95%)", "Verdict"]
# A key of ``summarize``, its title, and how it is written.
_STATISTICS: Sequence[tuple[str, str, Callable[[float], str]]] = (
    ("truth", "true {measure}", number),
    ("bias", "bias", number),
    ("spread", "spread", number),
    ("rmse", "RMSE", number),
    ("relative_rmse", "relative RMSE", percent),
)


def rankings(runs: pd.DataFrame) -> list[Table]:
    held = contests(runs)
    tables = []
    for access, name in ACCESS_NAMES.items():
        rows: list[list[str]] = []
        for contest in held:
            if contest.access == access:
                rows += _ranking_rows(contest)
        tables += Table(f"With {name}", _RANKING_COLUMNS, rows, keys=3).unless_empty()
    return tables


def _ranking_rows(contest: Contest) -> Iterator[list[str]]:
    def row(label: str, ratio: str, verdict: str) -> list[str]:
        return [contest.measure, contest.family, label, percent(contest.errors[label].mean()), ratio, verdict]

    leader, *others = contest.errors.columns
    yield row(leader, "", "lowest" if others else "alone")
    for label in others:
        ratio = times_the_leader(contest.errors, label)
        value, low, high = map(_times, ratio)
        if ratio.has_interval and ratio.low < _MOST_TIMES:
            value += f" ({low} to {high})"
        yield row(label, value, _verdict(ratio))


def _times(ratio: float) -> str:
    return f"> {_MOST_TIMES:,}" if ratio > _MOST_TIMES else number(ratio)


def _verdict(ratio: Mean) -> str:
    """Failing to show a gap is not showing that there is none."""
    if not ratio.has_interval:
        return "too few seeds"
    if ratio.low > 1:
        return "behind"
    return "level" if ratio.high < _LEVEL_WITHIN else "unsettled"


def _size(runs: pd.DataFrame) -> str:
    return f"{runs['size'].iloc[0]:,.0f} {runs['size_unit'].iloc[0]}"


def accuracy_tables(runs: pd.DataFrame) -> list[Table]:
    """For each access and dimension: estimators down, ρ across."""
    reference = at_reference(runs[runs["is_gaussian"] & (runs["access"] != "channel")])
    tables = []
    for access, name in ACCESS_NAMES.items():
        for dim, part in reference[reference["access"] == access].groupby("dim"):
            rhos = sorted(part["rho"].unique())
            rows: list[list[str]] = []
            for label, own in by_label(part):
                rows += _accuracy_rows(label, own, rhos)
            columns = ["Estimator", "", *(f"ρ = {rho:g}" for rho in rhos)]
            tables.append(Table(f"D = {dim:g}, with {name}", columns, rows, keys=2))
    return tables


def _accuracy_rows(label: str, runs: pd.DataFrame, rhos: Sequence[float]) -> Iterator[list[str]]:
    by_rho = pd.DataFrame({rho: summarize(group) for rho, group in runs.groupby("rho")}).reindex(columns=rhos)
    measure = runs["measure"].iloc[0]
    for statistic, title, show in _STATISTICS:
        yield [f"{label}, {_size(runs)}", title.format(measure=measure), *map(show, by_rho.loc[statistic])]


def run_table(title: str, runs: pd.DataFrame, folded: bool = False) -> Table:
    """One row for each problem, estimator and size."""
    rows = []
    for (access, problem, label, _), group in runs.groupby(["access", "problem", "label", "size"]):
        found = summarize(group)
        numbers = [number(found[name]) for name in ("truth", "bias", "spread", "rmse")]
        shares = [percent(found[name]) for name in ("median_relative", "coverage", "flagged")]
        seconds = number(found["seconds"], 2)
        rows.append([access, problem, label, _size(group), *numbers, *shares, seconds, f"{len(group)}"])
    columns = ["Access", "Task", "Estimator", "Size", "Truth", "Bias", "Spread", "RMSE", "Median relative error"]
    return Table(title, [*columns, "Covered", "Flagged", "Seconds", "Runs"], rows, keys=4, folded=folded)
