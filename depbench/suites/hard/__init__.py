"""The ``hard`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="hard",
    summary="Estimators of mi and chi2 on 30 families beyond BMI, a third of them held out.",
    kinds=("hard",),
    planner="depbench.suites.hard.plan:hard_plan",
    presets=("smoke", "development", "cpu", "paper"),
)
