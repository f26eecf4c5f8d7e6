"""Whether published records are what today's code would make. ``make publish-check`` runs this module."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from depbench.harness.cells import Cell
from depbench.harness.manifest import Record, Run, is_gpu_result, machine_id
from depbench.harness.runner import code_of
from depbench.harness.store import Store
from depbench.suites.registry import find_suite, plan
from depbench.suites.selection import Request


def out_of_date(run: Run) -> list[Record]:
    """The records that other code made, or whose cells the suite no longer has.

    Those of a machine with a GPU do not count. They stay published with their commit, since it may be long gone.
    """
    todays = {cell.key: code_of(cell) for cell in _todays_cells(run)}
    gpu_hosts = {_host(record) for record in run.records if is_gpu_result(record)}
    judged = [record for record in run.records if _host(record) not in gpu_hosts]
    return [record for record in judged if record["code"] != todays.get(record["key"])]


def _host(record: Record) -> str:
    """The machine that made a record, whichever of its devices was used."""
    return machine_id({name: record["hardware"].get(name) for name in ("cpu", "cores", "system")})


def _todays_cells(run: Run) -> list[Cell]:
    """Of each preset in the folder, with the second stage that its records lead to."""
    cells: list[Cell] = []
    for preset in set(run.preset.split("+")) & set(find_suite(run.suite).presets):
        work = plan(Request(run.suite, preset))
        cells += work.cells
        if work.sequel is not None:
            first_stage = {cell.key for cell in work.cells}
            finished = [record for record in run.records if record["key"] in first_stage and record["status"] == "ok"]
            cells += work.sequel.choose(finished)
    return cells


def check_folder(folder: Path) -> bool:
    """Print one line on a published folder. Returns whether it is whole and up to date."""
    run = Store(folder).load()
    old = out_of_date(run)
    absent = run.missing + run.stale
    if absent:
        print(f"{folder}: {absent:,} cells have no record.")
    if old:
        print(f"{folder}: {len(old):,} of {len(run.records):,} records are not today's code's: {_by_method(old)}.")
    if not (old or absent):
        print(f"{folder}: up to date.")
    return not (old or absent)


def _by_method(records: Sequence[Record]) -> str:
    counts = Counter(record["method"] for record in records)
    return ", ".join(f"{method} {count:,}" for method, count in sorted(counts.items()))


def main(results: Path) -> int:
    """The exit status for a folder of published folders: 0 only if it has some, and all are up to date."""
    verdicts = [check_folder(manifest.parent) for manifest in sorted(results.glob("*/run.json"))]
    if not verdicts:
        print(f"{results} holds no result folders.")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
