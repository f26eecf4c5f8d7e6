"""The cell runners of ``tasks``, and of a user's own suite.

A cell's ``params`` hold the task's ``parameters``, the estimator's ``options``, and the ``size`` in rows.
"""

from dataclasses import replace
from functools import partial

import torch

from depbench.core.inputs import check_samples
from depbench.core.randomness import Random
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.estimators.base import Estimator
from depbench.estimators.testing.permutation import permutation_test, rejects
from depbench.harness.cells import Cell, Outcome
from depbench.harness.timing import timed
from depbench.suites.problems import Problem
from depbench.suites.scoring import score_on_rows

# A test rejects at or below this p-value.
LEVEL = 0.05


def accuracy(cell: Cell) -> Outcome:
    """One estimate beside its truth, with the shape of the data that it was made from."""
    problem = Problem(cell.task, cell.params["parameters"])
    method = registry.estimator(cell.method, **cell.params["options"])
    sides = problem.build().sample(cell.params["size"], problem.seed(cell.seed, "data"))
    outcome = score_on_rows(cell, problem, method, sides)
    return replace(outcome, metrics={**outcome.metrics, **_shape(check_samples(*sides))})


def _shape(data: Samples) -> dict[str, float]:
    return {
        "columns": max(data.x.width, data.y.width),
        "discrete_sides": data.x.is_discrete + data.y.is_discrete,
        "conditional": data.z.width > 0,
    }


def rejections(cell: Cell) -> Outcome:
    """How many of ``repeats`` tests, each on fresh rows, reject independence at the 5% level.

    The last is run whole, and timed. The others stop when their answer is settled, which is soon under independence.
    """
    params = cell.params
    problem = Problem(cell.task, params["parameters"])
    is_independent = problem.truth("mi") == 0
    task = problem.build()
    method = registry.tester(cell.method, **params["options"])

    def arguments(repeat: int) -> tuple[Estimator, Samples, int, Random]:
        random = Random(problem.seed(cell.seed, "test", repeat), torch.device(cell.device), torch.float64)
        sides = task.sample(params["size"], problem.seed(cell.seed, "test data", repeat))
        data = check_samples(*sides, device=random.device, dtype=random.dtype)
        return method, data, params["permutations"], random

    last = params["repeats"] - 1
    rejected = sum(rejects(*arguments(repeat), LEVEL) for repeat in range(last))
    result, seconds = timed(partial(permutation_test, *arguments(last)), cell.device)
    rejected += result.pvalue <= LEVEL
    return Outcome({"rejected": rejected, "independent": is_independent, "seconds": seconds})
