# MOVED
from depbench.measurement.estimates import Entry  # noqa: F401
