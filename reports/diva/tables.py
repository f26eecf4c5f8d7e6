"""Tables of one task's DIVA arms."""

import math
from collections.abc import Sequence

import pandas as pd

from depbench.reports.blocks import Table, difference, fixed, number, percent
from depbench.reports.diva.summary import PAPER, Arm, headline_metric, metric_name, papers_gain


def with_error(values: pd.Series) -> str:
    """The mean and its standard error."""
    return fixed(values.mean()) + (f" ± {fixed(values.sem())}" if values.count() > 1 else "")


def scores(arms: Sequence[Arm]) -> Table:
    task, first = arms[0].task, arms[0].runs
    if task == "malaria":
        metrics = {"auc": "ROC AUC", "accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"}
        note = f"Guessing “parasitised” has accuracy {fixed(first['majority'].mean())}."
    else:
        metrics = {"accuracy": "Accuracy", "auc": "ROC AUC", "accuracy_fresh": "Accuracy, fresh digits"}
        note = "Scores are on the training digits at 75°, as published. Fresh digits were never seen at any angle."
    metrics[f"unlabelled_{headline_metric(task)}"] = f"Unlabelled domain, {metric_name(task)}"

    def published(arm: Arm) -> str:
        figure = PAPER.get(task, {}).get(arm.weight) if arm.method in ("none", "chi2-eq11") else None
        return f"{fixed(figure[0])} ± {fixed(figure[1])}" if figure else ""

    rows = [
        [arm.name, f"{len(arm.runs)}", with_error(arm.runs[headline_metric(task)]), published(arm)]
        + [with_error(arm.runs[metric]) for metric in list(metrics)[1:]]
        for arm in arms
    ]
    titles = list(metrics.values())
    note = f"Mean ± standard error over seeds. Compare an arm that has one seed in the next table. {note}"
    return Table("On the unseen domain", ["Arm", "Seeds", titles[0], "The paper's", *titles[1:]], rows, note)


def changes(arms: Sequence[Arm]) -> Table:
    task = arms[0].task

    def against_paper(arm: Arm) -> str:
        high = arm.change(headline_metric(task)).high
        if not arm.acts or math.isnan(high):
            return ""
        if arm.plain[headline_metric(task)].mean() + papers_gain(task) > 1:
            return "no room for it"
        return "ruled out" if high < papers_gain(task) else "not ruled out"

    rows = [
        [arm.name, arm.verdict(), difference(arm.change(headline_metric(task))), against_paper(arm)]
        for arm in arms
        if arm.method != "none"
    ]
    gain = f"The paper's gain of {fixed(papers_gain(task), 3, '+')}" if task in PAPER else ""
    note = (
        "Paired by seed, with 95% intervals that are not widened for the number of arms. An inert arm's gradient is "
        "under a thousandth of the loss's in the median epoch. Whatever it changes is a small push that training has "
        "amplified, as it would amplify rounding."
    )
    columns = ["Arm", "Verdict", f"Change in {metric_name(task)}", gain]
    return Table("Against λ = 0", columns[: 3 + bool(gain)], [row[: 3 + bool(gain)] for row in rows], note, keys=2)


def dependence(arms: Sequence[Arm]) -> Table:
    def audited(arm: Arm, metric: str) -> str:
        share = f" ({percent(arm.share(metric))})" if arm.weight else ""
        return with_error(arm.runs[metric]) + share

    rows = [
        [
            arm.name,
            *(number(arm.runs[name].mean(), 2) for name in ("gradient_ratio", "largest_gradient_ratio")),
            *(audited(arm, metric) for metric in ("dcor", "dcor_mean_code")),
            with_error(arm.runs["domain_accuracy"]),
            number(1000 * arm.runs["seconds_per_step"].mean(), 2),
        ]
        for arm in arms
    ]
    columns = [
        "Arm",
        "Gradient ratio",
        "At most",
        "dCor², sampled codes",
        "dCor², mean codes",
        "Domain from z_y",
        "ms a step",
    ]
    note = (
        "The ratio is ‖λ∇penalty‖ / ‖∇loss‖ over the encoders of z_d and z_y, in the median epoch and at its largest. "
        "dCor² between z_d and z_y is measured on held-out images of the training domains; no arm here trains on it "
        "unless it is named dcor. In brackets is its share of that at λ = 0. The domain is read from the mean "
        f"of z_y by a two-layer probe; guessing gives {fixed(arms[0].runs['domain_majority'].mean())}. Step times are "
        "from cells that shared their machine."
    )
    return Table("What the penalty did to the codes", columns, rows, note)
