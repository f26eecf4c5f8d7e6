"""The ``gaussian`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="gaussian",
    summary="Bias, spread and coverage against known truth.",
    kinds=("truth", "coefficient", "truncation"),
    planner="depbench.suites.gaussian.plan:gaussian_plan",
)
