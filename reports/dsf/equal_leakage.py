"""Methods side by side at equal leakage, on one task's chosen runs."""

import pandas as pd

from depbench.core.leakage import ALLOWED_LEAK, merit
from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Pick, Table, counted, difference, fixed, spread
from depbench.reports.dsf.paper import LABEL
from depbench.reports.dsf.settings import MEAN_CODE, SAMPLED, View, paired, short_title_of
from depbench.reports.frames import matching
from depbench.reports.margins import lead
from depbench.reports.style import by_label


def limit(runs: pd.DataFrame) -> float:
    """The s-accuracy that a code may show."""
    return float(runs["s_majority"].mean() + ALLOWED_LEAK)


def is_within_limit(own: pd.DataFrame, view: View) -> bool:
    return bool(own[view.read].mean() <= limit(own))


def leaks_more(runs: pd.DataFrame, method: str, rival: str) -> bool:
    """Whether a lead of the method may have been bought with leakage: it shows more s than the limit and the rival."""
    own = matching(runs, method=method)
    theirs = matching(runs, method=rival)
    return not is_within_limit(own, SAMPLED) and bool(own[SAMPLED.read].mean() > theirs[SAMPLED.read].mean())


def contenders(runs: pd.DataFrame) -> pd.DataFrame:
    """The methods that learn to hide s in a code."""
    return runs[~runs["method"].isin([NO_PENALTY, LABEL])]


def tables(runs: pd.DataFrame) -> list[Table]:
    views = [view for view in (SAMPLED, MEAN_CODE) if not merits(contenders(runs), view).empty]
    return [_table(runs, view) for view in views]


def _table(runs: pd.DataFrame, view: View) -> Table:
    leader = merits(contenders(runs), view).mean().idxmax()
    rows = []
    for method, own in by_label(runs):
        row = [method, "yes" if is_within_limit(own, view) else "no", spread(own[view.read]), spread(own[view.y])]
        for metric in (view.read, view.y):
            row.append("" if method == leader else difference(paired(runs, method, leader, metric)))
        rows.append(row)
    columns = ["Method", "Within the limit", "s", "y", f"s, less {leader}'s", f"y, less {leader}'s"]
    note = (
        f"s is the higher of two accuracies: the probe's, and depbench.audit's. The limit is {fixed(limit(runs))}. A "
        "difference in y is at equal leakage only between methods that are both within it. Differences are paired by "
        "seed, with 95% intervals."
    )
    return Table(f"At equal leakage, from {view.title}", columns, rows, note, keys=2)


def merits(runs: pd.DataFrame, view: View) -> pd.DataFrame:
    """On the test images: a row for each seed, and a column for each method."""
    scores = [merit(*run) for run in runs[[view.y, view.read, "s_majority"]].to_numpy()]
    return runs.assign(score=scores).pivot_table(index="seed", columns="method", values="score")


def picks(runs: pd.DataFrame, task: str) -> list[Pick]:
    """By the mean code, since whoever has the encoder can leave its noise out."""
    table = merits(contenders(runs), MEAN_CODE).dropna()
    if table.empty:
        return []
    found = lead(table, "seed", higher_is_better=True)
    own = matching(runs, method=found.method)
    sure = (
        f"Without noise, y {fixed(own[MEAN_CODE.y].mean())} and s {fixed(own[MEAN_CODE.read].mean())}, on "
        f"{counted(len(table), 'seed')} of {counted(own['test_rows'].mean(), 'test image')}. {found.margin}"
    )
    breaks = f"Guessing s gives {fixed(own['s_majority'].mean())}. A stronger probe may read more."
    axis = f"y-accuracy less excess leak, {counted(len(table), 'seed')}"
    subject = f"hiding a nuisance in {short_title_of(task)}"
    return [Pick("loss", subject, found.method, sure, breaks, found.scores, axis)]
