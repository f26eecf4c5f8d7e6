"""Whether published records are what today's code and libraries would make. ``make publish-check`` runs this module."""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from depbench.harness.cells import Cell
from depbench.harness.runner import Environment
from depbench.harness.store import Record, Run, Store
from depbench.suites.registry import find_suite, plan
from depbench.suites.selection import Request


def out_of_date(run: Run) -> list[Record]:
    """The records that are stale, or whose cells the suite no longer has."""
    cells = {cell.key: cell for cell in _todays_cells(run)}
    today = Environment()
    return [
        record
        for record in run.records
        if record["key"] not in cells or today.change_since(record, cells[record["key"]])
    ]


def _todays_cells(run: Run) -> list[Cell]:
    """Of each preset and device in the folder, with the second stage that its records lead to."""
    presets = set(run.preset.split("+")) & set(find_suite(run.suite).presets)
    cells: list[Cell] = []
    for preset, device in product(presets, {record["device"] for record in run.records}):
        work = plan(Request(run.suite, preset, device, on_cluster=True))  # So this machine need not have the device.
        cells += work.cells
        if work.sequel is not None:
            first_stage = {cell.key for cell in work.cells}
            finished = [record for record in run.records if record["key"] in first_stage and record["status"] == "ok"]
            cells += work.sequel.choose(finished)
    return cells


def check_folder(folder: Path) -> bool:
    """Print what is wrong with a published folder, and return whether it passes.

    Stale records of a machine with a GPU are named but pass, since there may be no GPU at hand to make them again.
    """
    run = Store(folder).load()
    gpu_hosts = [_host(record) for record in run.records if "gpu" in record["hardware"]]
    old = out_of_date(run)
    of_gpu_hosts = [record for record in old if _host(record) in gpu_hosts]
    absent = run.missing + run.stale
    if absent:
        print(f"{folder}: {absent:,} cells have no record.")
    if old:
        print(f"{folder}: {len(old):,} of {len(run.records):,} records are stale: {_by_method(old)}.")
    if of_gpu_hosts:
        print(f"{folder}: {len(of_gpu_hosts):,} of those are from a machine with a GPU, and do not fail the check.")
    if not (old or absent):
        print(f"{folder}: up to date.")
    return not absent and len(old) == len(of_gpu_hosts)


def _host(record: Record) -> dict[str, object]:
    """The machine that made a record, whichever of its devices was used."""
    return {name: value for name, value in record["hardware"].items() if name != "gpu"}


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
