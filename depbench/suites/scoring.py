"""The one runner that scores an estimate against a task's truth: in ``gaussian``, ``tasks``, ``hard`` and own suites.

A cell's ``params`` hold the task's parameters, the estimator's ``options`` and a ``size``. Their ``access`` says what
the estimator is given: ``size`` rows of ``samples`` (the default), or the task's ``known`` conditional distributions or
its ``channel``, of which it takes ``size`` draws or nodes.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from depbench.core.inputs import check_samples
from depbench.core.results import Estimate
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.base import Estimator
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.problems import Problem

SAMPLES = "samples"

# The kind of a record whose method estimates nothing that a task knows. It holds the true mi, to be ranked against.
COEFFICIENT = "coefficient"

# Other libraries' estimators, and the plug-in that stands for each.
BASELINES = {
    "latentmi": "depbench.suites.hard.peers:LatentMi",
    "diffusion-mi": "depbench.suites.hard.peers:DiffusionMi",
}

# Few enough to cost little, and enough for an estimator to take its usual path.
_WARM_UP_ROWS = 300

# The details of an estimate that the reports read.
_KEPT_DETAILS = ("pilot_draws", "effective_sample_size", "tail_index")

# The methods that this process has run before. A first call pays for imports and compilation.
_warm: set[str] = set()


def accuracy(cell: Cell) -> Outcome:
    """One estimate beside its truth, with what it says of itself and the model that gave it."""
    problem = Problem.of(cell)
    name = BASELINES.get(cell.method, cell.method)
    options = cell.params["options"]
    size = cell.params["size"]
    access = cell.params.get("access", SAMPLES)
    if access == SAMPLES:
        method = registry.estimator(name, **options)
        arguments: Sequence[Any] = problem.build().sample(size, problem.seed(cell.seed, "data"))
        shape = _shape(arguments)
        _warm_up(cell, method, [variable[:_WARM_UP_ROWS] for variable in arguments])
    else:
        method = registry.estimator(name, **options, **{str(registry.traits(name).draws_option): size})
        arguments = [problem.build()]
        shape = {}
        _warm_up(cell, method, arguments)

    seed = problem.seed(cell.seed, "estimator")
    result, seconds = timed(lambda: estimate(method, *arguments, seed=seed, device=cell.device), cell.device)
    # A NaN stays in the metrics, where the harness fails the cell for it.
    metrics = {"estimate": result.value, "seconds": seconds}
    if cell.kind == COEFFICIENT:
        metrics["true_mi"] = problem.truth("mi")
    else:
        metrics["truth"] = _truth(problem, method, result)
    labels = {
        "measure": result.measure,
        "size_unit": size_unit(method, access),
        "model": str(result.details.get("model", "own")),
    }
    if result.doubts:
        labels["doubts"] = " ".join(dict.fromkeys(doubt.code for doubt in result.doubts))
    notes = () if result.reliable else result.warnings
    return Outcome(metrics | _claims(result) | shape, notes, problem.checksum(), labels)


def size_unit(method: Estimator, access: str) -> str:
    """What a cell's ``size`` counts: ``"rows"`` of samples or, from known distributions, ``"draws"`` or ``"nodes"``."""
    if access == SAMPLES:
        return "rows"
    return "nodes" if method.traits.draws_option == "nodes" else "draws"


def _warm_up(cell: Cell, method: Estimator, arguments: Sequence[Any]) -> None:
    call = f"{cell.method} {cell.params.get('access')} {cell.params['options']}"
    if call not in _warm:
        with suppress(Exception):  # Only the real call may decide the cell's status.
            estimate(method, *arguments, device=cell.device)
            _warm.add(call)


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


def _shape(variables: Sequence[Any]) -> dict[str, float]:
    data = check_samples(*variables)
    return {
        "columns": max(data.x.width, data.y.width),
        "discrete_sides": data.x.is_discrete + data.y.is_discrete,
        "conditional": data.z.width > 0,
    }
