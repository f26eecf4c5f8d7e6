"""The ``quick`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="quick",
    summary="A small comparison of estimates, tests and losses, and one pipeline. Nothing to download.",
    kinds=("accuracy", "truth", "coefficient", "truncation", "test-rates", "erasure", "fairness", "dsf", "diva"),
    planner="depbench.suites.quick.plan:quick_plan",
)
