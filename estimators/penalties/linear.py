# MOVED
from depbench.estimators.penalties.ops import identity_like, product, solve  # noqa: F401
