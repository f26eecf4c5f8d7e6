"""Tables of the fairness runs."""

import pandas as pd

from depbench.reports.blocks import Table, difference, fixed, number, percent, spread
from depbench.reports.fairness import summary
from depbench.reports.fairness.paper import COUNTERPARTS, TABLE_1, verdict
from depbench.reports.style import in_order


def _classification_tasks(runs: pd.DataFrame) -> list[str]:
    return summary.tasks_of(runs[runs["accuracy"].notna()])


def beside_the_paper(runs: pd.DataFrame) -> list[Table]:
    rows = []
    for task in _classification_tasks(runs):
        for name, figures in TABLE_1.items():
            if task in figures and len(own := summary.paper_protocol(runs, task, COUNTERPARTS[name])):
                row = [task, name, COUNTERPARTS[name]]
                for metric, theirs in zip(("accuracy", "deo"), figures[task], strict=True):
                    judged = verdict(summary.mean_of(own, own[metric]), theirs, metric == "accuracy")
                    row += [f"{theirs:.2f}", spread(own[metric]), judged]
                rows.append([*row, fixed(own["majority_rate"].mean()), fixed(own["balanced_accuracy"].mean())])
    columns = [
        "Data",
        "Paper's row",
        "Method here",
        "Accuracy: paper",
        "here",
        "verdict",
        "DEO: paper",
        "here",
        "verdict",
    ]
    note = (
        "Equalised odds at λ = 1 with the paper's stopping rule; mean ± standard deviation over folds. “Better” and "
        "“worse” mean that the 95% interval misses the paper's figure, rounding allowed for. The paper's "
        "preprocessing is unpublished, so a verdict compares two pipelines, not only two penalties."
    )
    columns += ["Majority rate", "Balanced accuracy"]
    return [Table("Beside the paper's Table 1", columns, rows, note, keys=3)] if rows else []


def every_method(runs: pd.DataFrame) -> list[Table]:
    rows = []
    for task in _classification_tasks(runs):
        for label in in_order(runs["label"]):
            if len(own := summary.paper_protocol(runs, task, label)):
                means = [fixed(own[name].mean()) for name in ("balanced_accuracy", "parity_gap", "odds_gap")]
                last = [fixed(own[f"{name}_last"].mean()) for name in ("accuracy", "deo")]
                name = f"{task} (majority {fixed(runs.loc[runs['task'] == task, 'majority_rate'].mean())})"
                applied = percent(own["rule_applied"].mean())
                rows.append(
                    [
                        name,
                        label,
                        own["setting"].iloc[0],
                        spread(own["accuracy"]),
                        spread(own["deo"]),
                        *means,
                        applied,
                        *last,
                    ]
                )
    columns = ["Data", "Method", "Setting", "Accuracy", "DEO", "Balanced accuracy", "Parity gap", "Odds gap"]
    columns += ["Rule applied", "Last round: accuracy", "Last round: DEO"]
    note = (
        "The paper's rule takes the round of lowest validation DEO among those that reach a balanced accuracy of "
        "0.65 (0.55 on Drug). Where no round does, or validation DEO is undefined, the last round stands in."
    )
    return [Table("Every method under equalised odds at λ = 1", columns, rows, note, keys=3)] if rows else []


def tuned_on_validation(runs: pd.DataFrame) -> list[Table]:
    rows = []
    for task in _classification_tasks(runs):
        for criterion in ("odds", "opportunity"):
            for label in in_order(runs.loc[runs["criterion"] == criterion, "label"]):
                if len(own := summary.tuned(runs, task, label, criterion)):
                    scores = [spread(own[f"{name}_last"]) for name in ("accuracy", "deo")]
                    others = [fixed(own[f"{name}_last"].mean()) for name in ("balanced_accuracy", "odds_gap")]
                    validation = fixed(own["validation_deo_last"].mean())
                    rows.append([task, criterion, label, own["setting"].iloc[0], validation, *scores, *others])
    columns = [
        "Data",
        "Criterion",
        "Method",
        "Setting",
        "Validation DEO",
        "Accuracy",
        "DEO",
        "Balanced accuracy",
        "Odds gap",
    ]
    note = (
        "At the last round. Each method's setting has the lowest mean validation DEO among those within "
        f"{summary.ACCURACY_SLACK} of the unpenalised validation accuracy; a method with no such setting is left out."
        " A balanced accuracy of 0.5 is a constant guess, which is fair and useless."
    )
    return [Table("Settings chosen on validation data", columns, rows, note, keys=4)] if rows else []


