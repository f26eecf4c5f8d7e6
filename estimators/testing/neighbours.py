# MOVED
from depbench.estimators.testing.series import NEIGHBOURING_ROWS, resembling_rows  # noqa: F401
