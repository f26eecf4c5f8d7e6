"""The published records that ship in the package, so that a user's own method is shown beside them anywhere.

``python -m depbench.reports.published results`` packs them from the folder of published results.
"""

import gzip
import json
import sys
from pathlib import Path

from depbench.core.files import write_atomically
from depbench.harness.store import Record, Run, Store

SUITES = ("tasks", "hard", "penalties")
_FOLDER = Path(__file__).parent / "baselines"
_KEPT = ("kind", "task", "method", "params", "seed", "status", "metrics", "labels", "notes", "arrays")
_METHODS_OWN_PARAMS = ("options", "repeats")  # Two methods meet the same problem, whatever these are.


def baselines_for(run: Run) -> list[Record]:
    """If the run has a method that was never published: the others' records of the same problems and seeds."""
    if run.suite not in SUITES:
        return []
    lines = gzip.decompress((_FOLDER / f"{run.suite}.jsonl.gz").read_bytes()).splitlines()
    published = [json.loads(line) for line in lines]
    methods = {record["method"] for record in run.records}
    if methods <= {record["method"] for record in published}:
        return []
    problems = {_problem(record) for record in run.records}
    return [record for record in published if record["method"] not in methods and _problem(record) in problems]


def _problem(record: Record) -> str:
    params = {name: value for name, value in record["params"].items() if name not in _METHODS_OWN_PARAMS}
    return json.dumps([record["kind"], record["task"], params, record["seed"]], sort_keys=True)


def publish(results: Path, folder: Path = _FOLDER) -> None:
    """Write what a report needs of each finished cell, as compressed lines of JSON."""
    for suite in SUITES:
        lines = []
        for record in Store(results / suite).load().records:
            if record["status"] == "ok":
                kept = {name: record[name] for name in _KEPT if name in record}
                lines.append(json.dumps(kept, sort_keys=True) + "\n")
        write_atomically(folder / f"{suite}.jsonl.gz", gzip.compress("".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
