"""The ``diva`` suite."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="diva",
    summary="Penalties between DIVA's embeddings, on an unseen domain (CHI2 Table 2).",
    kinds=("diva",),
    planner="depbench.suites.diva.plan:diva_plan",
)
