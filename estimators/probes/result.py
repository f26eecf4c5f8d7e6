# MOVED
from depbench.estimators.probes.audit import Audit  # noqa: F401
