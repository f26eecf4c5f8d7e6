"""The findings and the order of the sections on fairness."""

from collections.abc import Iterator

import pandas as pd

from depbench.reports.blocks import Chapter, Section, difference, fixed
from depbench.reports.fairness import figures, summary, tables
from depbench.reports.fairness.paper import TABLE_1, verdict
from depbench.reports.style import in_order

Finding = tuple[str, str]


def fairness_chapter(cells: pd.DataFrame) -> Chapter:
    if (runs := summary.fairness_runs(cells)).empty:
        return Chapter()
    sections = [
        Section(
            "Fairness: Table 1",
            f"{_scale(runs)} DEO is the gap between the groups' true positive rates; the odds gap is the larger of "
            "that and the gap in false positive rates.",
            [*tables.beside_the_paper(runs), *tables.every_method(runs), *tables.noise_floor(runs)],
        ),
        Section("Fairness: tuned penalties", "", tables.tuned_on_validation(runs)),
        Section(
            "Fairness: accuracy against unfairness",
            "On crime, the gaps are absolute correlations with the attribute." if "crime" in set(runs["task"]) else "",
            figures.frontiers(runs),
        ),
        Section(
            "Fairness: against the unpenalised network",
            "Each penalised network shares its folds, initial weights and batches with an unpenalised one. Intervals "
            "allow for the overlap of folds; on a fixed test set they cover the seeds, "
            "not that set's own sampling error.",
            [*figures.paired_differences(runs), tables.every_setting(runs)],
        ),
        Section(
            "Fairness: audit and cost",
            "The audit fits a fresh, debiased chi2-mc to the test scores. Training never saw it, and it chooses among "
            "richer models than any penalty uses.",
            [*tables.audit(runs), *tables.step_times(runs)],
        ),
    ]
    return Chapter([*_against_the_paper(runs), *_best_tuned(runs), *_audit(runs)], sections)


def _scale(runs: pd.DataFrame) -> str:
    splits = ", ".join(f"{task} {runs.loc[runs['task'] == task, 'seed'].nunique()}" for task in summary.tasks_of(runs))
    made_up = " The data set “generated” is made up." if "generated" in set(runs["task"]) else ""
    return (
        f"Splits run: {splits}, for {runs['rounds'].max():g} rounds. The paper runs 200 splits for 100 rounds.{made_up}"
    )


def _against_the_paper(runs: pd.DataFrame) -> Iterator[Finding]:
    for task in summary.tasks_of(runs):
        own = summary.paper_protocol(runs, task, "chi2-mc")
        if task not in TABLE_1["NN + CHI2MC"] or own.empty:
            continue
        accuracy, deo = (summary.mean_of(own, own[name]) for name in ("accuracy", "deo"))
        theirs = TABLE_1["NN + CHI2MC"][task]
        evidence = (
            f"The paper reports {theirs[0]:.2f} and {theirs[1]:.2f}. Accuracy: {verdict(accuracy, theirs[0], True)}; "
            f"DEO: {verdict(deo, theirs[1], False)}. The majority rate is {fixed(own['majority_rate'].mean())}, and "
            f"balanced accuracy {fixed(own['balanced_accuracy'].mean())}. A perfectly fair classifier would show a DEO "
            f"of {fixed(own['deo_floor'].mean())} on these test rows."
        )
        if accuracy.value < own["majority_rate"].mean() + 0.01:
            evidence += " The network is no more accurate than always guessing the commoner label."
        if undefined := own["deo_undefined"].sum():
            evidence += f" DEO is undefined in {undefined:.0f} of {len(own)} folds."
        yield f"On {task}, chi2-mc at λ = 1 has accuracy {fixed(accuracy.value)} and DEO {fixed(deo.value)}.", evidence


def _best_tuned(runs: pd.DataFrame) -> Iterator[Finding]:
    """Only where the test rows are enough to see a small DEO."""
    for task in summary.tasks_of(runs[runs["accuracy"].notna()]):
        part = runs[(runs["task"] == task) & (runs["lambda"] > 0)]
        if part.empty or not part[["positives_0", "positives_1"]].min(axis=None) >= 100:
            continue
        for criterion in ("odds", "opportunity"):
            choices = [summary.tuned(runs, task, label, criterion) for label in in_order(part["label"])]
            if choices := [choice for choice in choices if len(choice)]:
                best = min(choices, key=lambda choice: choice["validation_deo_last"].mean())
                gains = [difference(summary.paired(runs, best, name)) for name in ("accuracy_last", "deo_last")]
                yield (
                    f"On {task} under {summary.CRITERIA[criterion]}, validation picks {best['label'].iloc[0]} "
                    f"({best['setting'].iloc[0]}): test accuracy {fixed(best['accuracy_last'].mean())}, "
                    f"DEO {fixed(best['deo_last'].mean())}.",
                    f"Against the unpenalised network, accuracy changes by {gains[0]} and DEO by {gains[1]}.",
                )


def _audit(runs: pd.DataFrame) -> Iterator[Finding]:
    """The task and criterion where the unpenalised network leaves the most dependence, and how penalties do there."""
    before = runs[runs["method"] == "none"].groupby(["task", "criterion"])["audit_chi2_last"].mean().dropna()
    if before.empty:
        return
    task, criterion = before.idxmax()
    part = summary.main_batch(runs[(runs["task"] == task) & (runs["criterion"] == criterion)])
    if (part := part[part["lambda"] == part["lambda"].max()]).empty or part["lambda"].iloc[0] == 0:
        return
    score = summary.axes_of(task, criterion)[0]
    after = part.groupby("label")[["audit_chi2_last", f"{score}_last"]].mean().sort_values("audit_chi2_last")
    yield (
        f"The audit finds most dependence on {task} under {summary.CRITERIA[criterion]}: {fixed(before.max())} "
        "without a penalty.",
        f"At λ = {part['lambda'].iloc[0]:g} what is left (with {'R²' if score == 'r2' else score}) is: "
        + ", ".join(f"{label} {fixed(left)} ({fixed(kept)})" for label, (left, kept) in after.iterrows())
        + ".",
    )
