# MOVED
from depbench.estimators.hsic.statistic import check_rows  # noqa: F401
