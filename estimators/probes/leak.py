# MOVED
from depbench.estimators.probes.audit import FEW_ROWS, audit_checked  # noqa: F401
