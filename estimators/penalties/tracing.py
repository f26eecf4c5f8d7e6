# MOVED
from depbench.estimators.penalties.ops import argsort, known, lasting, outside_graph  # noqa: F401
