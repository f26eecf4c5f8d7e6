"""The cell runner that scores an estimate on a task, in ``tasks`` and in a user's own suite.

A cell's ``params`` hold the task's ``parameters``, the method's ``options``, and the ``size`` in rows.
"""

from dataclasses import replace

from depbench.core.inputs import check_samples
from depbench.core.samples import Samples
from depbench.estimators import registry
from depbench.harness.cells import Cell, Outcome
from depbench.suites.problems import Problem
from depbench.suites.scoring import score_on_rows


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
