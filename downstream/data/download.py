# MOVED
from depbench.downstream.data.catalog import ensure  # noqa: F401
