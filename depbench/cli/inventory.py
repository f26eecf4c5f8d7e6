"""What ``list`` and ``data`` do."""

from dataclasses import fields

import typer

from depbench.cli.console import err, out
from depbench.cli.progress import DownloadProgress
from depbench.core.errors import InputError
from depbench.core.options import check_choice
from depbench.core.plugins import installed
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.collections import COLLECTIONS, find, load_collection
from depbench.downstream.data.domains import MALARIA, PATIENTS, load_cells
from depbench.downstream.data.download import ensure
from depbench.downstream.data.files import data_folder
from depbench.estimators import registry
from depbench.suites.registry import SUITES
from depbench.tasks.registry import TASKS


def list_everything() -> None:
    out.print("Estimators (measure: options)")
    for name in registry.ESTIMATORS:
        method = registry.estimator(name)
        options = ", ".join(f"{field.name}={getattr(method, field.name)!r}" for field in fields(method))
        out.print(f"  {name:10} {method.measure}: {options}")
    out.print(f"Penalties\n  {', '.join(registry.PENALTIES)}")
    if own := installed():
        out.print("From installed packages")
        for name, path in own.items():
            out.print(f"  {name:10} {path}{' (hidden by the built-in name)' * (name in registry.ESTIMATORS)}")
    out.print(f"Tasks\n  {', '.join(TASKS)}\nSuites")
    for suite in SUITES.values():
        out.print(f"  {suite.name:10} {suite.summary}")
    out.print(f"Data sets (in {data_folder()})")
    for name, files in FILES.items():
        out.print(f"  {name:14} {'present' if all((data_folder() / f.path).exists() for f in files) else 'missing'}")
    for name, collection in {**COLLECTIONS, "malaria": MALARIA}.items():
        out.print(f"  {name:14} {'present' if collection.source() else 'missing'} (your own copy)")


def fetch(names: list[str] | None) -> None:
    faults, names = 0, names or list(FILES)
    for name in names:
        check_choice("data set", name, [*FILES, *COLLECTIONS, "malaria"])
    for file in [file for name in names for file in FILES.get(name, ())]:
        try:
            with DownloadProgress(file.path, file.size) as progress:
                fetched = ensure(file, progress)
            out.print(f"{'downloaded' if fetched else 'verified':10} {data_folder() / file.path}")
        except InputError as error:  # Go on, so that one run names every file that is needed.
            err.print(f"error: {error}")
            faults += 1
    for name in (name for name in names if name not in FILES):
        try:
            out.print(f"{'read':10} {_own_copy(name)}")
        except InputError as error:
            err.print(f"error: {error}")
            faults += 1
    raise typer.Exit(2 if faults else 0)


def _own_copy(name: str) -> str:
    if name == "malaria":
        return f"{MALARIA.find(name)}: {len(load_cells()[0]):,} cells of {len(PATIENTS)} patients"
    found = load_collection(name)
    count = len(found.train) + len(found.validation) + len(found.test)
    return f"{find(name)}: {count:,} images of {found.classes} classes"
