"""The ``depbench`` command. Exit status: 0 done, 1 some cell failed, 2 bad input, 130 interrupted."""

import signal
import sys
from collections import Counter
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated

import joblib
import typer

import depbench
from depbench.cli.console import DownloadProgress, RunProgress, err, out
from depbench.core.errors import InputError
from depbench.core.options import check_between, check_choice
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.collections import COLLECTIONS, find, load_collection
from depbench.downstream.data.download import ensure
from depbench.downstream.data.files import data_folder
from depbench.estimators import registry
from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.store import Store
from depbench.suites.registry import SUITES, plan
from depbench.suites.selection import Request
from depbench.tasks.registry import TASKS

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(f"depbench {depbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find out which dependence estimator to trust."""


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help=f"One of: {', '.join(SUITES)}.")],
    preset: Annotated[str, typer.Option(help="smoke (under a minute), cpu (two cores) or paper (in full).")] = "cpu",
    folder: Annotated[Path | None, typer.Option("--out", help="The result folder. [default: runs/SUITE]")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Worker processes. [default: one a core, up to 8]")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    estimator: Annotated[list[str] | None, typer.Option(help="Run only this NAME or module:Class. Repeatable.")] = None,
    task: Annotated[list[str] | None, typer.Option(help="Run only this task or data set. Repeatable.")] = None,
    images: Annotated[Path | None, typer.Option(help="For dsf: a folder of your own images.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Their table of labels. [default: IMAGES/labels.csv]")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which a cell counts as hung.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the cells, and run and write nothing.")] = False,
) -> None:
    """Run a suite and write its report. The same command resumes, and retries failures."""
    if any(":" in name for name in estimator or ()):
        sys.path.append(str(Path.cwd()))  # Workers inherit it.
    estimators, tasks = (tuple(dict.fromkeys(names or ())) for names in (estimator, task))
    work = plan(Request(suite, preset, device, estimators, tasks, images, labels))
    if timeout is not None:
        check_between("--timeout", timeout)
        work = replace(work, timeout=timeout)
    store = Store(folder or Path("runs") / suite)
    if dry_run:
        return _describe(work, store)
    work.check()
    progress = RunProgress()
    try:
        with progress.bar:
            # Each CUDA worker holds a context, and shares the one device's time with the others.
            default_jobs = min(8, joblib.cpu_count()) if device == "cpu" else 1
            runner.run(work, store, jobs or default_jobs, progress.start, progress.advance)
    except KeyboardInterrupt:
        err.print(f"Interrupted. Finished cells are in {store.folder}; the same command resumes.")
        raise typer.Exit(130) from None
    raise typer.Exit(1 if _report(store)["failed"] else 0)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A folder that `depbench run` wrote.")]) -> None:
    """Rebuild the report from a folder's records, without running anything."""
    _report(Store(folder))


@app.command("list")
def list_all() -> None:
    """List the estimators, penalties, tasks, suites and data sets."""
    out.print("Estimators (measure: options)")
    for name in registry.ESTIMATORS:
        method = registry.estimator(name)
        options = ", ".join(f"{field.name}={getattr(method, field.name)!r}" for field in fields(method))
        out.print(f"  {name:10} {method.measure}: {options}")
    out.print(f"Penalties\n  {', '.join(registry.PENALTIES)}\nTasks\n  {', '.join(TASKS)}\nSuites")
    for name, (_, summary) in SUITES.items():
        out.print(f"  {name:10} {summary}")
    out.print(f"Data sets (in {data_folder()})")
    for name, files in FILES.items():
        out.print(f"  {name:14} {'present' if all((data_folder() / f.path).exists() for f in files) else 'missing'}")
    for name, collection in COLLECTIONS.items():
        out.print(f"  {name:14} {'present' if collection.source() else 'missing'} (your own copy)")


@app.command()
def data(
    names: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join([*FILES, *COLLECTIONS])}.")] = None,
) -> None:
    """Download data sets, or check those already in DEPBENCH_DATA or the cache.

    By default, all that have a published checksum. For the others, it checks your copy or says where to put one.
    """
    faults, names = 0, names or list(FILES)
    for name in names:
        check_choice("data set", name, [*FILES, *COLLECTIONS])
    for file in [file for name in names for file in FILES.get(name, ())]:
        try:
            with DownloadProgress(file.path, file.size) as progress:
                fetched = ensure(file, progress)
            out.print(f"{'downloaded' if fetched else 'verified':10} {data_folder() / file.path}")
        except InputError as error:  # Go on, so that one run names every file that is needed.
            err.print(f"error: {error}")
            faults += 1
    for name in filter(COLLECTIONS.__contains__, names):
        try:
            found = load_collection(name)
            count = len(found.train) + len(found.validation) + len(found.test)
            out.print(f"{'read':10} {find(name)}: {count:,} images of {found.classes} classes")
        except InputError as error:
            err.print(f"error: {error}")
            faults += 1
    raise typer.Exit(2 if faults else 0)


def _describe(work: Plan, store: Store) -> None:
    if not runner.backlog(work, store).cells:
        work = runner.with_sequel(work, store)
    waiting = runner.backlog(work, store)
    for (task, method), count in Counter((cell.task, cell.method) for cell in work.cells).items():
        out.print(f"{task:12} {method:12} {count:6}")
    out.print(f"{len(work.cells)} cells; {len(waiting.cells)} to run, of which {waiting.stale} are stale.")
    if waiting.later:
        out.print(f"Up to {waiting.later} more follow, with the settings that validation picks.")


def _report(store: Store) -> Counter[str]:
    from depbench.reports.build import write_report  # Matplotlib is slow to import, and only needed here.

    results = store.load()
    try:
        page = write_report(results, store.folder)
    except OSError as error:
        raise InputError(f"Cannot write the report to {store.folder}: {error.strerror}.") from error
    counts = Counter(record["status"] for record in results.records)
    pending = results.missing + results.stale
    out.print(
        f"{counts['ok']} cells ok, {counts['skipped']} skipped, {counts['failed']} failed"
        + (f", {pending} not run yet." if pending else ".")
    )
    out.print(f"Report: {page}")
    return counts


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as cleanly as on Ctrl-C.
    try:
        app(prog_name="depbench")
    except InputError as error:
        err.print(f"error: {error}")
        sys.exit(2)
