# MOVED
from depbench.suites.fairness.plan import Sweep, fairness_cells  # noqa: F401
