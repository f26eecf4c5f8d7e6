"""The cell runner that counts a test's rejections on a task, in ``tasks`` and in a user's own suite.

A cell's ``params`` hold the task's ``parameters``, the method's ``options``, and the ``size`` in rows.
"""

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

# A test rejects at or below this p-value.
LEVEL = 0.05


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
