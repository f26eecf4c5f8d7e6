"""The digest behind the recommendations of ``depbench measure``. Run it as a module on a result folder."""

import sys
from pathlib import Path

from depbench.harness.store import Run, Store
from depbench.reports.frames import cell_frame
from depbench.reports.truth.summary import CLEAR_RHO, truth_runs

_DISCRETE_SIDES = {"groups": 1, "table": 2}


def evidence_table(run: Run) -> str:
    """CSV. An estimator's ``error`` is its median relative error on each problem, averaged over a task's problems."""
    runs = truth_runs(cell_frame(run.records))
    runs = runs[(runs["access"] == "samples") & (runs["label"] == runs["method"]) & runs["relative"].notna()]
    runs = runs[(runs["task"] != "gaussian") | (runs["rho"] >= CLEAR_RHO)]
    runs = runs.assign(
        discrete_sides=runs["task"].map(lambda task: _DISCRETE_SIDES.get(task, 0)),
        dim=runs["dim"].fillna(1).astype(int),
        rows=runs["size"].astype(int),
        estimator=runs["method"],
        relative=runs["relative"].abs(),
    )
    keys = ["discrete_sides", "dim", "task", "rows", "estimator", "measure"]
    table = runs.groupby(keys).agg(runs=("seed", "size"))
    table["error"] = runs.groupby([*keys, "problem"])["relative"].median().groupby(keys).mean()
    return table.assign(suite=run.suite).to_csv(float_format="%.3g", lineterminator="\n")


if __name__ == "__main__":
    sys.stdout.write(evidence_table(Store(Path(sys.argv[1])).load()))
