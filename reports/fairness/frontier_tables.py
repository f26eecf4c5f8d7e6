"""Tables of the frontiers. Each may have no rows."""

from collections.abc import Sequence

import pandas as pd

from depbench.reports.blocks import Table, difference, fixed, number, setting, spread
from depbench.reports.fairness import folds
from depbench.reports.fairness.frontiers import READS_ATTRIBUTE, Contest
from depbench.reports.style import in_order

_NOT_REACHED = "not reached"


def at_equal_gap(contests: Sequence[Contest], criterion: str) -> Table:
    """One column for each data set, at its main limit."""
    own = [contest for contest in contests if contest.criterion == criterion and contest.main_limit is not None]
    labels = in_order(label for contest in own for label in contest.frontiers)
    rows = [[label, *(_kept(contest, label) for contest in own)] for label in labels]
    if rows:
        rows.append(["no limit, no penalty", *(fixed(contest.plain["score"].mean()) for contest in own)])
        rows.append(["constant guess", *(fixed(contest.guess) for contest in own)])
    columns = [
        f"{contest.task}: {folds.METRIC_NAMES[contest.score]} at {setting(contest.main_limit or 0)}" for contest in own
    ]
    note = "On the test rows. Each gap is the tightest that half of the penalties reach, or else the loosest."
    if READS_ATTRIBUTE in labels:
        note += f" {READS_ATTRIBUTE} alone reads the attribute at test time, and has one setting."
    return Table(f"Kept at equal gap, under {folds.CRITERIA[criterion]}", ["Method", *columns], rows, note)


def _kept(contest: Contest, label: str) -> str:
    assert contest.main_limit is not None
    if label not in contest.frontiers:
        return "–"
    return contest.shown(contest.main_limit, label) if label in contest.at(contest.main_limit) else _NOT_REACHED


def paired_at_equal_gap(contests: Sequence[Contest]) -> Table:
    rows = []
    for contest in contests:
        for limit in contest.limits:
            reference = contest.reference(limit)
            for label, scores in contest.at(limit).items():
                row = [contest.task, contest.criterion, setting(limit), label, str(scores.count()), spread(scores)]
                if reference in (None, label):
                    rows.append([*row, "", ""])
                else:
                    rows.append([*row, reference, difference(contest.less(limit, label, reference))])
    columns = ["Data", "Criterion", "Gap", "Method", "Splits", "Score", "Against", "Paired difference"]
    return Table("Paired differences at every gap", columns, rows, keys=4, folded=True)


def chosen_on_validation(contest: Contest) -> Table:
    limit = contest.main_limit
    chosen = [] if limit is None else [(label, own.chosen(limit)) for label, own in contest.frontiers.items()]
    metrics = [contest.score, contest.gap]
    if contest.score != "r2":
        metrics = list(dict.fromkeys([*metrics, "deo", "accuracy", "balanced_accuracy"]))
    rows = []
    for label, own in chosen:
        if len(own):
            row = [label, own["setting"].iloc[0], str(len(own)), fixed(own["validation_gap"].mean())]
            rows.append(row + [spread(own[f"{metric}_last"]) for metric in metrics])
    names = [folds.METRIC_NAMES[metric] for metric in metrics]
    columns = ["Method", "Setting", "Splits", "Validation gap", *(f"Test {name}" for name in names)]
    title = f"Chosen on validation for {contest.criterion} within {setting(limit or 0)} on {contest.task}"
    note = (
        "Each method's most accurate setting within that mean validation gap; one with no such setting is left out. "
        f"Without a penalty the test {folds.METRIC_NAMES[contest.gap]} is {fixed(contest.plain['gap'].mean())}."
    )
    return Table(title, columns, rows, note, keys=2)


def every_setting(runs: pd.DataFrame) -> Table:
    rows = []
    for task, part in folds.by_task(runs):
        for names, own in part.groupby(["recipe", "criterion", "label", "setting"], sort=False):
            metrics = [f"{name}_last" for name in (*folds.axes_of(own), "deo")]
            batches = [number(own[name].fillna(0).mean()) for name in ("incomplete_batches", "stale_batches")]
            rows.append([task, *names, str(len(own)), *(spread(own[metric]) for metric in metrics), *batches])
    columns = ["Data", "Recipe", "Criterion", "Method", "Setting", "Splits", "Score", "Criterion's gap", "DEO"]
    columns += ["Incomplete batches", "Stale batches"]
    return Table("Every setting at the last round", columns, rows, keys=5, folded=True)
