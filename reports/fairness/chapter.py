"""The order of the sections on fairness."""

from collections.abc import Sequence

import pandas as pd

from depbench.harness.store import Record, Run
from depbench.reports.blocks import Chapter, Picture, Section, Table, counted, listed, setting
from depbench.reports.fairness import figures, fold_tables, folds, frontier_tables
from depbench.reports.fairness.findings import findings, picks
from depbench.reports.fairness.frontiers import Contest, contests
from depbench.reports.fairness.paper import BATCHES, PENALTIES, SPLITS
from depbench.reports.frames import matching

_OWN_TABLE = "table"

_GAPS = (
    "DEO is the gap between the groups' true positive rates; the odds gap is the larger of that and the gap in false "
    "positive rates."
)
_EQUAL_GAP = (
    "Each method is read where its mean test gap is the same, on the line between two neighbouring settings of its "
    "frontier. All share their splits, and the networks their initial weights and batches too. Intervals allow for "
    "the overlap of folds; on a fixed test set they cover the splits of the other rows, not that set's own sampling "
    "error."
)
_AUDIT = (
    "The audit fits a fresh, debiased chi2-mc to the test scores. Training never saw it, and it chooses among "
    "richer models than any penalty uses. One weight is not equally strong for two penalties, so these figures do "
    "not rank them."
)


def fairness_chapter(run: Run) -> Chapter:
    runs = folds.fairness_runs(run.records)
    compared = contests(runs)
    equal_gap: list[Table | Picture] = [
        *_filled(*(frontier_tables.at_equal_gap(compared, criterion) for criterion in folds.CRITERIA)),
        *figures.paired_differences(compared),
        *_filled(frontier_tables.paired_at_equal_gap(compared)),
    ]
    chosen = _filled(*map(frontier_tables.chosen_on_validation, compared), frontier_tables.every_setting(runs))
    table_1 = _filled(
        fold_tables.beside_the_paper(runs),
        fold_tables.by_batch(runs),
        fold_tables.every_method(runs),
        fold_tables.noise_floor(runs),
    )
    audits = _filled(fold_tables.audit(runs), fold_tables.leaks(runs), fold_tables.step_times(runs))
    sections = [
        Section("Fairness: accuracy against unfairness", _frontier_text(compared), figures.frontiers(compared)),
        Section("Fairness: at equal gap", _EQUAL_GAP, equal_gap),
        Section("Fairness: settings chosen on validation", "", chosen),
        Section("Fairness: Table 1", _GAPS, table_1),
        Section("Fairness: audit and cost", _AUDIT, audits),
    ]
    cautions = _table_notes(run.records)
    return Chapter(findings(runs, compared), sections, cautions, _shortfall(runs), picks(compared))


def _filled(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]


def _frontier_text(compared: Sequence[Contest]) -> str:
    if not compared:
        return ""
    runs = pd.concat([contest.runs for contest in compared])
    weights = [setting(weight) for weight in sorted(folds.penalised(runs)["lambda"].unique())]
    sentences = [f"The weights tried are {listed(weights)}."] if weights else []
    sentences.append(f"Splits: {'; '.join(_splits(task, own) for task, own in folds.by_task(runs))}. {_GAPS}")
    regressions = list(runs.loc[runs["r2"].notna(), "task"].unique())
    if regressions:
        sentences.append(f"On {listed(regressions)}, the gaps are absolute correlations with the attribute.")
    balanced = list(runs.loc[runs["balanced"].notna(), "task"].unique())
    if balanced:
        sentences.append(
            f"On {listed(balanced)}, a constant guess is hard to beat on accuracy, so every method aims at balanced "
            "accuracy: the mean recall of the two labels."
        )
    if "generated" in set(runs["task"]):
        sentences.append("The data set “generated” is made up.")
    return " ".join(sentences)


def _splits(task: str, runs: pd.DataFrame) -> str:
    counts = runs.groupby("label")["seed"].nunique()
    fewer = [f"{label} {count}" for label, count in counts.items() if count < counts.max()]
    return f"{task} {counts.max()}" + (f" ({', '.join(fewer)})" if fewer else "")


def _table_notes(records: Sequence[Record]) -> list[str]:
    """How a user's table was read."""
    notes = [note for record in records if record["task"] == _OWN_TABLE for note in record["notes"]]
    return [" ".join(dict.fromkeys(notes))] if notes else []


def _shortfall(runs: pd.DataFrame) -> str:
    """Where Table 1 has fewer splits than the paper, for the paper's own penalties."""
    protocol = folds.under_protocol(runs)
    if not protocol["task"].isin(list(SPLITS)).any():
        return ""
    short = []
    for batch in BATCHES:
        tasks = []
        for task, wanted in SPLITS.items():
            ran = min(len(matching(protocol, task=task, batch=batch, label=label)) for label in PENALTIES)
            if ran < wanted:
                tasks.append(f"{task} {ran}")
        if tasks:
            short.append(f"at batch {batch}, {listed(tasks)}")
    if not short:
        return ""
    full = f"{counted(SPLITS['compas'], 'split')} (adult {SPLITS['adult']})"
    return f"Table 1 is scaled down. The paper runs {full} at each batch size; this run has, {'; '.join(short)}."
