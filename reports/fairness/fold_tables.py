"""Tables of the fairness runs. Each may have no rows."""

from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Table, difference, fixed, number, percent, spread
from depbench.reports.fairness import folds
from depbench.reports.fairness.paper import COUNTERPARTS, OWN_METHOD, TABLE_1, verdict
from depbench.reports.frames import matching
from depbench.reports.style import in_order


def _means(runs: pd.DataFrame, *metrics: str) -> list[str]:
    return [fixed(runs[metric].mean()) for metric in metrics]


def _under_protocol(runs: pd.DataFrame, labels: Sequence[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each classification task and each of these labels that ran under the paper's protocol, with its folds."""
    for task, _ in folds.by_task(folds.classifications(runs)):
        for label in labels:
            own = folds.paper_protocol(runs, task, label)
            if len(own):
                yield task, label, own


def beside_the_paper(runs: pd.DataFrame) -> Table:
    rows = []
    for task, _ in folds.by_task(runs):
        for name, figures in TABLE_1.items():
            own = folds.paper_protocol(runs, task, COUNTERPARTS[name])
            if task not in figures or own.empty:
                continue
            their_accuracy, their_deo = figures[task]
            accuracy = _judged(own, "accuracy", their_accuracy, higher_is_better=True)
            deo = _judged(own, "deo", their_deo, higher_is_better=False)
            rates = _means(own, "majority_rate", "balanced_accuracy")
            rows.append([task, name, COUNTERPARTS[name], *accuracy, *deo, *rates])
    columns = ["Data", "Paper's row", "Method here", "Accuracy: paper", "here", "verdict"]
    columns += ["DEO: paper", "here", "verdict", "Majority rate", "Balanced accuracy"]
    note = (
        "Equalised odds at λ = 1 with the paper's stopping rule; mean ± standard deviation over folds. “Better” and "
        "“worse” mean that the 95% interval misses the paper's figure, rounding allowed for. The paper's "
        "preprocessing is unpublished, so a verdict compares two pipelines, not only two penalties."
    )
    return Table("Beside the paper's Table 1", columns, rows, note, keys=3)


def _judged(own: pd.DataFrame, metric: str, theirs: float, higher_is_better: bool) -> list[str]:
    ours = folds.mean_of(own, own[metric])
    return [f"{theirs:.2f}", spread(own[metric]), verdict(ours, theirs, higher_is_better)]


def every_method(runs: pd.DataFrame) -> Table:
    majorities = runs.groupby("task")["majority_rate"].mean()
    rows = []
    for task, label, own in _under_protocol(runs, in_order(runs["label"])):
        row = [f"{task} (majority {fixed(majorities[task])})", label, own["setting"].iloc[0]]
        row += [spread(own["accuracy"]), spread(own["deo"])]
        row += _means(own, "balanced_accuracy", "parity_gap", "odds_gap")
        row.append(percent(own["rule_applied"].mean()))
        row += _means(own, "accuracy_last", "deo_last")
        rows.append(row)
    columns = ["Data", "Method", "Setting", "Accuracy", "DEO", "Balanced accuracy", "Parity gap", "Odds gap"]
    columns += ["Rule applied", "Last round: accuracy", "Last round: DEO"]
    note = (
        "The paper's rule takes the round of lowest validation DEO among those that reach a balanced accuracy of "
        "0.65 (0.55 on Drug). Where no round does, or validation DEO is undefined, the last round stands in."
    )
    return Table("Every method under equalised odds at λ = 1", columns, rows, note, keys=3)


def tuned_on_validation(runs: pd.DataFrame) -> Table:
    rows: list[list[str]] = []
    for task, part in folds.by_task(folds.classifications(runs)):
        for criterion in folds.DEO_CRITERIA:
            rows += _tuned_rows(part, task, criterion)
    columns = ["Data", "Criterion", "Method", "Setting", "Validation DEO", "Accuracy", "DEO", "Balanced accuracy"]
    note = (
        "At the last round. Each method's setting has the lowest mean validation DEO among those within "
        f"{folds.ACCURACY_SLACK} of the unpenalised validation accuracy; a method with no such setting is left out."
        " A balanced accuracy of 0.5 is a constant guess, which is fair and useless."
    )
    return Table("Settings chosen on validation data", [*columns, "Odds gap"], rows, note, keys=4)


def _tuned_rows(runs: pd.DataFrame, task: str, criterion: str) -> Iterator[list[str]]:
    for label in in_order(matching(runs, criterion=criterion)["label"]):
        own = folds.tuned(runs, task, label, criterion)
        if own.empty:
            continue
        row = [task, criterion, label, own["setting"].iloc[0], *_means(own, "validation_deo_last")]
        row += [spread(own["accuracy_last"]), spread(own["deo_last"])]
        yield row + _means(own, "balanced_accuracy_last", "odds_gap_last")


def noise_floor(runs: pd.DataFrame) -> Table:
    rows = []
    for task, label, own in _under_protocol(runs, [NO_PENALTY, OWN_METHOD]):
        positives = number(own[["positives_0", "positives_1"]].min(axis=1).mean())
        undefined = f"{own['deo_undefined'].sum():.0f} of {len(own)}"
        rows.append([task, label, positives, undefined, *_means(own, "deo", "deo_floor"), fixed(folds.pooled_deo(own))])
    columns = ["Data", "Method", "Positives in the smaller group", "Folds undefined", "DEO", "DEO if fair"]
    note = (
        "“DEO if fair” is what a perfectly fair classifier with the same true positive rate would show on test groups "
        "of these sizes, by chance alone. Pooled DEO adds up the folds' counts before comparing the groups."
    )
    if "german" in set(runs["task"]):
        note += " On german, the smaller group is the 37 foreign workers."
    return Table("How small a DEO the test rows can show", [*columns, "Pooled DEO"], rows, note, keys=2)


def _at_papers_weight(runs: pd.DataFrame) -> pd.DataFrame:
    """The networks at that weight, and those without a penalty."""
    return runs[runs["lambda"].isin((0, folds.PAPERS_WEIGHT))]


def _audited(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The name of each task and criterion, and its networks at the main batch size."""
    for task, part in folds.by_task(runs):
        for criterion, own in part.groupby("criterion"):
            networks = _at_papers_weight(folds.main_batch(own))
            if len(networks):
                yield f"{task}, {criterion}", networks


def audit(runs: pd.DataFrame) -> Table:
    labels = in_order(_at_papers_weight(runs)["label"])
    rows = []
    for name, own in _audited(runs):
        left = own.groupby("label")["audit_chi2_last"].mean().reindex(labels)
        rows.append([name, *map(fixed, left), percent(own["audit_reliable_last"].mean())])
    note = "Mean chi-square information at λ = 1 and the last round. A value near 0 can be negative."
    return Table("Dependence left in the test predictions", ["Data", *labels, "Reliable"], rows, note)


def leaks(runs: pd.DataFrame) -> Table:
    labels = in_order(_at_papers_weight(runs)["label"])
    rows = []
    for name, own in _audited(runs):
        left = own.groupby("label")["leak"].mean().reindex(labels)
        if left.notna().any():
            rows.append([name, *map(fixed, left)])
    note = (
        "The mean leak in nats, by depbench.audit on the test scores, at λ = 1 and the round that the stopping rule "
        "picks. A value near 0 can be negative. It means that no probe read more, not that nothing is left."
    )
    return Table("What the strongest probe reads of the attribute", ["Data", *labels], rows, note)


def step_times(runs: pd.DataFrame) -> Table:
    networks = runs[runs["seconds_per_step"].notna()]
    labels = in_order(networks["label"])
    rows = []
    for task, part in folds.by_task(networks):
        for (criterion, batch), own in part.groupby(["criterion", "batch"]):
            times = own.groupby("label")["seconds_per_step"].median().reindex(labels)
            rows.append([task, criterion, f"{batch:g}", *(fixed(1e3 * value, 2) for value in times)])
    note = (
        "One thread. A step is the network's own pass, the penalty, and a quarter of an update where there is a model."
    )
    return Table("Milliseconds a training step", ["Data", "Criterion", "Batch", *labels], rows, note, keys=3)


def every_setting(runs: pd.DataFrame) -> Table:
    rows = []
    for task, part in folds.by_task(runs):
        for (criterion, label, setting), own in part.groupby(["criterion", "label", "setting"], sort=False):
            rows.append([task, criterion, label, setting, *_setting_scores(part, own)])
    columns = ["Data", "Criterion", "Method", "Setting", "Accuracy or R²", "Gap", "Accuracy less unpenalised"]
    columns += ["Gap less unpenalised", "Audit", "Incomplete batches", "Stale batches"]
    return Table("Every setting at the last round", columns, rows, keys=4, folded=True)


def _setting_scores(runs: pd.DataFrame, own: pd.DataFrame) -> list[str]:
    metrics = [f"{name}_last" for name in folds.axes_of(own)]
    scores = [spread(own[metric]) for metric in metrics]
    gains = ["", ""]
    if own["lambda"].iloc[0] > 0:
        gains = [difference(folds.paired(runs, own, metric)) for metric in metrics]
    batches = [number(own[name].mean()) for name in ("incomplete_batches", "stale_batches")]
    return [*scores, *gains, *_means(own, "audit_chi2_last"), *batches]
