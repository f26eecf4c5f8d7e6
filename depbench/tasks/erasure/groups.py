# MOVED
from depbench.tasks.erasure import GivenLabel, Group, Groups  # noqa: F401
