"""The published records that ship in the package, so that a user's own method is shown beside them anywhere.

Run it as a module on the folder of published results, to write them and the digest of the suites' results.
"""

import gzip
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from depbench.core.writing import write_atomically
from depbench.harness.store import Record, Run, Store
from depbench.reports.penalties.digest import SOURCES, digest

SUITES = ("tasks", "hard", "penalties")
_FOLDER = Path(__file__).parent
_KEPT = ("kind", "task", "method", "params", "seed", "status", "metrics", "labels", "notes", "arrays")
_METHODS_OWN_PARAMS = ("options", "repeats")  # Two methods meet the same problem, whatever these are.


def _slim(run: Run) -> bytes:
    """What a report needs of each finished cell, as lines of JSON."""
    lines = []
    for record in run.records:
        if record["status"] == "ok":
            kept = {name: record[name] for name in _KEPT if name in record}
            lines.append(json.dumps(kept, sort_keys=True) + "\n")
    return "".join(lines).encode()


def shipped(suite: str) -> list[Record]:
    if suite not in SUITES:
        return []
    lines = gzip.decompress((_FOLDER / suite / "published.jsonl.gz").read_bytes()).splitlines()
    return [json.loads(line) for line in lines]


def companions(records: Sequence[Record], published: Sequence[Record]) -> list[Record]:
    """If a run has a method that was never published: the others' records of the same problems and seeds."""
    methods = {record["method"] for record in records}
    if methods <= {record["method"] for record in published}:
        return []
    problems = {_problem(record) for record in records}
    return [record for record in published if record["method"] not in methods and _problem(record) in problems]


def _problem(record: Record) -> str:
    params = {name: value for name, value in record["params"].items() if name not in _METHODS_OWN_PARAMS}
    return json.dumps([record["kind"], record["task"], params, record["seed"]], sort_keys=True)


def publish(results: Path, folder: Path = _FOLDER) -> None:
    runs = {}
    for suite in {*SUITES, *SOURCES}:
        store = Store(results / suite)
        if store.has_manifest():
            runs[suite] = store.load()
    for suite in runs.keys() & SUITES:
        write_atomically(folder / suite / "published.jsonl.gz", gzip.compress(_slim(runs[suite]), mtime=0))
    write_atomically(folder / "penalties" / "digest.csv", digest(runs).encode())


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
