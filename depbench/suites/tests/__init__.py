"""The ``tests`` suite.

``plan`` makes its cells, which ``runners`` (level and power) and ``discovery`` (PC) run. The questions come from
``development``, ``graphs``, ``held_out`` and ``tunnel``, with parts from ``covariates``. ``baselines`` has the other
libraries' tests.
"""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="tests",
    summary="False rejections and power of tests, and the graphs that PC recovers with them.",
    kinds=("test-rates", "test-cost", "test-tunnel", "test-graph"),
    planner="depbench.suites.tests.plan:tests_plan",
)
