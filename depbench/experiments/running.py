"""Running a suite into a result folder, with a display of its progress, and writing its report.

``run`` is the public function. ``run_plan`` is the part that it shares with the command ``depbench run``.
"""

import importlib
import math
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import joblib
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.options import check_count
from depbench.core.plugins import find_own_modules
from depbench.experiments.loading import damage
from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.cluster import Cluster, connect
from depbench.harness.fingerprint import fingerprint
from depbench.harness.runner import Backlog
from depbench.harness.store import Record, Run, Store
from depbench.reports.build import write_report
from depbench.suites.own_table import own_table
from depbench.suites.registry import plan
from depbench.suites.selection import Request, checked_label, split_labels

# Each worker holds torch and a data set, so more than this by default would fill a large machine's memory.
_MAX_DEFAULT_JOBS = 8

# Between two lines of a log. That shows life, and keeps a day's run to a few thousand lines.
_LOG_SECONDS = 30.0

# Later failures mostly repeat these. The report lists them all.
_FAILURES_SHOWN = 10

PathLike = str | os.PathLike[str]
Named = str | Callable[..., Any]


def run(
    suite: PathLike,
    preset: str = "cpu",
    *,
    estimators: Mapping[str, Named] | Iterable[Named] | Named | None = None,
    tasks: Iterable[Named] | Named | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    seeds: int | None = None,
    device: Any = "cpu",
    timeout: float | None = None,
    scheduler: str | None = None,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    table: PathLike | None = None,
    target: str | int | None = None,
    attribute: str | int | None = None,
    table_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Path:
    """Run a suite, and write its records and its report. The same call resumes, and retries failures.

    Cells run in fresh processes, which do not run your script again: it needs no ``__main__`` guard, and a notebook
    works too. Your own estimators and tasks must be in a module that those processes can import.

    Args:
        suite: A name from ``depbench list``, or the path of a TOML file.
        preset: ``"smoke"`` (under a minute), ``"cpu"`` (two cores) or ``"paper"`` (in full).
        estimators: Run only these. Each is a name, a ``module:name``, or a function or class from a module. To
            choose what the report calls your own, write ``"LABEL=module:name"``, or pass a dict from labels to methods.
        tasks: Run only these tasks or data sets. Your own is a ``module:Class``, or that class.
        out: The result folder. By default ``runs/SUITE``.
        jobs: Worker processes. By default one a core, up to 8, and one on a GPU.
        seeds: Run so many seeds, in place of the preset's own number.
        device: ``"cpu"``, ``"cuda"``, or a numbered GPU such as ``"cuda:1"``.
        timeout: Seconds after which a cell counts as hung.
        scheduler: The address of a Dask scheduler, to run the cells on its workers.
        images: For ``dsf``, a folder of your own images.
        labels: Their table of labels. By default ``labels.csv`` in that folder.
        table: For ``fairness``, a file with your own table. It is read as ``measure`` reads one.
        target: Its column to predict.
        attribute: Its sensitive attribute.
        table_options: Any of ``positive``, ``exclude``, ``discrete``, ``continuous``, ``dropna``, and the file options
            of ``measure``.
        quiet: Show no progress.

    Returns:
        The result folder, which holds ``report.html``, and which ``depbench.load`` reads.

    Raises:
        InputError: An argument or the folder cannot be used. No cell has run then.

    Warns:
        DepbenchWarning: Some cell failed, or every cell was skipped. ``depbench.load`` gives each reason.

    Example:
        >>> import tempfile, depbench
        >>> with tempfile.TemporaryDirectory() as out:
        ...     folder = depbench.run("tasks", "smoke", estimators="cca", tasks="cross-0.9", out=out, quiet=True)
        ...     depbench.load(folder)[["task", "method", "status"]].values.tolist()
        [['cross-0.9', 'cca', 'ok']]
    """
    if jobs is not None:
        check_count("jobs", jobs)
    names, called = split_labels(_labelled_names(estimators))
    request = Request(
        suite=os.fspath(suite),
        preset=preset,
        device=str(device),
        estimators=names,
        called=called,
        tasks=_names(tasks),
        images=None if images is None else Path(images),
        labels=None if labels is None else Path(labels),
        table=own_table(None if table is None else Path(table), target, attribute, table_options or {}),
        seeds=seeds,
        timeout=timeout,
        on_cluster=scheduler is not None,
    )
    find_own_modules([*request.estimators, *request.tasks])
    # In a notebook, modules are written and edited between two calls.
    importlib.invalidate_caches()
    fingerprint.cache_clear()
    work = plan(request)
    folder = request.default_folder if out is None else Path(out)
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    trouble = shortfall(run_plan(work, folder, jobs, scheduler, console))
    if trouble is not None:
        warnings.warn(trouble, DepbenchWarning, stacklevel=2)
    return folder


def _labelled_names(given: Mapping[str, Named] | Iterable[Named] | Named | None) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{checked_label(label)}={_name(method)}" for label, method in given.items())
    return _names(given)


def _names(given: Iterable[Named] | Named | None) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    return tuple(dict.fromkeys(_name(each) for each in given))


def _name(method: Named) -> str:
    """A function or a class goes by the ``module:name`` under which a worker can import it."""
    if isinstance(method, str) and not method.rpartition("=")[2].startswith("__main__:"):
        return method
    module = getattr(method, "__module__", "__main__")
    name = getattr(method, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not method:
        raise InputError(
            f"Worker processes cannot import {name or method!r}. Define it as a function or a class at the top of a "
            "module of its own, such as my_method.py, and name it as 'my_method:NAME'. Options go in a TOML suite."
        )
    return f"{module}:{name}"


def run_plan(work: Plan, folder: Path, jobs: int | None, scheduler: str | None, console: Console) -> Run:
    """Bring the folder and its report up to date with the plan. Returns the records that the report covers."""
    if scheduler is not None:
        runner.check_for_cluster(work)
    work.check()
    store = Store(folder)
    progress = RunProgress(console, folder)
    with ExitStack() as stack:
        cluster = None
        if scheduler is not None:
            cluster = stack.enter_context(connect(scheduler))
            _introduce(cluster, jobs, console)
        stack.enter_context(progress.bar)
        runner.run(work, store, jobs or default_jobs(work), progress.start, progress.advance, cluster)
    results = store.load()
    write_report(results, folder)
    return results


def default_jobs(work: Plan) -> int:
    if any(cell.device != "cpu" for cell in work.cells):
        return 1  # Each CUDA worker holds a context, and shares the one device's time with the others.
    return min(_MAX_DEFAULT_JOBS, joblib.cpu_count())


def _introduce(cluster: Cluster, jobs: int | None, console: Console) -> None:
    if jobs is not None:
        console.print("warning: --jobs is ignored with --scheduler. Each thread of a Dask worker runs one cell.")
    threads = cluster.threads()
    console.print(f"Worker threads on the cluster: {threads}.")
    if not threads:
        console.print("The cells wait until one joins.")


def shortfall(run: Run) -> str | None:
    """Why the run cannot count as done: a cell failed, or none gave a result. None if it can."""
    failed = [record for record in run.records if record["status"] == "failed"]
    if failed:
        return f"{len(failed)} of {len(run.records)} cells failed. Most often: {_commonest_reason(failed)}"
    if run.records and all(record["status"] == "skipped" for record in run.records):
        return f"Every cell was skipped, so nothing was measured. Most often: {_commonest_reason(run.records)}"
    return None


def _commonest_reason(records: Sequence[Record]) -> str:
    reasons = Counter(" ".join(record["notes"]) for record in records)
    return reasons.most_common(1)[0][0]


def stale_summary(backlog: Backlog) -> str:
    """How many of the waiting cells have a stale result, and why."""
    return f"{len(backlog.stale)} of them are stale: made with {', or '.join(dict.fromkeys(backlog.stale))}."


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
        self._started = self._last_logged = time.monotonic()

    def start(self, backlog: Backlog) -> None:
        """A stage begins."""
        self._total = backlog.total + backlog.later
        self._to_run = self._done + len(backlog.cells) + backlog.later
        stored = backlog.total - len(backlog.cells)
        if backlog.damaged:
            self._console.print(f"warning: {damage(self._folder, backlog.damaged)}")
        line = f"{backlog.total} cells: {stored} stored, {len(backlog.cells)} to run."
        if backlog.stale:
            line += f" {stale_summary(backlog)}"
        if backlog.later:
            line += f" Up to {backlog.later} more follow, with the settings that validation picks."
        self._console.print(line)
        self.bar.update(self._task, total=self._total, completed=stored)

    def advance(self, record: Record) -> None:
        """A cell has ended."""
        now = time.monotonic()
        self._done += 1
        remaining = self._to_run - self._done
        pace = (now - self._started) / self._done
        time_left = f"{timedelta(seconds=math.ceil(pace * remaining))} left"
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
