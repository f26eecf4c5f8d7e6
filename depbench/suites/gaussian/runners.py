"""The cell runners of ``gaussian`` that score an estimator.

A cell's ``params`` hold the task's own parameters, the estimator's ``options``, the ``access`` that it gets
(``samples``, ``known`` or ``channel``) and its ``size``: rows of data, draws or nodes.
"""

from depbench.estimators import registry
from depbench.harness.cells import Cell, Outcome
from depbench.suites.problems import Problem
from depbench.suites.scoring import score_on_conditionals, score_on_rows

_NOT_THE_TASKS = ("options", "access", "size")


def problem_of(cell: Cell) -> Problem:
    return Problem(cell.task, {name: value for name, value in cell.params.items() if name not in _NOT_THE_TASKS})


def from_samples(cell: Cell) -> Outcome:
    problem = problem_of(cell)
    method = registry.estimator(cell.method, **cell.params["options"])
    sides = problem.build().sample(cell.params["size"], problem.seed(cell.seed, "data"))
    return score_on_rows(cell, problem, method, sides)


def from_conditionals(cell: Cell) -> Outcome:
    effort = {str(registry.traits(cell.method).draws_option): cell.params["size"]}
    method = registry.estimator(cell.method, **cell.params["options"], **effort)
    return score_on_conditionals(cell, problem_of(cell), method)
