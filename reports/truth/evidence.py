"""The digest behind the recommendations of ``depbench measure``. Run it as a module on the results folder."""

import sys
from pathlib import Path

import pandas as pd

from depbench.harness.store import Run, Store
from depbench.reports.frames import cell_frame
from depbench.reports.tasks.summary import accuracy_runs
from depbench.reports.truth.summary import CLEAR_RHO, truth_runs

_DISCRETE_SIDES = {"groups": 1, "table": 2}
_KEYS = ["discrete_sides", "dim", "task", "rows", "estimator", "measure"]


def _of_gaussian(cells: pd.DataFrame) -> pd.DataFrame:
    runs = truth_runs(cells)
    runs = runs[(runs["access"] == "samples") & (runs["label"] == runs["method"])]
    runs = runs[(runs["task"] != "gaussian") | (runs["rho"] >= CLEAR_RHO)]
    sides = runs["task"].map(lambda task: _DISCRETE_SIDES.get(task, 0))
    return runs.assign(discrete_sides=sides, dim=runs["dim"].fillna(1), conditional=0)


def _of_tasks(cells: pd.DataFrame) -> pd.DataFrame:
    """A family counts as one task, so that five margins of one Gaussian do not outvote the rest."""
    runs = accuracy_runs(cells)
    return runs.assign(dim=runs["columns"], task=runs["family"])


def evidence_table(*results: Run) -> str:
    """CSV. An estimator's ``error`` is its median relative error on each problem, averaged over a task's problems."""
    tables, keys = [], [*_KEYS, "conditional"]
    for run in results:
        runs = (_of_tasks if run.suite == "tasks" else _of_gaussian)(cell_frame(run.records))
        runs = runs[runs["relative"].notna()]
        runs = runs.assign(rows=runs["size"], estimator=runs["method"], relative=runs["relative"].abs())
        runs = runs.astype(dict.fromkeys(("discrete_sides", "dim", "rows", "conditional"), int))
        table = runs.groupby(keys).agg(runs=("seed", "size"))
        table["error"] = runs.groupby([*keys, "problem"])["relative"].median().groupby(keys).mean()
        tables.append(table.assign(suite=run.suite))
    return pd.concat(tables).to_csv(float_format="%.3g", lineterminator="\n")


def published_evidence(results: Path) -> str:
    """Of the suites with known truth that have been published in this folder."""
    folders = [results / suite for suite in ("gaussian", "tasks") if (results / suite / "run.json").exists()]
    return evidence_table(*(Store(folder).load() for folder in folders))


if __name__ == "__main__":
    sys.stdout.write(published_evidence(Path(sys.argv[1])))
