"""The one runner that scores an estimate against a task's truth: in ``gaussian``, ``tasks``, ``hard`` and own suites.

A cell's ``params`` hold the task's parameters, the estimator's ``options`` and a ``size``. Their ``access`` says what
the estimator is given: ``size`` rows of ``samples`` (the default), or the task's ``known`` conditional distributions or
its ``channel``, of which it takes ``size`` draws or nodes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.core.results import Estimate
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.api import estimate, own_estimate
from depbench.estimators.base import Estimator
from depbench.estimators.diagnostics.repeats import resolve_copies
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
    seed = problem.seed(cell.seed, "estimator")
    if access == SAMPLES:
        method = registry.estimator(name, **options)
        variables = problem.build().sample(size, problem.seed(cell.seed, "data"))
        shape = _shape(variables)
        first_rows = [variable[:_WARM_UP_ROWS] for variable in variables]
        _warm_up(cell, lambda: _unreviewed(method, first_rows, 0, cell.device))
        (own, data), seconds = timed(lambda: _unreviewed(method, variables, seed, cell.device), cell.device)
        result = method.review(own, data, Random(seed, cell.device))
    else:
        method = registry.estimator(name, **options, **{str(registry.traits(name).draws_option): size})
        shape = {}
        call = partial(estimate, method, problem.build(), seed=seed, device=cell.device)
        _warm_up(cell, call)
        result, seconds = timed(call, cell.device)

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


def _unreviewed(method: Estimator, variables: Sequence[Any], seed: int, device: str) -> tuple[Estimate, Samples]:
    """``estimate`` up to its second opinion, whose time is that of other models. Returns the checked rows too."""
    data = resolve_copies(check_samples(*variables, device=device))
    return own_estimate(method, data, Random(seed, device)), data


def _warm_up(cell: Cell, call: Callable[[], object]) -> None:
    name = f"{cell.method} {cell.params.get('access')} {cell.params['options']}"
    if name not in _warm:
        with suppress(Exception):  # Only the real call may decide the cell's status.
            call()
            _warm.add(name)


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
