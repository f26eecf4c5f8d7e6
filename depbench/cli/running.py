"""What ``run``, ``report`` and ``merge`` do."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import joblib
import typer

from depbench.cli.console import err, out
from depbench.cli.progress import RunProgress
from depbench.core.errors import InputError
from depbench.core.options import check_between
from depbench.harness import runner
from depbench.harness.cells import Cell, Plan, Sequel
from depbench.harness.cluster import Cluster, connect
from depbench.harness.merge import merge
from depbench.harness.store import Store
from depbench.suites.registry import plan
from depbench.suites.selection import Request


def run_suite(
    request: Request, folder: Path, jobs: int | None, timeout: float | None, dry_run: bool, scheduler: str | None = None
) -> None:
    work = plan(request) if scheduler is None else _cluster_plan(request)
    if timeout is not None:
        check_between("--timeout", timeout)
        work = replace(work, timeout=timeout)
    store = Store(folder)
    _name_damage(store)
    if dry_run:
        return _describe(work, store)
    work.check()
    progress = RunProgress()
    try:
        with ExitStack() as stack:
            cluster = None if scheduler is None else stack.enter_context(connect(scheduler))
            if cluster is not None:
                _introduce(cluster, jobs)
            stack.enter_context(progress.bar)
            # Each CUDA worker holds a context, and shares the one device's time with the others.
            default_jobs = min(8, joblib.cpu_count()) if request.device == "cpu" else 1
            runner.run(work, store, jobs or default_jobs, progress.start, progress.advance, cluster)
    except KeyboardInterrupt:
        err.print(f"Interrupted. Finished cells are in {store.folder}; the same command resumes.")
        raise typer.Exit(130) from None
    raise typer.Exit(1 if _report(store)["failed"] else 0)


def _cluster_plan(request: Request) -> Plan:
    """The device is the workers' to check: a login node has no GPU."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", request.device):
        raise InputError(f"Unknown device {request.device!r}. Use 'cpu' or 'cuda'.")
    runner.check_for_cluster(work := plan(replace(request, device="cpu")))
    if request.device == "cpu":
        return work

    def moved(cells: Sequence[Cell]) -> list[Cell]:
        return [replace(cell, device=request.device) for cell in cells]

    if (sequel := work.sequel) is not None:
        work = replace(work, sequel=Sequel(sequel.count, lambda records: moved(sequel.choose(records))))
    return replace(work, cells=moved(work.cells), cost=None)


def _introduce(cluster: Cluster, jobs: int | None) -> None:
    if jobs is not None:
        err.print("warning: --jobs is ignored with --scheduler. Each thread of a Dask worker runs one cell.")
    threads = cluster.threads()
    err.print(f"Worker threads on the cluster: {threads}." + ("" if threads else " The cells wait until one joins."))


def rebuild_report(folder: Path) -> None:
    _name_damage(store := Store(folder))
    _report(store)


def merge_folders(folders: Sequence[Path], folder: Path) -> None:
    sources, target = [Store(each) for each in folders], Store(folder)
    for store in (*sources, target):
        _name_damage(store)
    merge(sources, target)
    run = target.load()
    out.print(f"{len(target.every())} records are in {folder}, and the report uses {len(run.records)}.")
    if run.stale:
        err.print(f"warning: {run.stale} cells are stale and left out. Where code differs, the last folder's counts.")
    if len(commits := {record.get("commit") or "not a checkout" for record in run.records}) > 1:
        err.print(f"warning: the records come from several commits: {', '.join(sorted(commits))}.")
    _report(target)


def _name_damage(store: Store) -> None:
    if places := store.damaged():
        err.print(
            f"warning: damaged records in {store.folder}: {len(places)} ({', '.join(places[:5])}). "
            "The rest are whole. `depbench run` moves damaged ones to damaged.txt, and runs their cells again."
        )


def _describe(work: Plan, store: Store) -> None:
    if not runner.backlog(work, store).cells:
        work = runner.with_sequel(work, store)
    waiting = runner.backlog(work, store)
    for (task, method), count in Counter((cell.task, cell.method) for cell in work.cells).items():
        out.print(f"{task:12} {method:12} {count:6}")
    out.print(f"{len(work.cells)} cells; {len(waiting.cells)} to run, of which {waiting.stale} are stale.")
    if waiting.later:
        out.print(f"Up to {waiting.later} more follow, with the settings that the first stage picks.")
    if work.cost is not None and waiting.cells:
        hours = [work.cost(cell) / 3600 for cell in waiting.cells]
        most = sum(hours) + waiting.later * max(hours)
        span = " to ".join(dict.fromkeys(f"{each:,.{0 if each >= 10 else 2}f}" for each in (sum(hours), most)))
        out.print(f"That is about {span} hours for one worker if no cell stops early, going by a few steps timed here.")


def _report(store: Store) -> Counter[str]:
    from depbench.reports.build import write_report  # Matplotlib is slow to import, and only needed here.

    results = store.load()
    page = write_report(results, store.folder)
    if results.mixed:
        err.print(f"warning: {results.mixed} cells were timed with different code on different machines.")
    counts = Counter(record["status"] for record in results.records)
    pending = results.missing + results.stale
    out.print(
        f"{counts['ok']} cells ok, {counts['skipped']} skipped, {counts['failed']} failed"
        + (f", {pending} not run yet." if pending else ".")
    )
    out.print(f"Report: {page}")
    return counts
