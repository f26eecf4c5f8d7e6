"""The cell runners of ``embeddings``: one eraser at one setting, and one estimate on same-class pairs."""

import warnings
from dataclasses import replace
from functools import lru_cache

from depbench.core.errors import DepbenchWarning, InputError
from depbench.core.randomness import derive_seed
from depbench.downstream.embeddings.protocol import Sets, evaluate
from depbench.downstream.training import seeded
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites import scoring
from depbench.suites.embeddings.methods import Job, method
from depbench.suites.embeddings.tasks import class_pairs, split_task

PAIRS = "depbench.suites.embeddings.tasks:class_pairs"


def erase(cell: Cell) -> Outcome:
    """Fit the map on one set of rows, and evaluate it on the two others. Its warnings become the record's notes."""
    data, sets = split_task(cell.task, cell.seed)
    if cell.params.get("checksum", data.checksum) != data.checksum:
        raise InputError(f"{cell.task}() returns other rows at each call. Give its random draws a seed.")
    sets = Sets(*(rows[:most] for rows, most in zip(sets, cell.params["max_rows"], strict=True)))
    seed = derive_seed(cell.task, cell.seed, "method")
    job = Job(data.take(sets.fit), cell.params["steps"], seed, cell.device)
    fit = method(cell.method).fit

    with seeded(seed, cell.device), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DepbenchWarning)
        fitted, seconds = timed(lambda: fit(job, **cell.params["options"]), cell.device)
        found = evaluate(data, sets, fitted.erase, derive_seed(cell.task, cell.seed, "probes"))

    sizes = {f"{name}_rows": len(rows) for name, rows in sets._asdict().items()}
    metrics = {**found.metrics, **fitted.claims, **sizes, "columns": data.x.shape[1], "seconds": seconds}
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    return Outcome(metrics, notes, data.checksum, {"probe": found.probe})


def estimate_pairs(cell: Cell) -> Outcome:
    """As on any task with a truth. That is an upper bound here, so a classifier's lower bound goes with it."""
    outcome = scoring.accuracy(replace(cell, task=PAIRS))
    return replace(outcome, metrics={**outcome.metrics, "lower_bound": _lower_bound(**cell.params["parameters"])})


@lru_cache
def _lower_bound(dataset: str, columns: int, flip: float) -> float:
    return class_pairs(dataset=dataset, columns=columns, flip=flip).lower_bound()
