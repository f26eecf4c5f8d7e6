"""Progress of work that turns out to be long."""

import time

from rich.console import Console
from rich.progress import Progress

# Work that ends sooner than this shows nothing.
_QUIET_SECONDS = 2.0
_SECONDS_A_LINE = 10.0


class Meter:
    """On standard error: a bar in a terminal, and a line every ten seconds in a log. Use it in a ``with``."""

    def __init__(self, wanted: bool) -> None:
        self._console = Console(stderr=True, quiet=not wanted, markup=False, highlight=False)
        self._bar = Progress(console=self._console, transient=True)
        self._task = self._bar.add_task("")
        self._due = time.monotonic() + _QUIET_SECONDS

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def show(self, work: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=work, completed=done, total=total)
        if time.monotonic() < self._due or self._console.quiet:
            return
        if self._console.is_terminal:
            self._bar.start()
        else:
            self._console.print(f"{work}: {done:,} of {total:,}")
            self._due = time.monotonic() + _SECONDS_A_LINE
