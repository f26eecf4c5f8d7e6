"""``depbench.run``: what the command ``depbench run`` does, from Python."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.options import check_count
from depbench.core.plugins import find_own_modules
from depbench.harness.fingerprint import fingerprint
from depbench.suites.aliases import checked_label, split_labels
from depbench.suites.own_table import own_table
from depbench.suites.registry import plan
from depbench.suites.selection import Request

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
        seeds: Run only the first so many of the preset's seeds.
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

    # These bring torch, which a refusal should not wait for.
    from depbench.benchmark.running import run_plan
    from depbench.benchmark.tally import shortfall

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
