"""The digest behind the recommendations of ``depbench measure``. Run it as a module on the results folder."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from depbench.harness.store import Record, Run, Store
from depbench.reports.hard.runs import PEERS, hard_runs
from depbench.reports.tasks.scores import accuracy_runs, usual_forms
from depbench.reports.truth.errors import clearly_dependent, truth_runs

_SUITES = ("gaussian", "tasks", "hard")
_DISCRETE_SIDES = {"groups": 1, "table": 2}
_KEYS = ["discrete_sides", "dim", "task", "rows", "estimator", "measure", "conditional"]
_WHOLE_KEYS = ("discrete_sides", "dim", "rows", "conditional")


def _of_truth(records: Sequence[Record]) -> pd.DataFrame:
    """Of each estimator's default variant, from samples."""
    runs = clearly_dependent(truth_runs(records))
    runs = runs[(runs["access"] == "samples") & (runs["label"] == runs["method"])]
    sides = runs["task"].map(_DISCRETE_SIDES).fillna(0)
    return runs.assign(discrete_sides=sides, dim=runs["dim"].fillna(1), conditional=0)


def _of_accuracy(records: Sequence[Record]) -> pd.DataFrame:
    return _by_family(accuracy_runs(records))


def _of_hard(records: Sequence[Record]) -> pd.DataFrame:
    runs = hard_runs(records)
    return _by_family(runs[~runs["method"].isin(PEERS)])


def _by_family(runs: pd.DataFrame) -> pd.DataFrame:
    """A family counts as one task, so that five margins of one Gaussian do not outvote the rest."""
    runs = usual_forms(runs)
    return runs.assign(dim=runs["columns"], task=runs["family"])


_READERS = {"truth": _of_truth, "accuracy": _of_accuracy, "hard": _of_hard}


def _errors(runs: pd.DataFrame) -> pd.DataFrame:
    """An estimator's ``error`` is its median relative error on each problem, averaged over a task's problems."""
    runs = runs[runs["relative"].notna()]
    runs = runs.assign(rows=runs["size"], estimator=runs["method"], off=runs["relative"].abs())
    runs = runs.astype(dict.fromkeys(_WHOLE_KEYS, int))
    table = runs.groupby(_KEYS).agg(runs=("seed", "size"))
    by_problem = runs.groupby([*_KEYS, "problem"])["off"].median()
    return table.assign(error=by_problem.groupby(_KEYS).mean())


def evidence_table(*results: Run) -> str:
    """As CSV."""
    tables = []
    for run in results:
        kinds = {record["kind"] for record in run.records}
        for kind, read in _READERS.items():
            if kind in kinds:
                tables.append(_errors(read(run.records)).assign(suite=run.suite))
    return pd.concat(tables).to_csv(float_format="%.3g", lineterminator="\n")


def published_evidence(results: Path) -> str:
    """Of the suites with known truth that have been published in this folder."""
    stores = [Store(results / suite) for suite in _SUITES]
    return evidence_table(*(store.load() for store in stores if store.has_manifest()))


if __name__ == "__main__":
    sys.stdout.write(published_evidence(Path(sys.argv[1])))
