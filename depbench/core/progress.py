"""The progress of long work, on a terminal or in a notebook.

A public function wraps its work in ``shown``. Any loop below it, however deep, may wrap its items in ``steps``:

    >>> with shown("Estimating"):
    ...     [fold**2 for fold in steps(range(4), "fitting")]
    [0, 1, 4, 9]

After two seconds a line such as ``Estimating: fitting ████░░░░ 50% 0:07`` appears, and it is erased when the work
ends. A loop within a loop fills the outer loop's current step, and loops in sequence each fill the bar afresh. Without
a loop, the line shows only the time.

Nothing is shown in a pipe or a log, in a worker process, within another ``shown``, or if ``DEPBENCH_PROGRESS=0`` is
set. Of several threads, one draws at a time.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from operator import length_hint
from typing import TypeVar

QUIET_SECONDS = 2.0
_FRAME_SECONDS = 0.2
_LOG_SECONDS = 10.0

T = TypeVar("T")
# Opens a place for one line, and gives the function that replaces the line.
Screen = Callable[[], AbstractContextManager[Callable[[str], object]]]


@dataclass
class _Work:
    """How far one call has come. The working thread writes it, and the drawing thread only reads it.

    Attributes:
        share: The part of the outermost loop that is done. None outside all loops.
        step: The start and the length of the part that the innermost loop's current step stands for.
        next_logged: The time from which the next line is due in a log, if there is one.
    """

    title: str
    started: float
    stage: str = ""
    share: float | None = None
    step: tuple[float, float] = (0.0, 1.0)
    next_logged: float | None = None

    def reach(self, share: float) -> None:
        self.share = max(share, self.share or 0.0)
        if self.next_logged is not None and time.monotonic() >= self.next_logged:
            print(f"{self.title}: {self.share:.0%}", file=sys.stderr)
            self.next_logged = time.monotonic() + _LOG_SECONDS

    def line(self, bar_width: int = 24) -> str:
        stage, share = self.stage, self.share
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        parts = [f"{self.title}: {stage}" if stage else self.title]
        if share is not None:
            parts += [("█" * round(share * bar_width)).ljust(bar_width, "░"), f"{share:.0%}"]
        return " ".join([*parts, f"{minutes}:{seconds:02}"])


_is_within_call: ContextVar[bool] = ContextVar("is_within_call", default=False)
_watched: ContextVar[_Work | None] = ContextVar("watched", default=None)
_drawing = threading.Lock()


@contextmanager
def shown(title: str, wanted: bool = True, *, in_logs: bool = False) -> Iterator[None]:
    """Show the progress of the work in this block, once it has lasted for two seconds.

    Args:
        title: What is being done, such as ``"Testing"``.
        wanted: False silences the block, and every call within it.
        in_logs: Where standard error is no terminal, write a line to it every ten seconds.
    """
    is_switched_off = os.environ.get("DEPBENCH_PROGRESS") == "0"
    is_inner = _is_within_call.get() or multiprocessing.parent_process() is not None
    work = None
    display: AbstractContextManager[None] = nullcontext()
    if wanted and not is_switched_off and not is_inner:
        screen = _find_screen()
        now = time.monotonic()
        if screen is not None:
            work = _Work(title, now)
            display = _drawn(work, screen)
        elif in_logs:
            work = _Work(title, now, next_logged=now + QUIET_SECONDS)

    outer_call = _is_within_call.set(True)
    outer_work = _watched.set(work)
    try:
        with display:
            yield
    finally:
        _watched.reset(outer_work)
        _is_within_call.reset(outer_call)


def steps(items: Iterable[T], stage: str = "", total: int | None = None) -> Iterator[T]:
    """The items, each of which counts as an equal step of the work. The loop may end early.

    Args:
        stage: What the loop does, such as ``"permuting"``. By default, the line keeps the words of the loop around it.
        total: How many items there are, if they have no length.
    """
    work = _watched.get()
    if work is None:
        return iter(items)
    return _counted(work, items, stage, length_hint(items) if total is None else total)


def _counted(work: _Work, items: Iterable[T], stage: str, total: int) -> Iterator[T]:
    outer_step, outer_stage = work.step, work.stage
    is_outermost = work.share is None
    start, length = outer_step
    each = length / max(1, total)
    work.stage = stage or outer_stage
    try:
        for done, item in enumerate(items):
            reached = start + min(done * each, length - each)
            work.step = (reached, each)
            work.reach(reached)
            yield item
    finally:
        work.step, work.stage = outer_step, outer_stage
        if is_outermost:
            work.share = None


# Drawing. A thread does it, so that the line appears and its clock runs even during one long step.


@contextmanager
def _drawn(work: _Work, screen: Screen) -> Iterator[None]:
    ended = threading.Event()
    thread = threading.Thread(target=_draw, args=(work, screen, ended), name="depbench-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _draw(work: _Work, screen: Screen, ended: threading.Event) -> None:
    if ended.wait(QUIET_SECONDS):
        return
    while not _drawing.acquire(blocking=False):
        if ended.wait(_FRAME_SECONDS):
            return
    try:
        with screen() as replace_line:
            replace_line(work.line())
            while not ended.wait(_FRAME_SECONDS):
                replace_line(work.line())
    finally:
        _drawing.release()


def _find_screen() -> Screen | None:
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return _notebook
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return _terminal if is_terminal else None


@contextmanager
def _terminal() -> Iterator[Callable[[str], object]]:
    """What is printed to the terminal meanwhile appears above the line."""
    from rich.console import Console  # Most calls end before it is needed.
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    bar = str.maketrans("█░", "#-" if console.options.ascii_only else "█░")
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()) as live:
        yield lambda line: live.update(Text(line.translate(bar), no_wrap=True), refresh=True)


@contextmanager
def _notebook() -> Iterator[Callable[[str], object]]:
    """An output that is updated in place. Rich's own would need ipywidgets."""
    output = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda line: output.update({"text/plain": line}, raw=True)
    finally:
        output.update({"text/plain": ""}, raw=True)
