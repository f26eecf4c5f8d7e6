"""What ``report`` and ``merge`` do."""

from collections.abc import Sequence
from pathlib import Path

from depbench.benchmark import tally
from depbench.cli.console import err, out
from depbench.harness.manifest import Run
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.reports.build import write_report


def rebuild_report(folder: Path) -> None:
    store = Store(folder)
    name_damage(store)
    results = store.load()
    write_report(results, folder)
    show_outcome(results, folder)


def merge_folders(folders: Sequence[Path], folder: Path) -> None:
    sources = [Store(each) for each in folders]
    target = Store(folder)
    for store in (*sources, target):
        name_damage(store)
    merge(sources, target)
    results = target.load()
    out.print(f"{len(target.every())} records are in {folder}, and the report uses {len(results.records)}.")
    if results.stale:
        err.print(
            f"warning: {results.stale} cells are stale and left out. Where code differs, the last folder's counts."
        )
    commits = {record.get("commit") or "not a checkout" for record in results.records}
    if len(commits) > 1:
        err.print(f"warning: the records come from several commits: {', '.join(sorted(commits))}.")
    write_report(results, folder)
    show_outcome(results, folder)


def name_damage(store: Store) -> None:
    if store.damaged():
        err.print(f"warning: {tally.damage(store.folder, store.damaged())}")


def show_outcome(results: Run, folder: Path) -> None:
    if results.mixed:
        err.print(f"warning: {results.mixed} cells were timed with different code on different machines.")
    out.print(tally.counts(results))
    out.print(f"Report: {folder / 'report.html'}")
