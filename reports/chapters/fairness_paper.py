"""The fairness pipeline beside Table 1 of "Chi-square Information for Invariant Learning" (Sattigeri et al. 2020).

Its protocol is equalised odds at λ = 1, with the paper's own recipe and stopping rule. Every choice among settings
looks at validation rows only. Each function takes the frame of folds that ``fairness`` makes.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from depbench.harness.cells import NO_PENALTY
from depbench.reports.blocks import (
    Finding,
    Section,
    Table,
    counted,
    duration,
    fixed,
    listed,
    number,
    percent,
    span_of,
    whole,
)
from depbench.reports.frames import matching
from depbench.reports.leaderboard import Metric, leaderboard, most_common, out_of, with_deviation
from depbench.reports.margins import NO_DIFFERENCE, verdict
from depbench.reports.statistics import Mean, mean_interval

RECIPE = "paper"
MIN_GAIN_OVER_GUESSING = 0.01  # The paper prints accuracy to two places.
GAPS_TEXT = (
    "DEO is the gap between the groups' true positive rates; the odds gap is the larger of that and the gap in false "
    "positive rates."
)

# The paper's (accuracy, DEO), by its row and data set.
_TABLE_1 = {
    "Naive SVM": {"compas": (0.72, 0.14), "adult": (0.80, 0.09), "german": (0.74, 0.12), "drug": (0.81, 0.22)},
    "Mary et al.": {"compas": (0.96, 0.00), "adult": (0.83, 0.03), "german": (0.73, 0.25), "drug": (0.78, 0.00)},
    "NN + KDE": {"compas": (0.83, 0.09), "adult": (0.76, 0.00), "german": (0.73, 0.19), "drug": (0.85, 0.06)},
    "NN + CHI2MC": {"compas": (0.83, 0.10), "adult": (0.84, 0.02), "german": (0.68, 0.24), "drug": (0.84, 0.10)},
}
# The nearest method here. Mary's own networks differ from the paper's, but share the penalty.
_COUNTERPARTS = {
    "Naive SVM": "svm",
    "Mary et al.": "chi2-kde (Mary)",
    "NN + KDE": "chi2-kde (Mary)",
    "NN + CHI2MC": "chi2-mc",
}
_PROPOSED_ROW = "NN + CHI2MC"
_PROPOSED = _COUNTERPARTS[_PROPOSED_ROW]
_PENALTIES = (_PROPOSED, _COUNTERPARTS["NN + KDE"])
_WEIGHT = 1
_SPLITS = {"adult": 20, "compas": 200, "german": 200, "drug": 200}
_BATCHES = (100, 250, 1000)

SPLITS = Metric("seed", "Splits", show=whole, summary="count")
SETTING = Metric("setting", "Setting", show=str, summary=most_common)
_mean = partial(Metric, show=fixed)
_ACCURACY = _mean("accuracy", "Accuracy", "higher", summary=with_deviation)
_DEO = _mean("deo", "DEO", "lower", summary=with_deviation)
_ODDS_GAP = _mean("odds_gap", "Odds gap", "lower")
_BALANCED = _mean("balanced_accuracy", "Balanced accuracy", "higher")
_MAJORITY = _mean("majority_rate", "Majority rate")
_EVERY_METHOD = (
    SETTING,
    SPLITS,
    _ACCURACY,
    _MAJORITY,
    _DEO,
    _ODDS_GAP,
    _BALANCED,
    _mean("parity_gap", "Parity gap", "lower"),
    Metric("rule_applied", "Rule applied", show=percent),
    _mean("accuracy_last", "Last round: accuracy", "higher"),
    _mean("deo_last", "Last round: DEO", "lower"),
    _mean("odds_gap_last", "Last round: odds gap", "lower"),
)
_NOISE_FLOOR = (
    Metric("fewest_positives", "Positives in the smaller group", show=number),
    Metric("deo_undefined", "Folds undefined", show=percent, summary=out_of),
    _ODDS_GAP,
    _mean("deo", "DEO", "lower"),
    _mean("deo_floor", "DEO if fair"),
    _mean("pooled_deo", "Pooled DEO", "lower"),
)
_BY_METHOD = {"task": "Data", "label": "Method"}
_AUDIT_TEXT = (
    "The audit fits a fresh, debiased chi2-mc to the test scores. Training never saw it, and it chooses among "
    "richer models than any penalty uses. One weight is not equally strong for two penalties, so these figures do "
    "not rank them."
)


def mean_of_folds(runs: pd.DataFrame, column: str) -> Mean:
    """Of one task, with the allowance for folds that overlap."""
    return mean_interval(runs[column], runs["overlap"].iloc[0])


def main_batch(runs: pd.DataFrame) -> pd.DataFrame:
    """Of one task and criterion: the baselines, and the batch size at which most settings were run."""
    counts = runs.drop_duplicates(["label", "setting"]).groupby("batch").size()
    if counts.empty:
        return runs
    return runs[runs["is_baseline"] | (runs["batch"] == counts.idxmax())]


def _under_protocol(runs: pd.DataFrame) -> pd.DataFrame:
    own = matching(runs[runs["r2"].isna()], recipe=RECIPE, criterion="odds")
    return own[own["lambda"].isin((0, _WEIGHT)) | own["is_baseline"]]


def _chosen(runs: pd.DataFrame) -> pd.DataFrame:
    """For each task and method: of the batch sizes that ran on the most splits, that with the lowest validation DEO.

    On a fixed test set that is its mean. In cross-validation each fold goes by its own, since the others' validation
    rows are its test rows. Where DEO is undefined, the smallest batch is taken.
    """
    protocol = _under_protocol(runs)
    settings = protocol.groupby(["task", "label", "setting"])["validation_deo"]
    splits = settings.transform("size")
    deo = protocol["validation_deo"].where(protocol["overlap"] > 0, settings.transform("mean"))
    candidates = protocol.assign(selection=deo)[
        splits == splits.groupby([protocol["task"], protocol["label"]]).transform("max")
    ]
    chosen = candidates.sort_values(["selection", "batch"]).drop_duplicates(["task", "label", "seed"])
    return protocol[protocol.index.isin(chosen.index)]


def _against(own: pd.DataFrame, metric: Metric, theirs: float, rounding: float = 0.005) -> str:
    """How the 95% interval of a metric stands to a figure that was printed to two places."""
    ours = mean_of_folds(own, metric.column)
    low, high = ours.low - theirs - rounding, ours.high - theirs + rounding
    gain = Mean(ours.value - theirs, low, high) if metric.better == "higher" else Mean(theirs - ours.value, -high, -low)
    outcome = verdict(gain)
    return "matches" if outcome == NO_DIFFERENCE and abs(gain.value) <= rounding else outcome


def findings(runs: pd.DataFrame) -> Iterator[Finding]:
    """The paper's own method, on each of its data sets."""
    published = _TABLE_1[_PROPOSED_ROW]
    for task, part in _chosen(runs).groupby("task", sort=False):
        own = matching(part, label=_PROPOSED)
        if task in published and len(own):
            yield _beside_figures(own, matching(part, label=NO_PENALTY), *published[task])


