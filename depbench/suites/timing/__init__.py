"""The ``timing`` suite: the time and memory of estimates, penalties and training steps, on a CPU or a GPU.

``plan`` lists the workloads. ``methods`` builds and times those of estimators and penalties, ``pipelines`` those of
training, and ``baselines`` compares our kernels with other implementations. ``meters`` has what they share.
"""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="timing",
    summary="Time, memory and growth, with comparisons against baselines.",
    kinds=(
        "timing-estimate",
        "timing-penalty",
        "timing-loop",
        "timing-duel",
        "timing-step",
        "timing-stack",
    ),
    planner="depbench.suites.timing.plan:timing_plan",
)