def noise_floor(runs: pd.DataFrame) -> list[Table]:
    rows = []
    for task in _classification_tasks(runs):
        for label in ("none", "chi2-mc"):
            if len(own := summary.paper_protocol(runs, task, label)):
                positives = number(own[["positives_0", "positives_1"]].min(axis=1).mean())
                undefined = f"{own['deo_undefined'].sum():.0f} of {len(own)}"
                figures = [own["deo"].mean(), own["deo_floor"].mean(), summary.pooled_deo(own)]
                rows.append([task, label, positives, undefined, *map(fixed, figures)])
    columns = [
        "Data",
        "Method",
        "Positives in the smaller group",
        "Folds undefined",
        "DEO",
        "DEO if fair",
        "Pooled DEO",
    ]
    note = (
        "“DEO if fair” is what a perfectly fair classifier with the same true positive rate would show on test groups "
        "of these sizes, by chance alone. Pooled DEO adds up the folds' counts before comparing the groups."
    )
    return [Table("How small a DEO the test rows can show", columns, rows, note, keys=2)] if rows else []


def audit(runs: pd.DataFrame) -> list[Table]:
    part = runs[runs["lambda"].isin((0, 1))]
    groups = {
        f"{task}, {criterion}": summary.main_batch(own).query("`lambda` in (0, 1)")
        for task in summary.tasks_of(part)
        for criterion, own in runs[runs["task"] == task].groupby("criterion")
    }
    labels = in_order(part["label"])
    rows = []
    for name, own in groups.items():
        left = own.groupby("label")["audit_chi2_last"].mean().reindex(labels)
        rows.append([name, *map(fixed, left), percent(own["audit_reliable_last"].mean())])
    note = "Mean chi-square information at λ = 1 and the last round. A value near 0 can be negative."
    return [Table("Dependence left in the test predictions", ["Data", *labels, "Reliable"], rows, note)] if rows else []


def step_times(runs: pd.DataFrame) -> list[Table]:
    part = runs[runs["seconds_per_step"].notna()]
    labels, rows = in_order(part["label"]), []
    for task in summary.tasks_of(part):
        for (criterion, batch), own in part[part["task"] == task].groupby(["criterion", "batch"]):
            times = own.groupby("label")["seconds_per_step"].median().reindex(labels)
            rows.append([task, criterion, f"{batch:g}", *(fixed(1e3 * value, 2) for value in times)])
    note = (
        "One thread. A step is the network's own pass, the penalty, and a quarter of an update where there is a model."
    )
    return (
        [Table("Milliseconds a training step", ["Data", "Criterion", "Batch", *labels], rows, note, keys=3)]
        if rows
        else []
    )


def every_setting(runs: pd.DataFrame) -> Table:
    rows = []
    for task in summary.tasks_of(runs):
        for (criterion, label, setting), own in runs[runs["task"] == task].groupby(
            ["criterion", "label", "setting"], sort=False
        ):
            metrics = [f"{name}_last" for name in summary.axes_of(task, criterion)]
            penalised = own["lambda"].iloc[0] > 0
            gains = [difference(summary.paired(runs, own, name)) if penalised else "" for name in metrics]
            others = [
                fixed(own["audit_chi2_last"].mean()),
                *(number(own[f"{n}_batches"].mean()) for n in ("incomplete", "stale")),
            ]
            rows.append([task, criterion, label, setting, *(spread(own[name]) for name in metrics), *gains, *others])
    columns = ["Data", "Criterion", "Method", "Setting", "Accuracy or R²", "Gap", "Accuracy less unpenalised"]
    columns += ["Gap less unpenalised", "Audit", "Incomplete batches", "Stale batches"]
    return Table("Every setting at the last round", columns, rows, keys=4, folded=True)
