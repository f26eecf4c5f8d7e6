"""Cell runners of ``tasks``, and of a user's own suite.

A cell's ``params`` hold the task's ``parameters``, the estimator's ``options``, and the ``size`` in rows.
"""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch

from depbench.core.errors import InputError, UnsupportedError
from depbench.core.inputs import check_samples
from depbench.core.options import construct, load
from depbench.core.randomness import Random, derive_seed
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.api import estimate, permutation_test, rejects
from depbench.estimators.base import Estimator
from depbench.estimators.score_test import ScoreTest
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.tasks.base import MEASURES, Task
from depbench.tasks.registry import task

LEVEL = 0.05

_warmed: set[str] = set()


def find_task(name: str, parameters: Mapping[str, Any]) -> Any:
    """A built-in task, or a user's ``module:Class`` with ``sample(n, seed)`` and ``truth(measure)``."""
    if ":" not in name:
        return task(name, **parameters)
    found = construct(load(name), name, parameters)
    if missing := [method for method in ("sample", "truth") if not callable(getattr(found, method, None))]:
        raise InputError(f"{name} is not a task: it has no {' and no '.join(missing)} method.")
    return found


@lru_cache(maxsize=1024)
def _cached_truth(question: str) -> float:
    name, parameters, measure, options = json.loads(question)
    problem = find_task(name, parameters)
    if isinstance(problem, Task) and measure not in MEASURES:
        value = 0.0 if abs(problem.truth("mi")) < 1e-14 else None  # Any measure is 0 under independence.
    else:
        value = problem.truth(measure, **options)
    if value is None:
        raise UnsupportedError(f"This task does not know its {measure}.")
    # That is rounding in an information, but a true hsic can be far smaller.
    return 0.0 if measure in ("chi2", "mi") and abs(value) < 1e-14 else float(value)


def _truth(cell: Cell, measure: str, options: Mapping[str, Any]) -> float:
    return _cached_truth(json.dumps([cell.task, cell.params["parameters"], measure, options]))


def _seed(cell: Cell, *purpose: object) -> int:
    return derive_seed(cell.task, cell.params["parameters"], cell.seed, *purpose)


def accuracy(cell: Cell) -> Outcome:
    method = registry.estimator(cell.method, **cell.params["options"])
    truth = _truth(cell, method.measure, method.truth_options())
    data = find_task(cell.task, cell.params["parameters"]).sample(cell.params["size"], _seed(cell, "data"))
    if cell.method not in _warmed:
        with suppress(Exception):  # Only the real call may decide the cell's status.
            estimate(method, *(side[:300] for side in data), device=cell.device)
            _warmed.add(cell.method)
    seed = _seed(cell, "estimator")
    result, seconds = timed(lambda: estimate(method, *data, seed=seed, device=cell.device), cell.device)
    seen = check_samples(*data)
    metrics = {
        "estimate": -math.inf if math.isnan(result.value) else result.value,  # A blow-up counts, as the worst error.
        "truth": truth,
        "reliable": result.reliable,
        "seconds": seconds,
        "columns": max(seen.x.width, seen.y.width),
        "discrete_sides": seen.x.is_discrete + seen.y.is_discrete,
        "conditional": seen.z.width > 0,
    }
    if result.interval is not None and not any(map(math.isnan, result.interval)):
        metrics |= {"low": result.interval[0], "high": result.interval[1]}
    return Outcome(metrics, () if result.reliable else result.warnings[:1], labels={"measure": result.measure})


def rejections(cell: Cell) -> Outcome:
    """How many of ``repeats`` tests, each on fresh rows, reject independence at the 5% level.

    The last is run whole, and timed. The others stop when their answer is settled, which is soon under independence.
    """
    params, problem = cell.params, find_task(cell.task, cell.params["parameters"])
    independent = _truth(cell, "mi", {}) == 0
    method: Estimator = ScoreTest() if cell.method == "score" else registry.estimator(cell.method, **params["options"])

    def arguments(repeat: int) -> tuple[Estimator, Samples, int, Random]:
        random = Random(_seed(cell, "test", repeat), torch.device(cell.device), torch.float64)
        rows = problem.sample(params["size"], _seed(cell, "test data", repeat))
        return method, check_samples(*rows, device=random.device, dtype=random.dtype), params["permutations"], random

    *others, last = range(params["repeats"])
    rejected = sum(rejects(*arguments(repeat), LEVEL) for repeat in others)
    result, seconds = timed(partial(permutation_test, *arguments(last)), cell.device)
    return Outcome({"rejected": rejected + (result.pvalue <= LEVEL), "independent": independent, "seconds": seconds})