def _beside_figures(own: pd.DataFrame, unpenalised: pd.DataFrame, their_accuracy: float, their_deo: float) -> Finding:
    accuracy = own["accuracy"].mean()
    evidence = (
        f"The paper reports {their_accuracy:.2f} and {their_deo:.2f}. Accuracy: "
        f"{_against(own, _ACCURACY, their_accuracy)}; DEO: {_against(own, _DEO, their_deo)}. The majority rate is "
        f"{_MAJORITY.of(own)}, and balanced accuracy {_BALANCED.of(own)}. A perfectly fair classifier would show a DEO "
        f"of {fixed(own['deo_floor'].mean())} on these test rows."
    )
    if len(unpenalised):
        evidence += (
            f" Without a penalty, DEO is {fixed(unpenalised['deo'].mean())} and the odds gap "
            f"{_ODDS_GAP.of(unpenalised)} ({counted(len(unpenalised), 'split')})."
        )
    if accuracy < own["majority_rate"].mean() + MIN_GAIN_OVER_GUESSING:
        evidence += " The network is no more accurate than always guessing the commoner label."
    if own["deo_undefined"].any():
        evidence += f" DEO is undefined in {own['deo_undefined'].sum():.0f} of {len(own)} folds."
    return (
        f"On {own['task'].iloc[0]} by the paper's protocol ({counted(len(own), 'split')}), {_PROPOSED} has accuracy "
        f"{fixed(accuracy)} and DEO {fixed(own['deo'].mean())}, with an odds gap of {_ODDS_GAP.of(own)}.",
        evidence,
    )


def shortfall(runs: pd.DataFrame) -> str:
    """A caution on where Table 1 has fewer splits than the paper, for the paper's own penalties."""
    protocol = _under_protocol(runs)
    if not protocol["task"].isin(list(_SPLITS)).any():
        return ""
    short = []
    for task, wanted in _SPLITS.items():
        settings = product(_BATCHES, _PENALTIES)
        ran = [len(matching(protocol, task=task, batch=batch, label=label)) for batch, label in settings]
        if min(ran) < wanted:
            short.append(f"{span_of(pd.Series(ran))} of {wanted} on {task}")
    return f"Table 1 is scaled down, to fewer of the paper's splits: {listed(short)}." if short else ""


