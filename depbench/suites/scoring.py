"""Scoring an estimate against a task's truth, for every suite that does."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from depbench.core.results import Estimate
from depbench.estimators.api import estimate
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.problems import Problem

# Few enough to cost little, and enough for an estimator to take its usual path.
_WARM_UP_ROWS = 300

# The details of an estimate that the reports read.
_KEPT_DETAILS = ("pilot_draws", "effective_sample_size", "tail_index")

# The methods that this process has run before. A first call pays for imports and compilation.
_warm: set[str] = set()


def score_on_rows(cell: Cell, problem: Problem, method: Estimator, sides: Sequence[Any]) -> Outcome:
    """The outcome of estimating from these rows of the task: (x, y) or (x, y, z)."""
    _warm_up(cell, method, [side[:_WARM_UP_ROWS] for side in sides])
    return _score(cell, problem, method, sides, size_unit(method, "samples"))


def score_on_conditionals(cell: Cell, problem: Problem, method: Estimator) -> Outcome:
    """The outcome of estimating from the task's known distributions."""
    arguments = [problem.build()]
    _warm_up(cell, method, arguments)
    return _score(cell, problem, method, arguments, size_unit(method, cell.params["access"]))


def size_unit(method: Estimator, access: str) -> str:
    """What a cell's ``size`` counts: ``"rows"`` of samples or, from known distributions, ``"draws"`` or ``"nodes"``."""
    if access == "samples":
        return "rows"
    return "nodes" if method.traits.draws_option == "nodes" else "draws"


def _warm_up(cell: Cell, method: Estimator, arguments: Sequence[Any]) -> None:
    call = f"{cell.method} {cell.params.get('access')} {cell.params['options']}"
    if call not in _warm:
        with suppress(Exception):  # Only the real call may decide the cell's status.
            estimate(method, *arguments, device=cell.device)
            _warm.add(call)


def _score(cell: Cell, problem: Problem, method: Estimator, arguments: Sequence[Any], unit: str) -> Outcome:
    seed = problem.seed(cell.seed, "estimator")
    result, seconds = timed(lambda: estimate(method, *arguments, seed=seed, device=cell.device), cell.device)
    # A NaN stays in the metrics, where the harness fails the cell for it.
    metrics = {"estimate": result.value, "truth": _truth(problem, method, result), "seconds": seconds}
    labels = {"measure": result.measure, "size_unit": unit}
    if result.doubts:
        labels["doubts"] = " ".join(dict.fromkeys(doubt.code for doubt in result.doubts))
    notes = () if result.reliable else result.warnings
    return Outcome(metrics | _claims(result), notes, labels=labels)


def _truth(problem: Problem, method: Estimator, result: Estimate) -> float:
    """In the measure that the estimate says it is in. A user's function may return another than it declares."""
    options: Mapping[str, Any] = {}
    if result.measure == method.measure:
        options = method.truth_options()
    return problem.truth(result.measure, options)


def _claims(result: Estimate) -> dict[str, float]:
    """What the estimate says of itself. A bare number says nothing, so it is not counted as marked reliable."""
    claims: dict[str, float] = {}
    if result.diagnosed:
        claims["reliable"] = result.reliable
    if result.interval is not None and not any(map(math.isnan, result.interval)):
        claims["low"], claims["high"] = result.interval
    for name in _KEPT_DETAILS:
        detail = result.details.get(name)
        if isinstance(detail, int | float) and math.isfinite(detail):
            claims[name] = detail
    return claims
