# MOVED
from depbench.estimators.testing.permutation import shuffle_within  # noqa: F401
