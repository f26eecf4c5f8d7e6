"""Progress bars."""

import time
from typing import Any

from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)

from depbench.cli.console import err
from depbench.harness.runner import Backlog
from depbench.harness.store import Record

_LOG_EVERY = 30.0
_FAILURES_SHOWN = 10


class RunProgress:
    """A bar on a terminal; in a log, a line every half minute. Both give the time left."""

    def __init__(self) -> None:
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=err, disable=not err.is_terminal)
        self._total, self._waiting, self._done, self._failed = 0, 0, 0, 0
        self._task = self.bar.add_task("starting")
        self._started = self._logged = time.monotonic()

    def start(self, backlog: Backlog) -> None:
        self._total, self._waiting = backlog.total + backlog.later, self._done + len(backlog.cells) + backlog.later
        stored = backlog.total - len(backlog.cells)
        later = f" Up to {backlog.later} more follow, with the settings that validation picks." if backlog.later else ""
        stale = f" {backlog.stale} of them were stored by other code and are stale." if backlog.stale else ""
        err.print(f"{backlog.total} cells: {stored} stored, {len(backlog.cells)} to run.{stale}{later}")
        self.bar.update(self._task, total=self._total, completed=stored)

    def advance(self, record: Record) -> None:
        self._done += 1
        now = time.monotonic()
        if self._done == 1:
            self._started = now  # The first cell pays for starting the workers.
        left = (now - self._started) / max(1, self._done - 1) * (self._waiting - self._done)
        text = f"{int(left // 3600)}:{int(left % 3600 // 60):02}:{int(left % 60):02} left"
        self.bar.update(self._task, advance=1, description=text)
        if record["status"] == "failed" and (failed := self._failed + 1) <= _FAILURES_SHOWN:
            self._failed = failed
            err.print(f"failed: {record['method']} on {record['task']}, seed {record['seed']}: {record['notes'][0]}")
        if not err.is_terminal and (now - self._logged > _LOG_EVERY or self._done == self._waiting):
            self._logged = now
            err.print(f"{self._total - self._waiting + self._done}/{self._total} cells, {text}")


class DownloadProgress:
    """A rich bar behind the interface that pooch expects."""

    def __init__(self, name: str, size: int) -> None:
        label = TextColumn("{task.description}", markup=False)
        self._bar = Progress(label, BarColumn(), DownloadColumn(), console=err, transient=True)
        self._task, self.total = self._bar.add_task(name, total=size), size

    def __enter__(self) -> "DownloadProgress":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def update(self, count: int) -> None:
        if err.is_terminal:
            self._bar.start()
        self._bar.advance(self._task, count)

    def reset(self) -> None:
        self._bar.reset(self._task)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
