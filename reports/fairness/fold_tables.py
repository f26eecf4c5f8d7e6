"""Tables of the runs by the paper's recipe, and of their cost. Each may have no rows."""

from collections.abc import Iterator, Sequence

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Table, counted, fixed, number, percent, spread
from depbench.reports.fairness import folds
from depbench.reports.fairness.paper import COUNTERPARTS, OWN_METHOD, PENALTIES, TABLE_1, verdict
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
            row = [task, name, COUNTERPARTS[name], own["setting"].iloc[0], str(len(own))]
            row += _judged(own, "accuracy", their_accuracy, higher_is_better=True)
            row += _judged(own, "deo", their_deo, higher_is_better=False)
            rows.append(row + _means(own, "odds_gap", "majority_rate", "balanced_accuracy"))
    columns = ["Data", "Paper's row", "Method here", "Setting", "Splits", "Accuracy: paper", "here", "verdict"]
    columns += ["DEO: paper", "here", "verdict", "Odds gap", "Majority rate", "Balanced accuracy"]
    note = (
        "Equalised odds at λ = 1 with the paper's stopping rule; mean ± standard deviation over folds. “Better” and "
        "“worse” mean that the 95% interval misses the paper's figure, rounding allowed for. The paper's "
        "preprocessing is unpublished, so a verdict compares two pipelines, not only two penalties."
    )
    return Table("Beside the paper's Table 1", columns, rows, note, keys=4)


def _judged(own: pd.DataFrame, metric: str, theirs: float, higher_is_better: bool) -> list[str]:
    ours = folds.mean_of(own["task"].iloc[0], own[metric])
    return [f"{theirs:.2f}", spread(own[metric]), verdict(ours, theirs, higher_is_better)]


def by_batch(runs: pd.DataFrame) -> Table:
    rows = []
    for task, part in folds.by_task(folds.under_protocol(runs)):
        for label in PENALTIES:
            for batch, own in matching(part, label=label).groupby("batch"):
                row = [task, label, f"{batch:.0f}", str(len(own)), *_means(own, "validation_deo")]
                rows.append(row + [spread(own[metric]) for metric in ("accuracy", "deo", "odds_gap")])
    columns = ["Data", "Method", "Batch", "Splits", "Validation DEO", "Accuracy", "DEO", "Odds gap"]
    note = "Of the batch sizes that ran on the most splits, the lowest validation DEO goes into Table 1."
    return Table("The paper's penalties at each batch size", columns, rows, note, keys=3)


def every_method(runs: pd.DataFrame) -> Table:
    majorities = runs.groupby("task")["majority_rate"].mean()
    rows = []
    for task, label, own in _under_protocol(runs, in_order(runs["label"])):
        row = [f"{task} (majority {fixed(majorities[task])})", label, own["setting"].iloc[0], str(len(own))]
        row += [spread(own["accuracy"]), spread(own["deo"])]
        row += _means(own, "odds_gap", "balanced_accuracy", "parity_gap")
        row.append(percent(own["rule_applied"].mean()))
        row += _means(own, "accuracy_last", "deo_last", "odds_gap_last")
        rows.append(row)
    columns = ["Data", "Method", "Setting", "Splits", "Accuracy", "DEO", "Odds gap", "Balanced accuracy", "Parity gap"]
    columns += ["Rule applied", "Last round: accuracy", "Last round: DEO", "Last round: odds gap"]
    note = (
        "The paper's rule takes the round of lowest validation DEO among those that reach a balanced accuracy of "
        "0.65 (0.55 on Drug). Where no round does, or validation DEO is undefined, the last round stands in. One "
        "weight is not equally strong for two penalties, so this table does not rank them: the frontiers do."
    )
    return Table("Every method under equalised odds at λ = 1", columns, rows, note, keys=3)


def noise_floor(runs: pd.DataFrame) -> Table:
    rows = []
    for task, label, own in _under_protocol(runs, [NO_PENALTY, OWN_METHOD]):
        positives = number(own[["positives_0", "positives_1"]].min(axis=1).mean())
        undefined = f"{own['deo_undefined'].sum():.0f} of {len(own)}"
        means = _means(own, "odds_gap", "deo", "deo_floor")
        rows.append([task, label, positives, undefined, *means, fixed(folds.pooled_deo(own))])
    columns = ["Data", "Method", "Positives in the smaller group", "Folds undefined", "Odds gap", "DEO", "DEO if fair"]
    note = (
        "“DEO if fair” is what a perfectly fair classifier with the same true positive rate would show on test groups "
        "of these sizes, by chance alone. Pooled DEO adds up the folds' counts before comparing the groups."
    )
    if "german" in set(runs["task"]):
        note += " On german, the smaller group is the 37 foreign workers."
    return Table("How small a DEO the test rows can show", [*columns, "Pooled DEO"], rows, note, keys=2)


def _at_papers_weight(runs: pd.DataFrame) -> pd.DataFrame:
    """The audited networks at that weight, and those without a penalty."""
    return runs[runs["lambda"].isin((0, folds.PAPERS_WEIGHT)) & runs["audit_reliable_last"].notna()]


def _audited(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The name of each task, criterion and recipe, and its networks at the main batch size."""
    for task, part in folds.by_task(_at_papers_weight(runs)):
        for (criterion, recipe), own in part.groupby(["criterion", "recipe"]):
            networks = folds.main_batch(own)
            yield f"{task}, {criterion}, {recipe} recipe, {counted(networks['seed'].nunique(), 'split')}", networks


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
        for (recipe, criterion, batch, is_stacked), own in part.groupby(["recipe", "criterion", "batch", "is_stacked"]):
            times = own.groupby("label")["seconds_per_step"].median().reindex(labels)
            trained = "stacked" if is_stacked else "alone"
            rows.append([task, recipe, criterion, f"{batch:.0f}", trained, *(fixed(1e3 * value, 2) for value in times)])
    note = "For one network: its own pass, the penalty, and its share of the penalty's updates. On a CPU, one thread."
    return Table(
        "Milliseconds a training step", ["Data", "Recipe", "Criterion", "Batch", "Trained", *labels], rows, note, keys=5
    )
