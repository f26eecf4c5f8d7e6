"""Showing how far a run has come."""

import time
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from depbench.benchmark.tally import damage
from depbench.harness.manifest import Record
from depbench.harness.runner import Backlog

# Between two lines of a log. That shows life, and keeps a day's run to a few thousand lines.
_LOG_SECONDS = 30.0

# Later failures mostly repeat these. The report lists them all.
_FAILURES_SHOWN = 10


class RunProgress:
    """A bar on a terminal; in a log or a notebook, a line every half minute. Both give the time left."""

    def __init__(self, console: Console, folder: Path) -> None:
        self._console = console
        self._folder = folder
        self._has_bar = console.is_terminal and not console.is_jupyter
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=console, disable=not self._has_bar)
        self._task = self.bar.add_task("starting")
        self._total = 0  # Cells of the whole plan.
        self._to_run = 0  # Those that this run has run, or still must.
        self._done = 0
        self._failed = 0
        self._first_ended = self._last_logged = time.monotonic()

    def start(self, backlog: Backlog) -> None:
        """A stage begins."""
        self._total = backlog.total + backlog.later
        self._to_run = self._done + len(backlog.cells) + backlog.later
        stored = backlog.total - len(backlog.cells)
        if backlog.damaged:
            self._console.print(f"warning: {damage(self._folder, backlog.damaged)}")
        line = f"{backlog.total} cells: {stored} stored, {len(backlog.cells)} to run."
        if backlog.stale:
            line += f" {backlog.stale} of them were stored by other code and are stale."
        if backlog.later:
            line += f" Up to {backlog.later} more follow, with the settings that validation picks."
        self._console.print(line)
        self.bar.update(self._task, total=self._total, completed=stored)

    def advance(self, record: Record) -> None:
        """A cell has ended."""
        now = time.monotonic()
        self._done += 1
        if self._done == 1:
            self._first_ended = now  # The first cell pays for starting the workers, so the pace is taken after it.
        remaining = self._to_run - self._done
        pace = (now - self._first_ended) / max(1, self._done - 1)
        time_left = f"{timedelta(seconds=int(pace * remaining))} left"
        self.bar.update(self._task, advance=1, description=time_left)
        if record["status"] == "failed":
            self._show_failure(record)
        is_due = now - self._last_logged > _LOG_SECONDS or remaining == 0
        if is_due and not self._has_bar:
            self._last_logged = now
            self._console.print(f"{self._total - remaining}/{self._total} cells, {time_left}")

    def _show_failure(self, record: Record) -> None:
        self._failed += 1
        if self._failed <= _FAILURES_SHOWN:
            cell = f"{record['method']} on {record['task']}, seed {record['seed']}"
            self._console.print(f"failed: {cell}: {record['notes'][0]}")
