# MOVED
from depbench.core.conditionals import GaussianMixture, MixtureConditional, log_sum_exp  # noqa: F401
