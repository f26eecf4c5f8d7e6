# MOVED
from depbench.estimators.conditioning.conditioner import Conditioner  # noqa: F401
