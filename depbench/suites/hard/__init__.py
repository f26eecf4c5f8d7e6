"""The ``hard`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="hard",
    summary="Estimators of mi and chi2 on mixed tables, real data and hard distributions, some held out.",
    kinds=("hard", "coefficient"),
    planner="depbench.suites.hard.plan:hard_plan",
    presets=("smoke", "development", "held-out", "cpu", "paper"),
)
