"""The findings on fairness, in words."""

from collections.abc import Iterator

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import Finding, difference, fixed
from depbench.reports.fairness import folds
from depbench.reports.fairness.figures import METRIC_NAMES
from depbench.reports.fairness.paper import OWN_METHOD, OWN_ROW, TABLE_1, verdict
from depbench.reports.frames import matching
from depbench.reports.style import in_order

_LEAST_GAIN_OVER_GUESSING = 0.01  # The paper prints accuracy to two places.
_LEAST_POSITIVES = 100  # In each group of each test set. With fewer, chance alone gives a DEO of about 0.04.


def findings(runs: pd.DataFrame) -> list[Finding]:
    return [*_against_the_paper(runs), *_best_tuned(runs), *_audit(runs)]


def _against_the_paper(runs: pd.DataFrame) -> Iterator[Finding]:
    published = TABLE_1[OWN_ROW]
    for task, _ in folds.by_task(runs):
        own = folds.paper_protocol(runs, task, OWN_METHOD)
        if task in published and len(own):
            yield _beside_figures(own, *published[task])


def _beside_figures(own: pd.DataFrame, their_accuracy: float, their_deo: float) -> Finding:
    accuracy = folds.mean_of(own, own["accuracy"])
    deo = folds.mean_of(own, own["deo"])
    majority = own["majority_rate"].mean()
    evidence = (
        f"The paper reports {their_accuracy:.2f} and {their_deo:.2f}. Accuracy: "
        f"{verdict(accuracy, their_accuracy, higher_is_better=True)}; DEO: "
        f"{verdict(deo, their_deo, higher_is_better=False)}. The majority rate is {fixed(majority)}, and "
        f"balanced accuracy {fixed(own['balanced_accuracy'].mean())}. A perfectly fair classifier would show a DEO "
        f"of {fixed(own['deo_floor'].mean())} on these test rows."
    )
    if accuracy.value < majority + _LEAST_GAIN_OVER_GUESSING:
        evidence += " The network is no more accurate than always guessing the commoner label."
    undefined = own["deo_undefined"].sum()
    if undefined:
        evidence += f" DEO is undefined in {undefined:.0f} of {len(own)} folds."
    task = own["task"].iloc[0]
    return (
        f"On {task}, {OWN_METHOD} at λ = 1 has accuracy {fixed(accuracy.value)} and DEO {fixed(deo.value)}.",
        evidence,
    )


def _best_tuned(runs: pd.DataFrame) -> Iterator[Finding]:
    """Only where the test rows are enough to see a small DEO."""
    for task, part in folds.by_task(folds.penalised(folds.classifications(runs))):
        if not part[["positives_0", "positives_1"]].min(axis=None) >= _LEAST_POSITIVES:
            continue
        for criterion in folds.DEO_CRITERIA:
            choices = [folds.tuned(runs, task, label, criterion) for label in in_order(part["label"])]
            choices = [choice for choice in choices if len(choice)]
            if choices:
                yield _validations_pick(runs, min(choices, key=_validation_deo))


def _validation_deo(choice: pd.DataFrame) -> float:
    return choice["validation_deo_last"].mean()


def _validations_pick(runs: pd.DataFrame, best: pd.DataFrame) -> Finding:
    task, criterion, label, setting = best[["task", "criterion", "label", "setting"]].iloc[0]
    accuracy_change = difference(folds.paired(runs, best, "accuracy_last"))
    deo_change = difference(folds.paired(runs, best, "deo_last"))
    return (
        f"On {task} under {folds.CRITERIA[criterion]}, validation picks {label} ({setting}): test accuracy "
        f"{fixed(best['accuracy_last'].mean())}, DEO {fixed(best['deo_last'].mean())}.",
        f"Against the unpenalised network, accuracy changes by {accuracy_change} and DEO by {deo_change}.",
    )


def _audit(runs: pd.DataFrame) -> Iterator[Finding]:
    """The task and criterion where the unpenalised network leaves the most dependence, and how penalties do there."""
    plain = matching(runs, method=NO_PENALTY)
    before = plain.groupby(["task", "criterion"])["audit_chi2_last"].mean().dropna()
    if before.empty:
        return
    task, criterion = before.idxmax()
    part = folds.penalised(folds.main_batch(matching(runs, task=task, criterion=criterion)))
    if part.empty:
        return
    weight = part["lambda"].max()
    score, _ = folds.axes_of(part)
    after = part[part["lambda"] == weight].groupby("label")[["audit_chi2_last", f"{score}_last"]].mean()
    after = after.sort_values("audit_chi2_last")
    results = ", ".join(f"{label} {fixed(left)} ({fixed(kept)})" for label, (left, kept) in after.iterrows())
    yield (
        f"The audit finds most dependence on {task} under {folds.CRITERIA[criterion]}: {fixed(before.max())} "
        "without a penalty.",
        f"At λ = {weight:g} what is left (with {METRIC_NAMES[score]}) is: {results}.",
    )
