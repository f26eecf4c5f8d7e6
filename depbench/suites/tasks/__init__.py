"""The ``tasks`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="tasks",
    summary="Every estimator and test on the 40 BMI tasks and 23 more.",
    kinds=("accuracy", "coefficient", "rejections"),
    planner="depbench.suites.tasks.plan:tasks_plan",
)
