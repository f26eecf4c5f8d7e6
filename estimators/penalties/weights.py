# MOVED
from depbench.estimators.penalties.ops import RowWeights  # noqa: F401
