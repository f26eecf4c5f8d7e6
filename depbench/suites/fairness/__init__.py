"""The ``fairness`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="fairness",
    summary="Penalties on five real data sets (CHI2 Table 1).",
    kinds=("fairness",),
    planner="depbench.suites.fairness.plan:fairness_plan",
)
