# MOVED
from depbench.experiments.running import write_report  # noqa: F401
