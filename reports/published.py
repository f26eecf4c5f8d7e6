"""The stored baselines: the published records of every suite, which install with the package.

A user runs only their own method, and its report shows it beside the methods that met the same problems. A *problem* is
a task, a seed, and the params of a cell that are not its method's own.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from depbench import results
from depbench.harness.store import Record, Run, Store

FOLDER = Path(results.__file__).parent

# Two methods meet the same problem whatever these are: their settings, and how many samples a slow one is spared.
_METHODS_OWN_PARAMS = ("options", "penalty", "settings", "lambda", "gamma", "weights", "repeats", "draws", "audit")


def published_runs(prefix: str = "") -> list[Run]:
    """The run of each published folder whose name starts so."""
    return [Store(manifest.parent).load() for manifest in sorted(FOLDER.glob(f"{prefix}*/run.json"))]


@cache
def published_records(suite: str) -> Sequence[Record]:
    """A suite may be published in parts, as ``diva`` and ``diva-malaria``."""
    return [record for run in published_runs(suite) if run.suite == suite for record in run.records]


def baselines_for(run: Run) -> list[Record]:
    """The published records of the run's problems, from the methods that it lacks. Skipped cells are among them."""
    if run.preset == "smoke":  # It cuts every method short, so the published ones would have an unfair lead.
        return []
    methods = {record["method"] for record in run.records}
    problems = defaultdict(list)
    for record in run.records:
        problems[record["task"], record["seed"]].append(_problem(record))
    return [
        record
        for record in published_records(run.suite)
        if record["method"] not in methods and _is_among(record, problems[record["task"], record["seed"]])
    ]


def with_baselines(run: Run) -> tuple[Run, list[Record]]:
    """The run as its report shows it, and the baselines that were added: none if all its methods are published."""
    known = {record["method"] for record in published_records(run.suite)}
    if all(record["method"] in known for record in run.records):
        return run, []
    baselines = baselines_for(run)
    return replace(run, records=[*run.records, *baselines]), baselines


def _problem(record: Record) -> dict[str, Any]:
    return {name: value for name, value in record["params"].items() if name not in _METHODS_OWN_PARAMS}


def _is_among(record: Record, problems: Sequence[dict[str, Any]]) -> bool:
    """Only the params that both have must agree: a baseline that trains no network has no batch size."""
    own = _problem(record)
    return any(all(own[name] == other[name] for name in own.keys() & other.keys()) for other in problems)
