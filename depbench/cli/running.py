"""What ``run`` does with its plan."""

from collections import Counter
from pathlib import Path

import typer

from depbench.benchmark.running import run_plan
from depbench.benchmark.tally import shortfall
from depbench.cli.console import err, out
from depbench.cli.reporting import name_damage, show_outcome
from depbench.downstream.data.own_table import load_table
from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.store import Store
from depbench.suites.own_table import OwnTable

_EXIT_FAILED = 1
_EXIT_INTERRUPTED = 130

# From this many hours on, an estimate's decimals would only mislead.
_WHOLE_HOURS = 10


def run_and_report(work: Plan, folder: Path, jobs: int | None, scheduler: str | None) -> None:
    try:
        results = run_plan(work, folder, jobs, scheduler, err)
    except KeyboardInterrupt:
        err.print(f"Interrupted. Finished cells are in {folder}; the same command resumes.")
        raise typer.Exit(_EXIT_INTERRUPTED) from None
    show_outcome(results, folder)
    trouble = shortfall(results)
    if trouble is not None:
        err.print(f"error: {trouble}")
        raise typer.Exit(_EXIT_FAILED)


def describe_table(table: OwnTable) -> None:
    """Say how a user's table is read, before minutes are spent on it."""
    for note in load_table(**table.arguments()).notes:
        err.print(note)


def describe(work: Plan, folder: Path) -> None:
    """``--dry-run``: count the cells, and say how long they would take if the suite can tell."""
    store = Store(folder)
    name_damage(store)
    if not runner.backlog(work, store).cells:
        work = runner.with_sequel(work, store)
    waiting = runner.backlog(work, store)
    for (task, method), count in Counter((cell.task, cell.method) for cell in work.cells).items():
        out.print(f"{task:12} {method:12} {count:6}")
    out.print(f"{len(work.cells)} cells; {len(waiting.cells)} to run, of which {waiting.stale} are stale.")
    if waiting.later:
        out.print(f"Up to {waiting.later} more follow, with the settings that the first stage picks.")
    if work.cost is not None and waiting.cells:
        span = _hours([work.cost(cell) for cell in waiting.cells], waiting.later)
        out.print(f"That is about {span} hours for one worker if no cell stops early, going by a few steps timed here.")


def _hours(seconds: list[float], later: int) -> str:
    """From the time of these cells, to that with ``later`` more of the slowest."""
    least = _in_hours(sum(seconds))
    most = _in_hours(sum(seconds) + later * max(seconds))
    return least if least == most else f"{least} to {most}"


def _in_hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.0f}" if hours >= _WHOLE_HOURS else f"{hours:.2f}"
