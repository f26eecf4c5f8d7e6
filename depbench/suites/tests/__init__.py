"""The ``tests`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="tests",
    summary="False rejections and power of tests, given z and on dependent rows.",
    kinds=("test-rates", "test-cost"),
    planner="depbench.suites.tests.plan:tests_plan",
)
