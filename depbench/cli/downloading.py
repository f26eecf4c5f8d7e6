"""What ``data`` does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from depbench.cli.console import err, out
from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.downstream.data.catalog import FILES, DataFile
from depbench.downstream.data.collections import COLLECTIONS, find, load_collection
from depbench.downstream.data.domains import MALARIA, PATIENTS, load_cells
from depbench.downstream.data.download import ensure
from depbench.downstream.data.files import data_folder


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
    with DownloadProgress(file.path, file.size) as progress:
        action = "downloaded" if ensure(file, progress) else "verified"
    return f"{action:10} {data_folder() / file.path}"


def _read_own_copy(name: str) -> str:
    if name == "malaria":
        return f"{'read':10} {MALARIA.find(name)}: {len(load_cells()[0]):,} cells of {len(PATIENTS)} patients"
    found = load_collection(name)
    count = len(found.train) + len(found.validation) + len(found.test)
    return f"{'read':10} {find(name)}: {count:,} images of {found.classes} classes"


class DownloadProgress:
    """A rich bar behind the interface that pooch expects."""

    def __init__(self, name: str, size: int) -> None:
        label = TextColumn("{task.description}", markup=False)
        self._bar = Progress(label, BarColumn(), DownloadColumn(), console=err, transient=True)
        self._task = self._bar.add_task(name, total=size)
        self.total = size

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
