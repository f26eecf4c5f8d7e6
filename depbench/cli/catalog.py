"""What the commands ``list`` and ``data`` do: name what depbench has, and fetch its data sets."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from depbench.cli.console import err, out
from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.core.plugins import installed
from depbench.downstream.data.catalog import FILES, DataFile, data_folder, ensure
from depbench.downstream.data.collections import COLLECTIONS, find, load_collection
from depbench.downstream.data.domains import MALARIA, PATIENTS, load_cells
from depbench.estimators import registry
from depbench.suites.registry import SUITES
from depbench.tasks.registry import task_names


def list_everything() -> None:
    _list_estimators()
    out.print(f"Tests\n  {', '.join(registry.paths('test'))}")
    out.print(f"Penalties\n  {', '.join(registry.PENALTIES)}")
    _list_installed()
    out.print(f"Tasks\n  {', '.join(task_names())}")
    out.print("Suites")
    for suite in SUITES.values():
        out.print(f"  {suite.name:10} {suite.summary}")
    _list_data_sets()


def _list_estimators() -> None:
    out.print("Estimators (measure: options)")
    for name in registry.ESTIMATORS:
        method = registry.estimator(name)
        options = ", ".join(f"{field.name}={getattr(method, field.name)!r}" for field in fields(method))
        out.print(f"  {name:10} {method.measure}: {options}")


def _list_installed() -> None:
    if installed():
        out.print("From installed packages")
    for name, path in installed().items():
        remark = " (hidden by the built-in name)" if name in registry.REGISTRY else ""
        out.print(f"  {name:10} {path}{remark}")


def _list_data_sets() -> None:
    out.print(f"Data sets (in {data_folder()})")
    for name, files in FILES.items():
        is_present = all((data_folder() / file.path).exists() for file in files)
        out.print(f"  {name:14} {_presence(is_present)}")
    for name, collection in {**COLLECTIONS, "malaria": MALARIA}.items():
        out.print(f"  {name:14} {_presence(bool(collection.source()))} (your own copy)")


def _presence(is_present: bool) -> str:
    return "present" if is_present else "missing"


def fetch(names: Sequence[str] | None) -> None:
    """A fault does not stop it, so that one run names every file that is needed."""
    steps: list[Callable[[], str]] = []
    for name in names or FILES:
        check_choice("data set", name, [*FILES, *COLLECTIONS, "malaria"])
        if name in FILES:
            steps += [partial(_download, file) for file in FILES[name]]
        else:
            steps.append(partial(_read_own_copy, name))
    faults = 0
    for step in steps:
        try:
            out.print(step())
        except InputError as error:
            err.print(f"error: {error}")
            faults += 1
    raise typer.Exit(2 if faults else 0)


def _download(file: DataFile) -> str:
    with _DownloadProgress(file.path, file.size) as progress:
        action = "downloaded" if ensure(file, progress) else "verified"
    return f"{action:10} {data_folder() / file.path}"


def _read_own_copy(name: str) -> str:
    if name == "malaria":
        return f"{'read':10} {MALARIA.find(name)}: {len(load_cells()[0]):,} cells of {len(PATIENTS)} patients"
    found = load_collection(name)
    count = len(found.train) + len(found.validation) + len(found.test)
    return f"{'read':10} {find(name)}: {count:,} images of {found.classes} classes"


class _DownloadProgress:
    """A rich bar behind the interface that pooch expects."""

    def __init__(self, name: str, size: int) -> None:
        label = TextColumn("{task.description}", markup=False)
        self._bar = Progress(label, BarColumn(), DownloadColumn(), console=err, transient=True)
        self._task = self._bar.add_task(name, total=size)
        self.total = size

    def __enter__(self) -> "_DownloadProgress":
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
