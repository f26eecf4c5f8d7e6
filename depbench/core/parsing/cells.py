# MOVED
from depbench.core.text import describe_missing  # noqa: F401
