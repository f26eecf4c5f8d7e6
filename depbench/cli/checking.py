"""What ``check`` does."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import typer

from depbench.cli.console import out
from depbench.core.devices import check_device
from depbench.core.errors import InputError
from depbench.estimators import registry
from depbench.estimators.conformance import CheckResult, check


def run_checks(names: Sequence[str], device: str) -> None:
    check_device(device)
    for name in names:  # A misspelt name should not wait for the others' checks.
        registry.roles(name)
    total: Counter[str] = Counter()
    for name in dict.fromkeys(names):
        results = check(name, device=device)
        if all(result.status == "skipped" for result in results):
            raise InputError(f"{name} refuses all the data that the checks have: {results[0].message}")
        _show(name, results)
        total.update(result.status for result in results)
    out.print(f"{total['passed']} passed, {total['skipped']} skipped, {total['failed']} failed.")
    raise typer.Exit(1 if total["failed"] else 0)


def _show(name: str, results: Sequence[CheckResult]) -> None:
    for role, own in groupby(results, key=attrgetter("role")):
        article = "an" if role == "estimator" else "a"
        out.print(f"{name}, as {article} {role}")
        for result in own:
            status = "FAILED" if result.status == "failed" else result.status
            out.print(f"  {status:8}{result.name:19}{result.message}".rstrip())
