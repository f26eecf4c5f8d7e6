"""The ``dsf`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="dsf",
    summary="Invariant embeddings of images, with every baseline (DSF Tables 1 to 4).",
    kinds=("dsf",),
    planner="depbench.suites.dsf.plan:dsf_plan",
    takes_images=True,
)
