"""The ``quick`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="quick",
    summary="A small gaussian run, and one of each pipeline. Nothing to download.",
    kinds=("truth", "truncation", "fairness", "dsf", "diva"),
    planner="depbench.suites.quick.plan:quick_plan",
)
