# MOVED
from depbench.tasks.erasure import ErasureTask, Rows  # noqa: F401
