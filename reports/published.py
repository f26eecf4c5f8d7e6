"""The published records that ship in the package, so that a user's own method is shown beside them anywhere.

Run it as a module on the folder of published results, to write them and the digest of the pipelines' results.
"""

import gzip
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from depbench.core.writing import write_atomically
from depbench.harness.store import Record, Run, Store
from depbench.reports.penalties.elsewhere import SOURCES, digest

SUITES = ("tasks", "penalties")
_FOLDER = Path(__file__).parent
_KEPT = ("task", "method", "params", "seed", "status", "metrics", "labels", "notes", "arrays")


def slim(run: Run) -> list[Record]:
    """What a report needs of each finished cell."""
    return [{name: r[name] for name in _KEPT if name in r} for r in run.records if r["status"] == "ok"]


def shipped(suite: str) -> list[Record]:
    path = _FOLDER / suite / "published.jsonl.gz"
    if suite not in SUITES or not path.exists():
        return []
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def companions(records: Sequence[Record], published: Sequence[Record]) -> list[Record]:
    """If a run has a method that was never published: the others' records of the same problems and seeds."""

    def problem(record: Record) -> str:
        params = {name: value for name, value in record["params"].items() if name not in ("options", "repeats")}
        return json.dumps([record["task"], params, record["seed"]], sort_keys=True)

    methods, problems = {record["method"] for record in records}, set(map(problem, records))
    if methods <= {record["method"] for record in published}:
        return []
    return [record for record in published if record["method"] not in methods and problem(record) in problems]


def publish(results: Path, folder: Path = _FOLDER) -> None:
    runs = {
        name: Store(results / name).load() for name in {*SUITES, *SOURCES} if (results / name / "run.json").exists()
    }
    for suite in filter(runs.__contains__, SUITES):
        lines = "".join(json.dumps(record, sort_keys=True) + "\n" for record in slim(runs[suite]))
        write_atomically(folder / suite / "published.jsonl.gz", gzip.compress(lines.encode(), mtime=0))
    write_atomically(folder / "penalties" / "elsewhere.csv", digest(runs).encode())


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
