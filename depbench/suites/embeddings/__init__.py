"""The ``embeddings`` suite: its ``tasks``, its ``methods``, the ``plan`` of its cells, and their ``runners``."""

from depbench.suites.suite import Suite

SUITE = Suite(
    name="embeddings",
    summary="Erasers on the embeddings of pretrained encoders, probed on new rows.",
    kinds=("embeddings", "embedding-pairs"),
    planner="depbench.suites.embeddings.plan:embeddings_plan",
)
