"""Tables of bias, spread and error."""

import pandas as pd

from depbench.reports.blocks import Table, number, percent
from depbench.reports.style import in_order
from depbench.reports.truth.summary import (
    ACCESS_NAMES,
    at_reference,
    contests,
    is_behind,
    summarize,
    times_the_leader,
)


def rankings(runs: pd.DataFrame) -> list[Table]:
    results, tables = contests(runs), []
    columns = ["Measure", "Tasks", "Estimator", "Mean relative error", "Times the lowest (95%)", "Verdict"]
    for access, name in ACCESS_NAMES.items():
        rows = []
        for (kind, measure, family), errors in results.items():
            for place, label in enumerate(errors if kind == access else ()):
                ratio = "{} ({} to {})".format(*map(number, times_the_leader(errors, label))) if place else ""
                verdict = "behind" if is_behind(errors, label) else "level" if place else "lowest"
                verdict = verdict if errors.shape[1] > 1 else "alone"
                rows.append([measure, family, label, percent(errors[label].mean()), ratio, verdict])
        if rows:
            tables.append(Table(f"With {name}", columns, rows, keys=3))
    return tables


def _size(runs: pd.DataFrame) -> str:
    access, method = runs["access"].iloc[0], runs["method"].iloc[0]
    unit = "rows" if access == "samples" else "nodes" if method == "chi2-quad" else "draws"
    return f"{runs['size'].iloc[0]:,.0f} {unit}"


def accuracy_tables(runs: pd.DataFrame) -> list[Table]:
    """For each access and dimension: estimators down, ρ across."""
    reference, tables = at_reference(runs[(runs["task"] == "gaussian") & (runs["access"] != "channel")]), []
    for access, name in ACCESS_NAMES.items():
        for dim, part in reference[reference["access"] == access].groupby("dim"):
            rhos, rows = sorted(part["rho"].unique()), []
            for label in in_order(part["label"]):
                own = part[part["label"] == label]
                found = {rho: summarize(group) for rho, group in own.groupby("rho")}
                for statistic, title, show in (
                    ("truth", f"true {own['measure'].iloc[0]}", number),
                    ("bias", "bias", number),
                    ("spread", "spread", number),
                    ("rmse", "RMSE", number),
                    ("relative_rmse", "relative RMSE", percent),
                ):
                    values = [show(found[rho][statistic]) if rho in found else "–" for rho in rhos]
                    rows.append([f"{label}, {_size(own)}", title, *values])
            columns = ["Estimator", "", *(f"ρ = {rho:g}" for rho in rhos)]
            tables.append(Table(f"D = {dim:g}, with {name}", columns, rows, keys=2))
    return tables


def run_table(title: str, runs: pd.DataFrame, folded: bool = False) -> Table:
    """One row for each problem, estimator and size."""
    rows = []
    for (access, problem, label, _), group in runs.groupby(["access", "problem", "label", "size"]):
        found = summarize(group)
        numbers = [number(found[name]) for name in ("truth", "bias", "spread", "rmse")]
        shares = [percent(found[name]) for name in ("median_relative", "coverage", "flagged")]
        rows.append(
            [access, problem, label, _size(group), *numbers, *shares, number(found["seconds"], 2), f"{len(group)}"]
        )
    columns = ["Access", "Task", "Estimator", "Size", "Truth", "Bias", "Spread", "RMSE", "Median relative error"]
    return Table(title, [*columns, "Covered", "Flagged", "Seconds", "Runs"], rows, keys=4, folded=folded)
