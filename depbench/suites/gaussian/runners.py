"""Cell runners for tasks with known truth.

A cell's ``params`` hold the task's own parameters, the estimator's ``options``, the ``access`` that it gets
(``samples``, ``known`` or ``channel``) and its ``size``: rows of data, or draws.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from statistics import median
from typing import Any

import torch

from depbench.core.errors import DepbenchWarning
from depbench.core.randomness import Random, derive_seed
from depbench.core.results import Estimate
from depbench.estimators import registry
from depbench.estimators.api import estimate
from depbench.estimators.echo.channel import EchoChannel
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import extra_megabytes, timed
from depbench.tasks.registry import task

_warmed: set[str] = set()


def _task_parameters(cell: Cell) -> dict[str, Any]:
    return {name: value for name, value in cell.params.items() if name not in ("options", "access", "size")}


def _seed(cell: Cell, purpose: str) -> int:
    return derive_seed(cell.task, _task_parameters(cell), cell.seed, purpose)


def _prepared(cell: Cell) -> tuple[Callable[[], Estimate], float]:
    """The call to measure, warmed up, and the truth that the estimator does not get to see."""
    problem, options = task(cell.task, **_task_parameters(cell)), dict(cell.params["options"])
    if cell.params["access"] == "samples":
        data: tuple[Any, ...] = problem.sample(cell.params["size"], _seed(cell, "data"))
        small = tuple(side[:200] for side in data)
    else:
        data = small = (problem,)
        options["nodes" if cell.method == "chi2-quad" else "samples"] = cell.params["size"]
    method = registry.estimator(cell.method, **options)
    truth = problem.truth(method.measure, **method.truth_options())
    if (kind := f"{cell.method} {cell.params['access']} {cell.params['options']}") not in _warmed:
        with suppress(Exception):  # Only the real call may decide the cell's status.
            estimate(method, *small, device=cell.device)
            _warmed.add(kind)
    return lambda: estimate(method, *data, seed=_seed(cell, "estimator"), device=cell.device), truth


def _outcome(result: Estimate, truth: float, **metrics: float) -> Outcome:
    metrics |= {"estimate": result.value, "truth": truth, "reliable": result.reliable}
    if result.interval is not None:
        metrics |= {"low": result.interval[0], "high": result.interval[1]}
    for name in ("pilot_draws", "effective_sample_size", "tail_index"):
        if math.isfinite(result.details.get(name, math.nan)):
            metrics[name] = result.details[name]
    return Outcome(metrics, () if result.reliable else result.warnings, labels={"measure": result.measure})


def accuracy(cell: Cell) -> Outcome:
    call, truth = _prepared(cell)
    result, seconds = timed(call, cell.device)
    return _outcome(result, truth, seconds=seconds)


def timing(cell: Cell) -> Outcome:
    """Peak memory of the first call in a fresh process, then the median time of three."""
    call, truth = _prepared(cell)
    memory = extra_megabytes(call, cell.device)
    results, seconds = zip(*(timed(call, cell.device) for _ in range(3)), strict=True)
    return _outcome(results[0], truth, seconds=median(seconds), **({} if memory is None else {"extra_mb": memory}))


def truncation(cell: Cell) -> Outcome:
    """Run the Gaussian task through an echo channel cut at a depth, and measure what the code really holds.

    Per dimension: ``estimate`` is the rate that the channel claims, ``measured`` comes from the correlation
    of input and code, and ``truth`` is the closed form for the cut sum.
    """
    rho, depth = cell.params["rho"], cell.params["options"]["depth"]
    random = Random(_seed(cell, "data"), cell.device)
    x = random.normal(cell.params["size"], cell.params["dim"])
    log_s = torch.full_like(x, 0.5 * math.log1p(-(rho**2)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DepbenchWarning)  # The clip at work is what this cell shows.
        channel = EchoChannel(**cell.params["options"])
        code, rate = channel(rho * x, log_s, torch.Generator().manual_seed(random.seed()))
    claimed = float(rate.mean()) / x.shape[1]
    correlation = float(torch.corrcoef(torch.stack([x.flatten(), code.flatten()]))[0, 1])
    truth = 0.5 * math.log1p(math.expm1(2 * claimed) / -math.expm1(-2 * claimed * depth))
    metrics = {"estimate": claimed, "measured": -0.5 * math.log1p(-(correlation**2)), "truth": truth}
    return Outcome(metrics, labels={"measure": "mi"})
