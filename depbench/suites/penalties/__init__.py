"""The ``penalties`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="penalties",
    summary="Gradient quality, and how far an encoder can game each.",
    kinds=("gradient", "gaming"),
    planner="depbench.suites.penalties.plan:penalties_plan",
)
