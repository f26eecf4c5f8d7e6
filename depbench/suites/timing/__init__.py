"""The ``timing`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="timing",
    summary="Time, memory and growth, against peers and the floor.",
    kinds=(
        "timing-estimate",
        "timing-penalty",
        "timing-loop",
        "timing-duel",
        "timing-step",
        "timing-stack",
        "timing-floor",
    ),
    planner="depbench.suites.timing.plan:timing_plan",
)