def table_1_section(runs: pd.DataFrame) -> Section:
    protocol = _under_protocol(runs)
    chosen = _chosen(runs)
    by_batch = leaderboard(
        "The paper's penalties at each batch size",
        protocol[protocol["label"].isin(_PENALTIES)],
        [SPLITS, _mean("validation_deo", "Validation DEO", "lower"), _ACCURACY, _DEO, _ODDS_GAP],
        _BY_METHOD | {"batch": "Batch"},
        "Of the batch sizes that ran on the most splits, the lowest validation DEO goes into Table 1. In "
        "cross-validation each fold chooses by its own, and Table 1 names the commonest.",
    )
    every_method = leaderboard(
        "Every method under equalised odds at λ = 1",
        chosen,
        _EVERY_METHOD,
        _BY_METHOD,
        "The paper's rule takes the round of lowest validation DEO among those that reach a balanced accuracy of "
        "0.65 (0.55 on Drug). Where no round does, or validation DEO is undefined, the last round stands in. One "
        "weight is not equally strong for two penalties, so this table does not rank them: the frontiers do.",
    )
    tables = [_beside_the_paper(chosen), by_batch, every_method, _noise_floor(chosen)]
    return Section("Fairness: Table 1", GAPS_TEXT, tables)


def _beside_the_paper(chosen: pd.DataFrame) -> Table:
    further = (_ODDS_GAP, _MAJORITY, _BALANCED)
    rows = []
    for task, part in chosen.groupby("task", sort=False):
        for name, figures in _TABLE_1.items():
            own = matching(part, label=_COUNTERPARTS[name])
            if task not in figures or own.empty:
                continue
            row = [task, name, _COUNTERPARTS[name], SETTING.of(own), SPLITS.of(own)]
            for metric, theirs in zip((_ACCURACY, _DEO), figures[task], strict=True):
                row += [f"{theirs:.2f}", metric.of(own), _against(own, metric, theirs)]
            rows.append(row + [metric.of(own) for metric in further])
    columns = ["Data", "Paper's row", "Method here", "Setting", "Splits", "Accuracy: paper", "here", "verdict"]
    columns += ["DEO: paper", "here", "verdict", *(metric.heading for metric in further)]
    note = (
        "Equalised odds at λ = 1 with the paper's stopping rule; mean ± standard deviation over folds. “Better” and "
        "“worse” mean that the 95% interval misses the paper's figure, rounding allowed for. The paper's "
        "preprocessing is unpublished, so a verdict compares two pipelines, not only two penalties."
    )
    return Table("Beside the paper's Table 1", columns, rows, note, keys=4)


def _noise_floor(chosen: pd.DataFrame) -> Table:
    runs = chosen[chosen["label"].isin([NO_PENALTY, _PROPOSED])]
    counts = ["true_positives_0", "positives_0", "true_positives_1", "positives_1"]
    totals = runs.groupby(["task", "label"])[counts].transform("sum")
    rates = [totals[f"true_positives_{group}"] / totals[f"positives_{group}"] for group in (0, 1)]
    runs = runs.assign(
        fewest_positives=runs[["positives_0", "positives_1"]].min(axis=1), pooled_deo=abs(rates[0] - rates[1])
    )
    note = (
        "“DEO if fair” is what a perfectly fair classifier with the same true positive rate would show on test groups "
        "of these sizes, by chance alone. Pooled DEO adds up the folds' counts before comparing the groups."
    )
    if "german" in set(runs["task"]):
        note += " On german, the smaller group is the 37 foreign workers."
    return leaderboard("How small a DEO the test rows can show", runs, _NOISE_FLOOR, _BY_METHOD, note)


def audit_section(runs: pd.DataFrame) -> Section:
    """What is left at the paper's weight, and what a step costs."""
    audited = runs[runs["lambda"].isin((0, _WEIGHT)) & runs["audit_reliable_last"].notna()]
    groups = audited.groupby(["task", "criterion", "recipe"], sort=False)
    audited = audited.loc[[index for _, own in groups for index in main_batch(own).index]]
    by = {"task": "Data", "criterion": "Criterion", "recipe": "Recipe"}
    splits = Metric("seed", "Splits", show=whole, summary="nunique")
    reliable = Metric("audit_reliable_last", "Reliable", show=percent)
    left = leaderboard(
        "Dependence left in the test predictions",
        audited,
        [splits, *_mean("audit_chi2_last", "").across(audited, "label"), reliable],
        by,
        "Mean chi-square information at λ = 1 and the last round. Lower is better, and a value near 0 can be negative.",
    )
    leaks = leaderboard(
        "What the strongest probe finds of the attribute",
        audited,
        _mean("leak", "").across(audited, "label"),
        by,
        "The mean leak in nats, by depbench.audit on the test scores, at λ = 1 and the round that the stopping rule "
        "picks. A value near 0 can be negative. It means that no probe found more, not that nothing is left.",
    )
    steps = leaderboard(
        "The time of a training step",
        runs,
        Metric("seconds_per_step", "", show=duration, summary="median").across(runs, "label"),
        by | {"batch": "Batch", "trained": "Trained"},
        "For one network: its own pass, the penalty, and its share of the penalty's updates. On a CPU, one thread.",
    )
    return Section("Fairness: audit and cost", _AUDIT_TEXT, [left, leaks, steps])
