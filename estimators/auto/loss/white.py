# MOVED
from depbench.estimators.penalties.whitening import decorrelate as divided  # noqa: F401
