"""The doubts of `Budget`."""

import warnings

import torch

import depbench
from depbench import Estimate


def budgeted(probability, steps):
    """The budget's doubts in the shape of a result, after so many steps on one batch."""
    budget = depbench.Budget(depbench.penalty("cca"), limit=0.02)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(steps):
            budget(torch.tensor(probability).repeat(32), torch.arange(64) % 2)
    return Estimate(budget.reading, "gap").doubted(*budget.doubts)


CASES = {
    "budget-collapsed": (lambda probability: budgeted(probability, 260), [0.2, 0.2], [0.2, 0.8]),
    "budget-not-met": (lambda probability: budgeted(probability, 260), [0.2, 0.8], [0.2, 0.2]),
}
