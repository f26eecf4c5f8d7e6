"""Tables of accuracy, reliability, and the tests' level and power."""

import pandas as pd

from depbench.reports.blocks import Table, number, percent
from depbench.reports.statistics import Mean
from depbench.reports.style import in_order
from depbench.reports.tasks.summary import by_problem, labels_of, level_verdict, rejection_rate, scores


def with_interval(rate: Mean) -> str:
    return f"{percent(rate.value)} ({percent(rate.low)} to {percent(rate.high)})" if rate.low <= rate.high else "–"


def score_table(runs: pd.DataFrame) -> Table:
    rows = []
    for label in labels_of(runs):
        found = scores(own := runs[runs["label"] == label])
        counts = [f"{found[f'{part}hits']} of {found[f'{part}tasks']}" for part in ("", "bmi_")]
        shares = [found["off"], found["coverage"], found["bad_if_reliable"], found["reliable_if_bad"]]
        shares.append(1 - found["reliable_if_good"])
        rows.append([own["measure"].iloc[0], label, *counts, *map(percent, shares), number(found["seconds"], 2)])
    columns = ["Measure", "Estimator", "Tasks within 25%", "BMI tasks within 25%", "Median relative error", "Covered"]
    columns += ["Reliable ones that are bad", "Bad ones marked reliable", "Good ones marked unreliable", "Seconds"]
    note = (
        "The counts and the median are over the tasks that an estimator covers and whose truth is finite and above 0. "
        "Coverage is of 95% intervals, where the truth is finite. Seconds are the median time of one estimate."
    )
    return Table(f"At {runs['size'].iloc[0]:,.0f} rows", columns, rows, note, keys=2)


def problem_table(runs: pd.DataFrame) -> Table:
    """Of one estimator."""
    rows = [
        [
            row.problem,
            f"{row.size:,.0f}",
            *map(number, (row.truth, row.bias, row.rmse, row.miss)),
            *map(percent, (row.off, row.covered, row.flagged)),
            number(row.seconds, 2),
            f"{row.runs}",
        ]
        for row in by_problem(runs).itertuples()
    ]
    columns = ["Task", "Rows", "Truth", "Bias", "RMSE", "Median error", "Median relative error", "Covered", "Flagged"]
    return Table("Every task", [*columns, "Seconds", "Runs"], rows, keys=2, folded=True)


def break_table(broken: pd.DataFrame) -> list[Table]:
    rows = [
        [row.family, row.problem, number(row.truth), number(row.estimate), percent(row.flagged)]
        for row in broken.itertuples()
    ]
    columns = ["Family", "Task", "Truth", "Median estimate", "Marked unreliable"]
    return [Table("Badly wrong in half the runs or more", columns, rows, keys=2)] if rows else []


def rejection_tables(runs: pd.DataFrame) -> list[Table]:
    tables = []
    for independent, title in ((True, "False positives"), (False, "Power")):
        if (part := runs[(runs["independent"] > 0) == independent]).empty:
            continue
        problems, rows = list(part["problem"].unique()), []
        for label in in_order(list(part["label"])):
            own = part[part["label"] == label]
            rates = [percent(rejection_rate(own[own["problem"] == problem]).value) for problem in problems]
            whole, cost = rejection_rate(own), number(own["seconds"].median(), 2)
            last = level_verdict(whole) if independent else cost
            rows.append([label, *rates, with_interval(whole), f"{own['repeats'].sum():,.0f}", last])
        columns = ["Test", *problems, "Together (95%)", "Tests run", "3% to 7%" if independent else "Seconds a test"]
        tables.append(Table(title, columns, rows))
    return tables
