# MOVED
from depbench.estimators.penalties.batch import Side  # noqa: F401
