"""The order of the sections on fairness."""

import pandas as pd

from depbench.harness.store import Run
from depbench.reports.blocks import Chapter, Picture, Section, Table, listed
from depbench.reports.fairness import figures, fold_tables, folds
from depbench.reports.fairness.findings import findings

_SCALED_DOWN = "This is a scaled-down run of the paper's protocol: fewer repeats and batch sizes."
_GAPS = (
    "DEO is the gap between the groups' true positive rates; the odds gap is the larger of that and the gap in false "
    "positive rates."
)
_PAIRING = (
    "Each penalised network shares its folds, initial weights and batches with an unpenalised one. Intervals "
    "allow for the overlap of folds; on a fixed test set they cover the seeds, not that set's own sampling error."
)
_AUDIT = (
    "The audit fits a fresh, debiased chi2-mc to the test scores. Training never saw it, and it chooses among "
    "richer models than any penalty uses."
)


def fairness_chapter(run: Run) -> Chapter:
    runs = folds.fairness_runs(run.records)
    table_1 = _filled(fold_tables.beside_the_paper(runs), fold_tables.every_method(runs), fold_tables.noise_floor(runs))
    paired: list[Table | Picture] = [*figures.paired_differences(runs), fold_tables.every_setting(runs)]
    audits = _filled(fold_tables.audit(runs), fold_tables.leaks(runs), fold_tables.step_times(runs))
    sections = [
        Section("Fairness: Table 1", f"{_scale(runs)} {_GAPS}", table_1),
        Section("Fairness: tuned penalties", "", _filled(fold_tables.tuned_on_validation(runs))),
        Section("Fairness: accuracy against unfairness", _regression_note(runs), figures.frontiers(runs)),
        Section("Fairness: against the unpenalised network", _PAIRING, paired),
        Section("Fairness: audit and cost", _AUDIT, audits),
    ]
    return Chapter(findings(runs), sections, scale="" if run.preset == "paper" else _SCALED_DOWN)


def _filled(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]


def _scale(runs: pd.DataFrame) -> str:
    splits = ", ".join(f"{task} {own['seed'].nunique()}" for task, own in folds.by_task(runs))
    text = f"Splits run: {splits}, for {runs['rounds'].max():g} rounds. The paper runs 200 splits for 100 rounds."
    if "generated" in set(runs["task"]):
        text += " The data set “generated” is made up."
    return text


def _regression_note(runs: pd.DataFrame) -> str:
    tasks = list(runs.loc[runs["r2"].notna(), "task"].unique())
    return f"On {listed(tasks)}, the gaps are absolute correlations with the attribute." if tasks else ""
