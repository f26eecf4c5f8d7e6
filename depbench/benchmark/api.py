# MOVED
from depbench.experiments.running import run  # noqa: F401
