"""The ``fairness`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="fairness",
    summary="Accuracy against unfairness on five real data sets or your own table, and CHI2 Table 1.",
    kinds=("fairness",),
    planner="depbench.suites.fairness.plan:fairness_plan",
    takes_table=True,
)
