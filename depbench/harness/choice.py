# MOVED
from depbench.harness.cells import best_setting  # noqa: F401
