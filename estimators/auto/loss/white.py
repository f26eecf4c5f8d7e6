# MOVED
from depbench.estimators.transforms import decorrelate as divided  # noqa: F401
