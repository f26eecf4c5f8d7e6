# MOVED
from depbench.experiments.loading import load  # noqa: F401
