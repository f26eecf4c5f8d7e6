"""Each estimator's published error by kind of data, from which ``depbench measure`` recommends one.

``python -m depbench.reports.evidence results`` prints it as CSV, from the folder of published results.
"""

import sys
from pathlib import Path

import pandas as pd

from depbench.harness.store import Run, Store
from depbench.reports.chapters.accuracy import OTHER_LIBRARIES, accuracy_runs
from depbench.reports.chapters.gaussian import MIN_RHO, truth_runs
from depbench.reports.frames import matching

_SUITES = ("gaussian", "tasks", "hard")
_DISCRETE_SIDES = {"groups": 1, "table": 2}  # The records of the gaussian suite do not count theirs.
_KEYS = ["discrete_sides", "dim", "task", "rows", "estimator", "measure", "conditional"]
_WHOLE_KEYS = ("discrete_sides", "dim", "rows", "conditional")


def _gaussian_runs(run: Run) -> pd.DataFrame:
    """Of each estimator's default variant, from samples, and away from independence."""
    runs = matching(truth_runs(run.records), access="samples")
    is_weak = runs["is_gaussian"] & (runs["rho"] < MIN_RHO)
    runs = runs[~is_weak & (runs["label"] == runs["method"])]
    sides = runs["task"].map(_DISCRETE_SIDES).fillna(0)
    return runs.assign(discrete_sides=sides, dim=runs["dim"].fillna(1), conditional=0)


def _named_runs(run: Run) -> pd.DataFrame:
    """Of each built-in estimator at its fewest options, for a reader who knows it by its name alone.

    A family counts as one task, so that five margins of one Gaussian do not outvote the rest.
    """
    runs = accuracy_runs(run.records)
    options = runs["options"].map(len)
    is_usual = options == options.groupby(runs["method"]).transform("min")
    runs = runs[is_usual & ~runs["method"].isin(OTHER_LIBRARIES)]
    return runs.assign(dim=runs["columns"], task=runs["family"])


def evidence_table(*results: Run) -> str:
    """As CSV. An ``error`` is the median relative error on each problem, averaged over a task's problems."""
    tables = []
    for run in results:
        runs = _gaussian_runs(run) if run.suite == "gaussian" else _named_runs(run)
        runs = runs[runs["relative"].notna()]
        runs = runs.assign(rows=runs["size"], estimator=runs["method"]).astype(dict.fromkeys(_WHOLE_KEYS, int))
        by_problem = runs.groupby([*_KEYS, "problem"])["off"].median()
        table = runs.groupby(_KEYS).agg(runs=("seed", "size"))
        tables.append(table.assign(error=by_problem.groupby(_KEYS).mean(), suite=run.suite))
    return pd.concat(tables).to_csv(float_format="%.3g", lineterminator="\n")


def published_evidence(results: Path) -> str:
    """Of the suites with known truth that have been published in this folder."""
    stores = [Store(results / suite) for suite in _SUITES]
    return evidence_table(*(store.load() for store in stores if store.has_manifest()))


if __name__ == "__main__":
    sys.stdout.write(published_evidence(Path(sys.argv[1])))
