"""Each estimator's accuracy on some hard tasks, in all and by kind."""

import pandas as pd

from depbench.reports.blocks import Table, number, percent
from depbench.reports.frames import matching
from depbench.reports.hard.runs import CLOSE
from depbench.reports.tasks.scores import by_estimator
from depbench.reports.tasks.trust import out_of


def accuracy_table(runs: pd.DataFrame, title: str) -> Table:
    rows = [_accuracy_row(label, own) for label, own in by_estimator(runs)]
    columns = ["Measure", "Estimator", "Tasks", "Seeds", "Within 25%", "Within 10%", "Median relative error"]
    columns += ["Zero read within 0.03", "Median seconds", "Most seconds"]
    note = (
        "Counts are of runs, one for each task and seed. Relative errors are of finite truths above 0. Tasks that an "
        "estimator does not take are left out of its row. Seconds are CPU time on one thread."
    )
    return Table(title, columns, rows, note, keys=2)


def _accuracy_row(label: str, runs: pd.DataFrame) -> list[str]:
    off = runs["relative"].dropna().abs()
    return [
        runs["measure"].iloc[0],
        label,
        f"{runs['problem'].nunique()}",
        f"{runs['seed'].nunique()}",
        out_of(runs.loc[off.index, "good"]),
        out_of(off <= CLOSE),
        percent(off.median()),
        out_of(matching(runs, truth=0)["good"]),
        number(runs["seconds"].median(), 2),
        number(runs["seconds"].max(), 2),
    ]


def kind_table(runs: pd.DataFrame, title: str) -> Table:
    finite = runs[runs["relative"].notna() | (runs["truth"] == 0)]
    kinds = list(finite["difficulty"].unique())
    rows = []
    for label, own in by_estimator(finite):
        counts = [_good_runs(matching(own, difficulty=kind)) for kind in kinds]
        rows.append([own["measure"].iloc[0], label, *counts])
    note = "Runs within 25% of a finite truth, or within 0.03 of a truth of 0, and all such runs."
    return Table(title, ["Measure", "Estimator", *(kind.capitalize() for kind in kinds)], rows, note, keys=2)


def _good_runs(runs: pd.DataFrame) -> str:
    return f"{runs['good'].sum()} of {len(runs)}" if len(runs) else "–"
