# MOVED
from depbench.estimators.testing.permutation import Level, permuted_by_strata, varying_levels  # noqa: F401
