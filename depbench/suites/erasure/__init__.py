"""The ``erasure`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="erasure",
    summary="Losses against an encoder that fights back, beside the exact optimum.",
    kinds=("erasure",),
    planner="depbench.suites.erasure.plan:erasure_plan",
)
