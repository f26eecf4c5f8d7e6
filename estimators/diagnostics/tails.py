# MOVED
from depbench.estimators.diagnostics.saturation import shared_heavy_tails  # noqa: F401
