# MOVED
from depbench.estimators.models.gaussian import MIN_RESIDUAL as LEAST_RESIDUAL  # noqa: F401
from depbench.estimators.models.gaussian import Canonical, canonical  # noqa: F401
