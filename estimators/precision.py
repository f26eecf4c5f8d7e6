# MOVED
from depbench.estimators.base import rounding_margin  # noqa: F401
