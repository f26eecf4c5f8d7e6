# MOVED
from depbench.tasks.erasure import Quantity  # noqa: F401
