# MOVED
from depbench.core.text import is_identifier  # noqa: F401
