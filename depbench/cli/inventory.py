"""What ``list`` does."""

from dataclasses import fields

from depbench.cli.console import out
from depbench.core.plugins import installed
from depbench.downstream.data.catalog import FILES
from depbench.downstream.data.collections import COLLECTIONS
from depbench.downstream.data.domains import MALARIA
from depbench.downstream.data.files import data_folder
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
