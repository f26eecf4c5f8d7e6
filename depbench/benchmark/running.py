"""Running a plan into a folder, with a display of its progress, and writing its report."""

from contextlib import ExitStack
from pathlib import Path

import joblib
from rich.console import Console

from depbench.benchmark.progress import RunProgress
from depbench.harness import runner
from depbench.harness.cells import Plan
from depbench.harness.cluster import Cluster, connect
from depbench.harness.manifest import Run
from depbench.harness.store import Store
from depbench.reports.build import write_report

# Each worker holds torch and a data set, so more than this by default would fill a large machine's memory.
_MOST_DEFAULT_JOBS = 8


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
        runner.run(work, store, jobs or _default_jobs(work), progress.start, progress.advance, cluster)
    results = store.load()
    write_report(results, folder)
    return results


def _default_jobs(work: Plan) -> int:
    if any(cell.device != "cpu" for cell in work.cells):
        return 1  # Each CUDA worker holds a context, and shares the one device's time with the others.
    return min(_MOST_DEFAULT_JOBS, joblib.cpu_count())


def _introduce(cluster: Cluster, jobs: int | None, console: Console) -> None:
    if jobs is not None:
        console.print("warning: --jobs is ignored with --scheduler. Each thread of a Dask worker runs one cell.")
    threads = cluster.threads()
    console.print(f"Worker threads on the cluster: {threads}.")
    if not threads:
        console.print("The cells wait until one joins.")
