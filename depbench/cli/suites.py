"""What the commands ``run``, ``report``, ``table``, ``leaderboard`` and ``merge`` do, and what they print."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import typer

from depbench.cli.console import err, out
from depbench.core.errors import unknown_name
from depbench.core.files import write_atomically
from depbench.experiments.forecast import forecast, in_words
from depbench.experiments.loading import damage
from depbench.experiments.running import default_jobs, run_plan, shortfall, stale_summary
from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.merge import merge
from depbench.harness.store import Record, Run, Store
from depbench.reports.blocks import counted
from depbench.reports.build import report_of, write_report
from depbench.reports.latex import as_latex, narrowed
from depbench.reports.overview import write_overview
from depbench.reports.published import published_records
from depbench.reports.style import is_own, is_variant
from depbench.suites.own_table import OwnTable

_EXIT_FAILED = 1
_EXIT_INTERRUPTED = 130


def run_and_report(work: Plan, folder: Path, jobs: int | None, scheduler: str | None) -> None:
    try:
        results = run_plan(work, folder, jobs, scheduler, err)
    except KeyboardInterrupt:
        err.print(f"Interrupted. Finished cells are in {folder}; the same command resumes.")
        raise typer.Exit(_EXIT_INTERRUPTED) from None
    _show_outcome(results, folder)
    trouble = shortfall(results)
    if trouble is not None:
        err.print(f"error: {trouble}")
        raise typer.Exit(_EXIT_FAILED)


def describe_table(table: OwnTable) -> None:
    """Say how a user's table is read, before minutes are spent on it."""
    from depbench.downstream.data.own_table import load_table  # It imports torch, which `report` does without.

    for note in load_table(**table.arguments()).notes:
        err.print(note)


def describe(work: Plan, folder: Path, jobs: int | None = None) -> None:
    """``--dry-run``: count the cells, and say how long they would take."""
    store = Store(folder)
    _warn_of_damage(store)
    waiting = runner.backlog(work, store)
    if not waiting.cells:
        work = runner.with_sequel(work, waiting.finished)
        waiting = runner.backlog(work, store)
    methods = counted(len({cell.method for cell in work.cells}), "method")
    tasks = counted(len({cell.task for cell in work.cells}), "task")
    seeds = counted(len({cell.seed for cell in work.cells}), "seed")
    out.print(f"{methods} on {tasks}, with up to {seeds}.")
    out.print(f"{len(work.cells)} cells; {len(waiting.cells)} to run, of which {len(waiting.stale)} are stale.")
    if waiting.stale:
        out.print(stale_summary(waiting))
    if waiting.later:
        out.print(f"Up to {waiting.later} more follow, with the settings that the first stage picks.")
    if waiting.cells:
        out.print(_duration(work, waiting, store, 1 if work.alone else jobs or default_jobs(work)))


def _duration(work: Plan, waiting: runner.Backlog, store: Store, jobs: int) -> str:
    """By the folder's own records and the published ones. A TOML suite has the cells of ``tasks``."""
    published = published_records(work.suite) or published_records("tasks")
    found = forecast(work, waiting.cells, [*store.every(), *published])
    seconds = fmean(found.seconds) * (len(waiting.cells) + waiting.later)
    sentence = f"That is about {in_words(seconds / jobs)} on {counted(jobs, 'worker')}"
    if found.guessed:
        return f"{sentence}. It is rough: {found.guessed:,} cells were never timed, so similar ones stand in."
    return f"{sentence}."


def rebuild_report(folder: Path) -> None:
    store = Store(folder)
    _warn_of_damage(store)
    results = store.load()
    write_report(results, folder)
    _show_outcome(results, folder)


def print_table(
    folder: Path, name: str | None, methods: Sequence[str], columns: Sequence[str], bold: Sequence[str]
) -> None:
    """One table of the folder's report as LaTeX, or without a name the list of them."""
    with report_of(Store(folder).load()) as report:
        tables = report.tables()
        if name is None:
            out.print("\n".join(tables))
            return
        stem = Path(name).stem
        if stem not in tables:
            raise unknown_name("table", stem, tables)
        table = narrowed(tables[stem], methods, columns)
        out.print(as_latex(table, lambda label: is_own(label) or is_variant(label, bold)), end="")


def write_leaderboard(folders: Sequence[Path], folder: Path) -> None:
    page = write_overview([Store(each).load() for each in folders], folder)
    out.print(f"Leaderboard: {page}")


def merge_folders(folders: Sequence[Path], folder: Path) -> None:
    sources = [Store(each) for each in folders]
    target = Store(folder)
    for store in (*sources, target):
        _warn_of_damage(store)
    conflicts = merge(sources, target)
    results = target.load()
    out.print(f"{len(target.every())} records are in {folder}, and the report uses {len(results.records)}.")
    if conflicts:
        _name_conflicts(conflicts, folder / "conflicts.txt")
    if results.stale:
        err.print(
            f"warning: {results.stale} cells have only stale records. Where code differs, the last folder's counts."
        )
    _warn_of_mixed_origins(results.records)
    write_report(results, folder)
    _show_outcome(results, folder)


def _name_conflicts(conflicts: Sequence[str], path: Path, shown: int = 20) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in conflicts).encode())
    err.print(f"warning: {len(conflicts)} conflicting records are kept, but left out of the report. {path} lists all.")
    for line in conflicts[:shown]:
        err.print(f"  {line}")


def _warn_of_mixed_origins(records: Sequence[Record]) -> None:
    found = defaultdict(set)
    for record in records:
        found["commits"].add(record.get("commit") or "not a checkout")
        for library, version in record["versions"].items():
            found[f"versions of {library}"].add(version)
    for what, values in found.items():
        if len(values) > 1:
            err.print(f"warning: the records come from several {what}: {', '.join(sorted(values))}.")


def _warn_of_damage(store: Store) -> None:
    if store.damaged():
        err.print(f"warning: {damage(store.folder, store.damaged())}")


def _show_outcome(results: Run, folder: Path) -> None:
    if results.mixed:
        err.print(f"warning: {results.mixed} cells were timed with different code on different machines.")
    statuses = Counter(record["status"] for record in results.records)
    line = f"{statuses['ok']} cells ok, {statuses['skipped']} skipped, {statuses['failed']} failed"
    if results.missing or results.stale:
        line += f", {results.missing + results.stale} not run yet"
    out.print(f"{line}.")
    out.print(f"Report: {folder / 'report.html'}")
