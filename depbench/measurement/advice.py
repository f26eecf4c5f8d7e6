# MOVED
from depbench.measurement.estimates import _evidence, recommend  # noqa: F401
